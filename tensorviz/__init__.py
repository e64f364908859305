"""A visual debugger for tensors: see one, find its NaN, learn where it was born."""

import pkgutil
from typing import TYPE_CHECKING, Any

from tensorviz.core import fillers, validators
from tensorviz.core.compare import compare
from tensorviz.core.errors import TensorvizError
from tensorviz.core.locate import locate
from tensorviz.core.summary import summary
from tensorviz.core.tensor import Tensor
from tensorviz.core.validators import TensorValueError

if TYPE_CHECKING:
    from tensorviz import ops
    from tensorviz.files.loading import load
    from tensorviz.tracing.origin import Origin
    from tensorviz.tracing.running import trace
    from tensorviz.tracing.trace import Trace
    from tensorviz.widgets.debugger import Debugger
    from tensorviz.widgets.explainer import Explainer
    from tensorviz.widgets.inspector import Inspector
    from tensorviz.widgets.lesson.lesson import explain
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
    "Debugger": "tensorviz.widgets.debugger",
    "Explainer": "tensorviz.widgets.explainer",
    "explain": "tensorviz.widgets.lesson.lesson",
    "Inspector": "tensorviz.widgets.inspector",
    "Origin": "tensorviz.tracing.origin",
    "Trace": "tensorviz.tracing.trace",
    "trace": "tensorviz.tracing.running",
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
    pkgutil.resolve_name("tensorviz.magics:register")(shell)
