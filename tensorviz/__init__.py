"""A visual debugger for tensors: see one, find its NaN, learn where it was born."""

import pkgutil
from typing import TYPE_CHECKING, Any

from tensorviz.core.errors import TensorvizError
from tensorviz.core.stats.compare import compare
from tensorviz.core.stats.locate import locate
from tensorviz.core.stats.summary import summary
from tensorviz.core.tensor import fillers, validators
from tensorviz.core.tensor.tensor import Tensor
from tensorviz.core.tensor.validators import TensorValueError
from tensorviz.core.upcalls import UPCALLS

if TYPE_CHECKING:
    from tensorviz import ops
    from tensorviz.files.loading import load
    from tensorviz.tracing.analysis.trace import Trace
    from tensorviz.tracing.model.origin import Origin
    from tensorviz.tracing.run import trace
    from tensorviz.widgets.debugger.widget import Debugger
    from tensorviz.widgets.explain import explain
    from tensorviz.widgets.explainer.widget import Explainer
    from tensorviz.widgets.inspector.widget import Inspector
    from tensorviz.widgets.show import plot, show

__all__ = [
    "Debugger",
    "Explainer",
    "Inspector",
    "Origin",
    "Tensor",
    "TensorValueError",
    "TensorvizError",
    "Trace",
    "compare",
    "explain",
    "fillers",
    "load",
    "locate",
    "ops",
    "plot",
    "show",
    "summary",
    "trace",
    "validators",
]

# These are imported at first use, so that importing the package stays quick.
_LAZY = {
    "Debugger": "tensorviz.widgets.debugger.widget",
    "Explainer": "tensorviz.widgets.explainer.widget",
    "explain": "tensorviz.widgets.explain",
    "Inspector": "tensorviz.widgets.inspector.widget",
    "Origin": "tensorviz.tracing.model.origin",
    "Trace": "tensorviz.tracing.analysis.trace",
    "trace": "tensorviz.tracing.run",
    "load": "tensorviz.files.loading",
    "plot": "tensorviz.widgets.show",
    "show": "tensorviz.widgets.show",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return pkgutil.resolve_name("tensorviz.ops:")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{_LAZY[name]}:{name}")


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: Any) -> None:
    """Add the cell magics. `%load_ext tensorviz` calls this."""
    from tensorviz.magics import register

    register(shell)


def _show(obj: object) -> None:
    from tensorviz.widgets.show import show

    show(obj, name=None)


def _save_trace(trace: "Trace", path: object) -> None:
    from tensorviz.saving import save

    save(trace, path)


def _reduce_trace(trace: "Trace") -> tuple[Any, ...]:
    from tensorviz.files.traces.archive import reduce_trace

    return reduce_trace(trace)


UPCALLS.show, UPCALLS.save_trace, UPCALLS.reduce_trace = _show, _save_trace, _reduce_trace
