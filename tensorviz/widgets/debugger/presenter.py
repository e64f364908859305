"""The debugger's presenter: the step that is looked at, and the element that is followed."""

import bisect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorviz.core.errors import BadTypeError, BadValueError, NotKeptError
from tensorviz.core.indexing import format_index, parse_index
from tensorviz.core.sources.text import count_text
from tensorviz.ops.call import Index
from tensorviz.tracing.analysis.trace import Trace
from tensorviz.tracing.model import Hop, Origin, Value
from tensorviz.tracing.model.steps import Step, check_index
from tensorviz.widgets.code.notation import abridge
from tensorviz.widgets.code.numbering import check_step, count_steps, step_at
from tensorviz.widgets.debugger.folding import module_text
from tensorviz.widgets.debugger.health import Health, Level
from tensorviz.widgets.debugger.path import ElementPath, value_text
from tensorviz.widgets.debugger.rows import Rows
from tensorviz.widgets.debugger.step_list import StepList
from tensorviz.widgets.debugger.step_view import StepView, numbers_of
from tensorviz.widgets.debugger.verdict import (
    Statement,
    notes_of,
    origin_statements,
    stop_statement,
)
from tensorviz.widgets.host.presenter import Presenter, request
from tensorviz.widgets.inspector.presenter import InspectorPresenter
from tensorviz.widgets.render.wire import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure


__all__ = ["DebuggerPresenter"]

_FIRST_ROWS = 40
_MOST_ORIGINS = 50
_LONGEST_FOLLOWED = 200


