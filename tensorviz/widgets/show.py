"""`show` and `plot`, and the table that says which presenter takes which object."""

import contextlib
import os
import pkgutil
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorviz.core.adapters import is_tensor
from tensorviz.core.errors import BadTypeError
from tensorviz.core.terminal import write
from tensorviz.widgets.background import for_a_widget
from tensorviz.widgets.lifetime import notebook_shell
from tensorviz.widgets.naming import argument_name
from tensorviz.widgets.presenter import Presenter, build

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["display", "plot", "present", "show"]

_VIEWER = "tensorviz.widgets.viewer:Viewer"
_COLLECTION = "tensorviz.widgets.collection:Collection"
# A class, and what makes its presenter from (obj, name=..., **options). Each is imported only
# when it is needed. Anything else is a tensor or a collection.
_PRESENTERS = {
    "tensorviz.tracing.steps:Step": "tensorviz.widgets.lesson.lesson:lesson_of_step",
    "tensorviz.core.compare:Comparison": _VIEWER,
    "tensorviz.core.pairing:Comparisons": "tensorviz.widgets.differences:Differences",
    "tensorviz.tracing.tflite.model:Model": "tensorviz.widgets.collection:weights_of",
    "tensorviz.core.validators:TensorValueError": _VIEWER,
    "tensorviz.tracing.trace:Trace": "tensorviz.widgets.investigation:Investigation",
}


def show(obj: object, names: Sequence[str | None] | None = None, **options: Any) -> None:
    """Display a tensor, a collection or model, a comparison, a failed check, or a trace.

    It works from the middle of a cell or a loop. Outside a notebook it prints text.

    Parameters
    ----------
    obj
        What to show.
    names
        Names for a tensor's axes.
    **options
        `name` is the title; by default, what the caller called `obj`. A tensor takes the other
        options of `Inspector` too.

    Examples
    --------
    >>> import numpy as np, tensorviz as tv
    >>> x = np.array([[1, 2, 3], [4, 5, np.nan]])
    >>> tv.show(x, names=("batch", "feature"), name="x")  # doctest: +ELLIPSIS
    x: float64 [batch 2 × feature 3] · min 1 ... 1 NaN
      NaN at [1, 2]
    """
    if names is not None:
        options["names"] = names
    options.setdefault("name", argument_name(sys._getframe(1), "show", obj))
    with for_a_widget() if notebook_shell() else contextlib.nullcontext():
        presenter = present(obj, **options)
    display(presenter)


def plot(obj: object, names: Sequence[str | None] | None = None, **options: Any) -> "Figure":
    """Draw anything that `show` takes, or one of our widgets as it stands, with matplotlib.

    The arguments are those of `show`. The figure is not registered with pyplot.

    Examples
    --------
    >>> import numpy as np, tensorviz as tv
    >>> figure = tv.plot(np.eye(8), names=("query", "key"), name="attention")
    >>> figure.axes[0].get_xlabel()
    'key'
    """
    if names is not None:
        options["names"] = names
    if _is_instance(obj, "tensorviz.widgets.base:Widget") and not options:
        presenter: Presenter = obj.presenter  # type: ignore[attr-defined]
        return presenter.figure()
    options.setdefault("name", argument_name(sys._getframe(1), "plot", obj))
    return present(obj, **options).figure()


def present(obj: object, **options: Any) -> Presenter:
    """Make the presenter that suits an object."""
    if isinstance(obj, str | os.PathLike):
        given = f"{os.fspath(obj)!r:.200}"
        raise BadTypeError(
            f"Cannot show {given}: it is a string or a path, not a tensor. "
            f"To look inside a file, use tv.show(tv.load({given}))."
        )
    suited = (maker for kind, maker in _PRESENTERS.items() if _is_instance(obj, kind))
    make = pkgutil.resolve_name(next(suited, None) or (_VIEWER if is_tensor(obj) else _COLLECTION))
    presenter: Presenter = build(make, obj, options)
    return presenter


def display(presenter: Presenter) -> None:
    """Show a presenter as a still and a widget in a notebook, and as text anywhere else."""
    if notebook_shell() is None:
        write(presenter.text())
    else:
        presenter.widget().display(close_unseen=True)


def _is_instance(obj: object, kind: str) -> bool:
    module, _, name = kind.partition(":")
    return module in sys.modules and isinstance(obj, pkgutil.resolve_name(f"{module}:{name}"))
