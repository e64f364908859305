"""The explainer as an ipywidget, with traits that follow its controls."""

import os
from pathlib import Path
from typing import Any

import traitlets

from tensorviz.core.errors import BadValueError
from tensorviz.files.atomic import replacing
from tensorviz.tracing.analysis.trace import Trace
from tensorviz.widgets.explainer.presenter import ExplainerPresenter, check_predict
from tensorviz.widgets.host.presenter import build
from tensorviz.widgets.host.widget import Checked, Widget

__all__ = ["Explainer"]


class Explainer(Widget[ExplainerPresenter]):
    """A trace as a lesson: point at any element, and see where it came from.

    It opens on the step that raised, or else on a broadcast that looks like an accident, or else
    on the first op that takes a tensor.

    Parameters
    ----------
    trace
        What `tv.trace` gave.
    **options
        First values for the traits, and `names`, as `explain` takes it.

    Attributes
    ----------
    step
        The number of the step on show, as in `trace.steps[step]`.
    selected
        The index of the element that is pinned in that step's result, or None.
    predict
        `"shape"` or `"value"` hides each result until the learner has guessed that.

    Examples
    --------
    >>> import numpy as np, tensorviz as tv
    >>> explainer = tv.Explainer(tv.trace(np.exp, np.ones((2, 3))), selected=(-1, 0))
    >>> explainer.step, explainer.selected
    (0, (1, 0))
    >>> explainer.close()
    """

    step = Checked().tag(sync=True)
    selected = Checked().tag(sync=True)
    predict = Checked().tag(sync=True)

    def __init__(
        self, trace: Trace | ExplainerPresenter, *, layout: Any = None, **options: Any
    ) -> None:
        lesson = (
            trace
            if isinstance(trace, ExplainerPresenter)
            else build(ExplainerPresenter, trace, options)
        )
        super().__init__(
            lesson, layout, step=lesson.number, selected=lesson.selected, predict=lesson.predict
        )

    def display(self, *, close_unseen: bool = False) -> None:
        """Show the first picture, and then send what lets the page answer without the kernel."""
        super().display(close_unseen=close_unseen)
        if self._presenter and self._presenter.brief:
            self._presenter.brief = False
            self.push()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the lesson as one HTML file, which works with no kernel and no network."""
        file = Path(path)
        if file.suffix.lower() not in (".html", ".htm"):
            raise BadValueError(
                f"Cannot save a lesson as {file.name!r}: it is a web page, so give a name that "
                "ends in .html. For a PDF, SVG or PNG of one step, use "
                "tv.plot(explainer).savefig(path)."
            )
        page = self.presenter.html()
        with replacing(file) as stream:
            stream.write(page.encode())

    @traitlets.validate("step")
    def _check_step(self, proposal: Any) -> int:
        return self.presenter.check_step(proposal.value)

    @traitlets.validate("selected")
    def _check_selected(self, proposal: Any) -> Any:
        return self.presenter.check_selected(proposal.value, self.step)

    @traitlets.validate("predict")
    def _check_predict(self, proposal: Any) -> str | None:
        return check_predict(proposal.value)

    @traitlets.observe("step", "selected", "predict")
    def _follow(self, change: Any) -> None:
        # The page sends its own selection along with a step.
        moved = change.name == "step" and isinstance(change.old, int)
        if moved and "selected" not in self._property_lock:
            self.selected = None
        lesson = self.presenter
        lesson.number, lesson.selected, lesson.predict = self.step, self.selected, self.predict
