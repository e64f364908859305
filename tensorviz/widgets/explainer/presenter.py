"""The explainer's presenter: the step that is shown, and the element that is pinned."""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorviz.core.errors import BadIndexError, BadTypeError, BadValueError
from tensorviz.ops import meaning
from tensorviz.ops.call import Index
from tensorviz.tracing.analysis.broadcasts import suspect_broadcasts
from tensorviz.tracing.analysis.trace import Trace
from tensorviz.tracing.model import History, Value
from tensorviz.tracing.model.steps import Step, check_index
from tensorviz.widgets.code.numbering import check_step, count_steps, step_at
from tensorviz.widgets.explainer.page import Page
from tensorviz.widgets.explainer.panel import flatten, unflatten
from tensorviz.widgets.explainer.provenance import REARRANGING, GivenNames, Provenance
from tensorviz.widgets.explainer.scene import Scene
from tensorviz.widgets.explainer.spans import plain
from tensorviz.widgets.host.presenter import Presenter, request
from tensorviz.widgets.render.bundle import standalone_page
from tensorviz.widgets.render.wire import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure


__all__ = ["ExplainerPresenter", "check_predict", "lesson_of_step"]

# How many steps, and how many elements of their results, are sent at first, later, and to a file.
_BRIEF, _LIVE, _SAVED = (1, 1), (48, 2048), (1000, 200_000)
_MOST_PRINTED = 20
_MOST_ANCESTORS = 60


