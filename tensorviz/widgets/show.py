"""`show` and `plot`, which choose the presenter and the widget for an object."""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tensorviz import tracing, widgets
from tensorviz.core.errors import BadTypeError
from tensorviz.core.sources import is_tensor
from tensorviz.core.stats.comparisons import Comparison, Comparisons
from tensorviz.core.tensor.validators import TensorValueError
from tensorviz.core.terminal import write
from tensorviz.widgets.host.argument_names import argument_name
from tensorviz.widgets.host.background import for_a_widget
from tensorviz.widgets.host.lifetime import notebook_shell
from tensorviz.widgets.host.presenter import Presenter, build
from tensorviz.widgets.inspector.collection import Collection, weights_of
from tensorviz.widgets.inspector.differences import Differences
from tensorviz.widgets.inspector.presenter import InspectorPresenter

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from tensorviz.widgets.host.widget import Widget

__all__ = ["display", "plot", "present", "show", "widget_of"]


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
    if _is_from(obj, widgets) and hasattr(type(obj), "presenter") and not options:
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
    return build(_presenter_type(obj), obj, options)


def display(presenter: Presenter) -> None:
    """Show a presenter as a still and a widget in a notebook, and as text anywhere else."""
    if notebook_shell() is None:
        write(presenter.text())
    else:
        widget_of(presenter).display(close_unseen=True)


def widget_of(presenter: Presenter) -> "Widget[Any]":
    """Put a presenter in its widget. Only now is ipywidgets imported, which is slow."""
    from tensorviz.widgets.host.widget import Widget
    from tensorviz.widgets.inspector.widget import Inspector

    if isinstance(presenter, InspectorPresenter):
        return Inspector(presenter)
    if isinstance(presenter, Collection | Differences):
        return Widget(presenter)
    from tensorviz.widgets.debugger.presenter import DebuggerPresenter
    from tensorviz.widgets.debugger.widget import Debugger

    if isinstance(presenter, DebuggerPresenter):
        return Debugger(presenter)
    from tensorviz.widgets.explainer.presenter import ExplainerPresenter
    from tensorviz.widgets.explainer.widget import Explainer

    assert isinstance(presenter, ExplainerPresenter)
    presenter.brief = True
    return Explainer(presenter)


def _presenter_type(obj: object) -> Callable[..., Presenter]:
    """Showing a plain tensor must not wait for the tracing packages to be imported."""
    if _is_from(obj, tracing):
        from tensorviz.tracing.analysis.trace import Trace
        from tensorviz.tracing.model import Step
        from tensorviz.widgets.debugger.presenter import DebuggerPresenter
        from tensorviz.widgets.explainer.presenter import lesson_of_step

        if isinstance(obj, Trace | Step):
            return DebuggerPresenter if isinstance(obj, Trace) else lesson_of_step
        if hasattr(type(obj), "weights"):
            return weights_of
    if isinstance(obj, Comparisons):
        return Differences
    single = isinstance(obj, Comparison | TensorValueError) or is_tensor(obj)
    return InspectorPresenter if single else Collection


def _is_from(obj: object, package: ModuleType) -> bool:
    return any(str(cls.__module__).startswith(package.__name__) for cls in type(obj).__mro__)