class DebuggerPresenter(Presenter):
    """Presents a trace. `Debugger` lists the options.

    A request that gives None has changed the state. The op that raised, if one did, counts as one
    more step after the last.
    """

    entry = "debugger/debugger.js"

    def __init__(
        self,
        trace: Trace,
        *,
        name: str | None = None,
        step: int | None = None,
        selected: Sequence[int] | None = None,
    ) -> None:
        if not isinstance(trace, Trace):
            raise BadTypeError(
                f"Cannot debug a {type(trace).__name__}. Pass a trace, as in tv.trace(f, x)."
            )
        self.trace = trace
        self.origins = trace.origins()
        self.stop = stop_statement(trace)
        self.count = count_steps(trace)
        last = trace.failed.inputs if trace.failed else ()
        self.health = Health(trace.steps, [*trace.ends, *last])
        self.notes = notes_of(trace)
        self.listing = StepList(trace.steps)
        self.timeline = self.health.timeline(self.listing.period)
        if nonfinite := self.timeline["nonfinite"]:
            word, iteration = (
                "NaN" if nonfinite["kind"] == "nan" else "Inf",
                self._iteration(nonfinite["first"]),
            )
            nonfinite["text"] = f"{word} from step {nonfinite['first']}{iteration} on"
        self.path = ElementPath()
        self.scene: StepView | None = None
        self._chosen = 0
        self._only_path, self._folded = False, True
        self._near = 0  # the row around which the state holds rows
        self._visits = 0
        self._story = Statement()
        self.row_texts = Rows(trace, self.listing, self.health)
        self._inspected: tuple[Value, InspectorPresenter] | None = None

        if self.origins:
            self.to_origin(0)
        if self.count and (trace.failed or not self.origins):
            accidents = (note.step for note in self.notes if note.step is not None)
            self.go(-1 if self.stop else next(accidents, -1))
        if step is not None:
            self.go(step)
        if selected is not None:
            self.select(selected)

    @property
    def step(self) -> int | None:
        """The number of the step that is shown. An input has that of its first use."""
        if self.scene is None or not self.count:
            return None
        step = self.scene.step
        return self.count - 1 if step is self.trace.failed else min(step.number, self.count - 1)

    @property
    def selected(self) -> Index | None:
        """The element of the step's output that is followed."""
        return self.scene.selected if self.scene else None

    @property
    def origin(self) -> Origin | None:
        """The origin that the verdict is about."""
        return self.origins[self._chosen] if self.origins else None

    @property
    def tone(self) -> str:
        """The verdict's colour: "nan", "inf", "stopped" or "calm"."""
        return self.origin.kind if self.origin else "stopped" if self.stop else "calm"

    def statements(self) -> list[Statement]:
        """Give the verdict."""
        stop = [self.stop] if self.stop else []
        if self.origin:
            return stop + origin_statements(self.origin)
        handled = int(np.count_nonzero(self.health.levels == Level.HANDLED))
        aside = (
            f"{count_text(handled, 'op')} produced NaN or Inf that did not reach the result."
            if handled
            else ""
        )
        if nonfinite := self.timeline["nonfinite"]:
            first = nonfinite["first"]
            aside = f"Other tensors with a NaN or Inf are still alive at the end: see step {first}."
        return stop or [Statement(self.trace.verdict, "", aside)]

    def text(self) -> str:
        return repr(self.trace)

    def figure(self) -> "Figure":
        from tensorviz.widgets.debugger.still import draw

        return draw(
            self.tone,
            self.statements(),
            self.origins,
            self.notes,
            self.timeline if len(self.trace.steps) > 2 else None,
            self.step or 0,
            self.scene,
            self.level,
            self.path.crumbs(None),
        )

    def state(self) -> Json:
        scene, step = self.scene, self.step
        with np.errstate(all="ignore"):
            drawn = scene and scene.payload()
        return {
            "tone": self.tone,
            "statements": [statement._asdict() for statement in self.statements()],
            "suspect": self._suspect_text(),
            "origins": [_describe(origin) for origin in self.origins[:_MOST_ORIGINS]],
            "originCount": len(self.origins),
            "chosen": self._chosen,
            "notes": [note._asdict() for note in self.notes],
            "timeline": self.timeline,
            "count": self.count,
            "step": step,
            "iteration": "" if step is None else self._iteration(step),
            "visit": self._visits,
            "level": self.level,
            "selected": "" if self.selected is None else format_index(self.selected),
            "scene": drawn,
            "story": self._story._asdict(),
            "crumbs": self.path.crumbs(self.hop),
            "hop": self.hop,
            "followed": self.path.origin.kind if self.path.origin else "",
            "onlyPath": self._only_path,
            "folded": self._folded if self.listing.has_folds else None,
            "row": self.row,
            "page": self.rows(self._near - _FIRST_ROWS // 2, _FIRST_ROWS),
        }

    @property
    def hop(self) -> int | None:
        """The position on the path of the step that is shown."""
        return self.path.position(self.scene.step) if self.scene else None

    @property
    def level(self) -> Level:
        """How bad the outputs of the step that is shown are."""
        if self.scene is None or self.step is None:
            return Level.FINITE
        return self.health.level(range(self.step, self.step + 1))

    @property
    def row(self) -> int | None:
        """The row of the step that is shown, unless it is folded away."""
        if self.step == len(self.trace.steps):
            return len(self.listing)
        return None if self.step is None else self.listing.find(self.step)

    def answer(self, method: str, args: Json) -> Any:
        with np.errstate(all="ignore"):
            return super().answer(method, args)

    @request
    def go(self, step: Any) -> None:
        """Show a step. If the path passes through it, that element is selected."""
        number = check_step(self.trace, step)
        if number in self.path.numbers:
            self.to_hop(self.path.numbers[number])
        else:
            self._show(step_at(self.trace, number))

    @request
    def move(self, by: int) -> None:
        """Go some steps on or back, among those that are listed."""
        numbers = self._path_numbers() or range(self.count)
        if self.scene is None or self.step is None:
            return
        at = bisect.bisect_left(numbers, self.step)
        between = self.scene.step.hidden or at == len(numbers) or numbers[at] != self.step
        self.go(numbers[max(0, min(at + by - (between and by > 0), len(numbers) - 1))])

    @request
    def to_hop(self, at: int) -> None:
        """Show one hop of the path."""
        if self.path.hops:
            hop = self.path.hops[max(0, min(at, len(self.path.hops) - 1))]
            self._show(hop.step, hop.tensor, hop.index)

    @request
    def to_origin(self, which: int | None = None) -> None:
        """Make an origin the verdict's, and show its birth."""
        self._chosen = self._chosen if which is None else which
        if origin := self.origin:
            self._take(ElementPath.to(origin), Statement())
            self.to_hop(len(origin.path) - 1)

    @request
    def to_suspect(self) -> None:
        """Follow the finite number behind the origin, such as a zero divisor."""
        if hop := self._suspect():
            self._follow(hop.tensor, hop.index)
            self.to_hop(0)

    @request
    def select(self, index: Any, slot: int | None = None) -> None:
        """Follow an element back: by default one of the output, or else one of the input `slot`."""
        scene = self.scene
        if index is None:
            if scene:
                self._show(scene.step)
            return
        if scene is None or (slot is None and not scene.step.outputs):
            raise BadValueError(f"Cannot select {index!r}: there is no output at this step.")
        value = scene.step.outputs[scene.output] if slot is None else scene.tensors[slot]
        element = check_index(
            parse_index(index, value.shape) if isinstance(index, str) else index, value.shape
        )
        self._follow(value, element)
        if value in scene.step.outputs:
            self._show(scene.step, value, element)
        else:
            self.to_hop(0)

    @request
    def pin(self, slot: int) -> None:
        """Draw one more of a step's many tensors."""
        if scene := self.scene:
            self.scene = StepView(self.trace.steps, scene.step, scene.output, scene.selected, slot)

    @request
    def arrange(self, only_path: bool | None = None, folded: bool | None = None) -> None:
        """Choose what the list shows."""
        self._only_path = self._only_path if only_path is None else only_path
        self._folded = self._folded if folded is None else folded
        self._list()
        self._reveal()

    @request
    def toggle(self, row: int, version: int) -> None:
        """Open or close a fold, unless the list has changed since the page drew it."""
        if version == self.listing.version:
            self.listing.toggle(row)
            self._near = row

    @request
    def rows(self, first: int, count: int) -> Json:
        """Give some rows of the list."""
        return self.row_texts.page(first, count, self.path.numbers)

    @request
    def links(self, slot: int, index: Sequence[int], visit: int) -> Json:
        """Give, per slot, the elements that are wired to one under the pointer."""
        if self.scene is None or visit != self._visits:
            return {}
        return {str(to): found for to, found in self.scene.links(slot, tuple(index)).items()}

    @request
    def open(self, slot: int) -> Json:
        """Start an inspector on one of the step's tensors, and give its state."""
        if self.scene is None:
            raise BadValueError("There is no step, and so no tensor to inspect.")
        value, marked = self.scene.tensors[slot], self.scene.outlines().get(slot, [])
        selected = marked[0] if len(marked) == 1 else None
        inspector = InspectorPresenter(
            numbers_of(value), name=self.scene.labels[slot], selected=selected
        )
        self._inspected = value, inspector
        return inspector.state()

    @request
    def inspect(self, method: str, args: Json) -> Any:
        """Pass a request on to the inspector."""
        return self._inspector()[1].answer(method, args)

    @request
    def follow_inspected(self) -> None:
        """Follow the element that is selected in the inspector."""
        value, inspector = self._inspector()
        if inspector.selected is None:
            raise BadValueError("Click an element in the inspector first.")
        self._follow(value, inspector.selected)
        self.to_hop(0)

    def _inspector(self) -> tuple[Value, InspectorPresenter]:
        if self._inspected is None:
            raise BadValueError("No tensor is open in the inspector.")
        return self._inspected

    def _follow(self, value: Value, index: Index) -> None:
        try:
            origin = self.trace.origin(value, index)
        except NotKeptError:
            origin = None
        if origin:
            known = self.origin and (origin.step, origin.index) == (
                self.origin.step,
                self.origin.index,
            )
            told = " ".join(filter(None, [origin.headline, origin.cause, origin.doubt_text]))
            self._take(ElementPath.to(origin), Statement(text="" if known else told))
            return
        hops = self.trace.follow(value, index, _LONGEST_FOLLOWED)
        if not hops:
            raise NotKeptError(
                "The step that made this tensor was not kept. Raise memory= to keep it."
            )
        aside = "Each hop goes to the source that shaped it most." if len(hops) > 1 else ""
        if len(hops) == _LONGEST_FOLLOWED:
            aside += f" These are the last {len(hops)}; click an element to go further."
        self._take(
            ElementPath(hops), Statement("", f"Following {value_text(hops[0].value)}.", aside)
        )

    def _take(self, path: ElementPath, story: Statement) -> None:
        self.path, self._story = path, story
        self._list()

    def _show(self, step: Step, output: Value | None = None, index: Index | None = None) -> None:
        position = step.outputs.index(output) if output in step.outputs else 0
        self.scene = StepView(self.trace.steps, step, position, index)
        self._reveal()

    def _reveal(self) -> None:
        if self.step is not None and self.step < len(self.trace.steps):
            self.listing.reveal(self.step)
        self._near = self.row or 0
        self._visits += 1

    def _iteration(self, number: int) -> str:
        iteration = self.listing.iteration(number)
        return "" if iteration is None else f" (iteration {iteration})"

    def _path_numbers(self) -> list[int]:
        return list(self.path.numbers) if self._only_path else []

    def _list(self) -> None:
        flat = None if self._folded else range(len(self.trace.steps))
        self.listing.choose(self._path_numbers() or flat)

    def _suspect(self) -> Hop | None:
        origin = self.origin and (self.origin.root or self.origin)
        hop = origin and origin.suspect
        return hop if hop and hop.value is not None and not hop.step.hidden else None

    def _suspect_text(self) -> str:
        hop = self._suspect()
        return value_text(hop.value, brief=True).removesuffix(".0") if hop else ""


def _describe(origin: Origin) -> Json:
    name = origin.birth.tensor.name if origin.op == "input" else ""
    return {
        "kind": origin.kind,
        "text": abridge(name or origin.source or origin.op),
        "where": module_text(origin.module) or f"line {origin.line}",
        "title": origin.headline,
        "spoils": origin.spoils,
    }
