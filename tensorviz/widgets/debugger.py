"""The debugger as an ipywidget, with traits that follow its controls."""

from typing import Any

import numpy as np
import traitlets

from tensorviz.tracing.trace import Trace
from tensorviz.widgets.base import Widget
from tensorviz.widgets.investigation import Investigation
from tensorviz.widgets.presenter import build
from tensorviz.widgets.wire import Json

__all__ = ["Debugger"]


class Debugger(Widget[Investigation]):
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

    # `Any` would let None past the validator.
    step: Any = traitlets.TraitType().tag(sync=True)
    selected: Any = traitlets.TraitType().tag(sync=True)

    def __init__(self, trace: Trace | Investigation, **options: Any) -> None:
        layout = {key: options.pop(key) for key in ["layout"] if key in options}
        if not isinstance(trace, Investigation):
            trace = build(Investigation, trace, options)
        self._followed: Json = {"step": trace.step, "selected": trace.selected}
        super().__init__(trace, **self._followed, **layout)

    def answer(self, method: str, args: Json) -> object:
        reply = self.presenter.answer(method, args)
        if reply is None:
            self._follow()
        return reply

    @traitlets.validate("step", "selected")
    def _apply(self, proposal: Any) -> Any:
        """Change the view, and give the value in its normal form."""
        name, value = proposal.trait.name, proposal.value
        if name == "step" and (type(value), value) != (
            type(self._followed[name]),
            self._followed[name],
        ):
            self.answer("go", {"step": value})
        elif name == "selected" and value is not self._followed[name]:
            self.answer("select", {"index": value})
        return self._followed[name]

    def _follow(self) -> None:
        """Bring the page and the traits in step with the view, and only then tell observers."""
        before = self._followed
        self._followed = {"step": self.presenter.step, "selected": self.presenter.selected}
        with self.hold_sync(), self.hold_trait_notifications():
            self.push()
            for name, value in self._followed.items():
                # One that differs was set while notifications are held, and is yet to be applied.
                if np.array_equal(getattr(self, name), before[name]):
                    setattr(self, name, value)