class ExplainerPresenter(Presenter):
    """The steps of a trace, and then the one that raised, if one did."""

    entry = "explainer/explainer.js"
    brief = False  # The state holds only the first picture, which need not wait for the rest.

    def __init__(
        self,
        trace: Trace,
        step: int | None = None,
        selected: Any = None,
        predict: bool | str | None = None,
        names: GivenNames | None = None,
    ) -> None:
        if not isinstance(trace, Trace):
            raise BadTypeError(
                f"A lesson is made from a trace, not a {type(trace).__name__}. "
                "Use tv.Explainer(tv.trace(fn, x)), or tv.explain(fn, x)."
            )
        self.trace = trace
        self.count = count_steps(trace)
        self.predict = check_predict(predict)
        self._provenance = Provenance(trace.steps, names)
        self.inner = _inner_steps(trace.steps)
        self.number = self._opening() if step is None else self.check_step(step)
        self.selected = self.check_selected(selected, self.number)

    def check_step(self, number: Any) -> int:
        """Give a step's number, counted from the front. A lesson with no steps rests at 0."""
        return check_step(self.trace, number) if self.count or number != 0 else 0

    def check_selected(self, index: Any, number: int) -> Index | None:
        """Give an index into a step's result."""
        if index is None:
            return None
        if number >= len(self.trace.steps):
            raise BadIndexError(f"Cannot select {index!r}: step {number} has no result.")
        return check_index(index, self._step(number).outputs[0].shape)

    def text(self) -> str:
        first = max(0, min(self.number - _MOST_PRINTED // 2, self.count - _MOST_PRINTED))
        parts = list(map(self._describe, islice(self._stops(first), _MOST_PRINTED)))
        if others := self.count - len(parts):
            parts.append(f"{others} more step{'s are' if others > 1 else ' is'} not shown.")
        return "\n\n".join([*(parts or ["This code ran no tensor ops."]), *self.trace.notes])

    def figure(self) -> "Figure":
        from tensorviz.widgets.explainer.still import draw_blank, draw_page

        if not self.count:
            return draw_blank(self.text())
        page = Page(self._provenance, self._step(self.number))
        return draw_page(page, self._heading(self.number), self._focus(page), self.predict)

    def state(self, offline: bool = False) -> Json:
        brief = self.brief and not offline
        most_steps, budget = _SAVED if offline else _BRIEF if brief else _LIVE
        order = [
            *range(self.number, self.count)[:most_steps],
            *range(self.number)[: -most_steps - 1 : -1],
        ]
        steps: dict[int, list[str]] = {}
        scenes: Json = {}
        for number in order[:most_steps]:
            if budget <= 0:
                break
            pages = dict(self._pages(number))
            budget -= sum(page.cost for page in pages.values())
            steps[number] = self._keys(number)
            scenes |= {key: page.payload(offline, brief) for key, page in pages.items()}
        return {
            "count": self.count,
            "step": self.number,
            "selected": self.selected,
            "predict": self.predict,
            "inner": sorted(self.inner),
            "notes": self.trace.notes,
            "steps": steps,
            "scenes": scenes,
        }

    @request
    def html(self) -> str:
        """Give the lesson as one page that needs no kernel."""
        return standalone_page(self.entry, self.state(offline=True), "A tensorviz lesson")

    @request
    def load(self, number: int) -> Json:
        """Give a step that was not sent with the state."""
        number = self.check_step(number)
        scenes = {key: page.payload() for key, page in self._pages(number)}
        return {"keys": self._keys(number), "scenes": scenes}

    @request
    def point(self, number: int, output: int, panel: int, flat: int) -> Json:
        """Read an element of a scene that is too large to send whole."""
        return Page(self._provenance, self._step(self.check_step(number)), output).point(
            panel, flat
        )

    @request
    def follow(self, number: int, output: int, flat: int) -> Json:
        """Give the tensors behind an element, where the page cannot find them itself."""
        step = self._step(self.check_step(number))
        value = step.outputs[output]
        ancestors = self._provenance.ancestors(value, unflatten(flat, value.shape))
        links = []
        pinned = Scene(self._provenance, step, output).panels[-1]
        for source, marked, consumer in islice(ancestors, _MOST_ANCESTORS):
            maker = self.trace.steps.maker(source)
            label = pinned.label
            if consumer:
                label = self._provenance.labels(consumer)[consumer.inputs.index(source)]
            panel = self._provenance.panel(label, source)
            window = panel.window(int(marked.argmax()))
            lit = window.flats[marked.reshape(-1)[window.flats]].tolist() if window else []
            links.append(
                {
                    "panel": panel.payload(window),
                    "number": maker.number if maker and not maker.hidden else None,
                    "lit": lit,
                    "count": np.count_nonzero(marked),
                }
            )
        return {"links": links, "complete": next(ancestors, None) is None}

    def _step(self, number: int) -> Step:
        return step_at(self.trace, number)

    def _opening(self) -> int:
        """Open on the mistake, if there is one, or else on the first op that takes a tensor."""
        steps = self.trace.steps
        if self.trace.failed:
            return len(steps)
        if accidents := suspect_broadcasts(steps):
            return accidents[0][0].number
        listed = (step for step in steps.held() if step.phase == "forward" and not step.hidden)
        working = (step.number for step in listed if step.inputs and step.number not in self.inner)
        return next(working, next(self._stops(), 0))

    def _stops(self, first: int = 0) -> Iterator[int]:
        return (number for number in range(first, self.count) if number not in self.inner)

    def _keys(self, number: int) -> list[str]:
        step = self._step(number)
        if step.serial < 0:  # It raised, or it was dropped.
            return [f"step {number}"]
        return list(map(self._provenance.key, step.outputs[:_MOST_PRINTED]))

    def _pages(self, number: int) -> Iterator[tuple[str, Page]]:
        """Yield a step's pages, and those of the hidden steps that tie it to earlier ones."""
        step = self._step(number)
        for output, key in enumerate(self._keys(number)):
            yield key, Page(self._provenance, step, output)
        waiting = list(step.inputs)
        for value in islice(waiting, _MOST_ANCESTORS):
            maker = self.trace.steps.maker(value)
            if maker and maker.hidden and maker.inputs:
                waiting += maker.inputs
                yield (
                    self._provenance.key(value),
                    Page(self._provenance, maker, maker.outputs.index(value)),
                )

    def _heading(self, number: int) -> str:
        return f"step {number + 1} of {self.count}"

    def _focus(self, page: Page) -> int | None:
        scene = page.scene
        if not (scene.readable and scene.result):
            return None
        if self.selected is None or scene.step is not self._step(self.number):
            return scene.example()
        return int(flatten(np.array([self.selected], np.int64), scene.result.shape)[0])

    def _describe(self, number: int) -> str:
        step = self._step(number)
        page = Page(self._provenance, step)
        heading = f"{self._heading(number).capitalize()} ({step.location.title}): {step.source}"
        if self.predict and page.scene.result:
            lines = [page.question(self.predict, self._focus(page))]
        else:
            flat = self._focus(page)
            formula = "" if flat is None else plain(page.scene.read(flat).formula)
            lines = [page.sentence(), formula, *page.staging.notes, page.warning or ""]
        return "\n  ".join([heading, *filter(None, lines)])


class _Alone(History):
    """A history of one step, which knows nothing of where its operands came from."""

    def __init__(self, step: Step) -> None:
        super().__init__(0)
        self._steps = [step] if step.outputs else []

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, number: Any) -> Any:
        return self._steps[number]

    def maker(self, value: Value) -> None:
        return None


def _inner_steps(steps: History) -> set[int]:
    """Find the steps in which a framework only rearranges the operands of a larger expression."""
    inner: set[int] = set()
    listed = (step for step in steps.held() if not step.hidden)
    for _, run in groupby(listed, lambda step: (step.file, step.location.span, step.phase)):
        expression = list(run)
        rearranging = [step.number for step in expression if meaning(step.name) in REARRANGING]
        if len(rearranging) < len(expression):
            inner.update(rearranging)
    return inner


def lesson_of_step(step: Step, name: str | None = None, selected: Any = None) -> ExplainerPresenter:
    """Make the lesson of a single step, for `tv.show` and `tv.plot`."""
    trace = Trace(None, _Alone(step), (), lambda _: None, failed=None if step.outputs else step)
    return ExplainerPresenter(trace, selected=selected)


def check_predict(predict: object) -> str | None:
    """Give what a lesson asks the learner for: `"shape"`, `"value"` or nothing."""
    if predict is None or isinstance(predict, bool):
        return "shape" if predict else None
    if not isinstance(predict, str) or predict not in ("shape", "value"):
        raise BadValueError(f'predict= is "shape", "value" or None, not {predict!r}.')
    return predict
