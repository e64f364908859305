"""The debugger as an ipywidget, with traits that follow its controls."""

from typing import Any

from tensorviz.tracing.analysis.trace import Trace
from tensorviz.widgets.debugger.presenter import DebuggerPresenter
from tensorviz.widgets.host.presenter import build
from tensorviz.widgets.host.widget import Checked, SyncedWidget
from tensorviz.widgets.render.wire import Json

__all__ = ["Debugger"]


class Debugger(SyncedWidget[DebuggerPresenter]):
    """An interactive view of a trace: its verdict, its steps, and the path of any element.

    It opens on the op that raised, else on the birth of the first origin, else on the last step.

    Parameters
    ----------
    trace
        What `tv.trace` gave, or an exception's `tensorviz_trace`.
    **options
        First values for the traits.

    Attributes
    ----------
    step
        The position in `trace.steps` of the step that is shown. The op that raised, if one did,
        is `len(trace.steps)`. It is None if there are no steps.
    selected
        The index of the element of that step's output that is followed back, or None.

    Examples
    --------
    >>> import numpy as np, tensorviz as tv
    >>> with np.errstate(invalid="ignore"):
    ...     debugger = tv.Debugger(tv.trace(np.sqrt, np.array([4.0, -1.0])))
    >>> debugger.step, debugger.selected
    (0, (1,))
    >>> debugger.close()
    """

    step = Checked().tag(sync=True)
    selected = Checked().tag(sync=True)

    def __init__(
        self, trace: Trace | DebuggerPresenter, *, layout: Any = None, **options: Any
    ) -> None:
        presenter = (
            trace
            if isinstance(trace, DebuggerPresenter)
            else build(DebuggerPresenter, trace, options)
        )
        super().__init__(presenter, layout)

    def answer(self, method: str, args: Json) -> object:
        reply = self.presenter.answer(method, args)
        if reply is None:
            self._follow()
        return reply

    def _traits_of(self, presenter: DebuggerPresenter) -> Json:
        return {"step": presenter.step, "selected": presenter.selected}

    def _set_view(self, name: str, value: Any) -> None:
        if name == "selected":
            self.presenter.answer("select", {"index": value})
        elif type(value) is not int or value != self.presenter.step:
            self.presenter.answer("go", {"step": value})
