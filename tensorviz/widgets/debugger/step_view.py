"""One step as the debugger draws it: its source, and its inputs and outputs as linked grids."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.errors import NotKeptError
from tensorviz.core.sources.text import short_text
from tensorviz.ops.call import Index, Indices, Relation
from tensorviz.tracing.analysis.broadcasts import accidental_broadcast
from tensorviz.tracing.model import KINDS, History, Step, StepKind, Value, first_marked
from tensorviz.widgets.code.excerpt import excerpt_of
from tensorviz.widgets.code.notation import notation_of
from tensorviz.widgets.debugger.folding import module_text
from tensorviz.widgets.debugger.health import tally
from tensorviz.widgets.render.grid import Grid, grid_of
from tensorviz.widgets.render.wire import Json

__all__ = ["Pane", "StepView", "numbers_of"]

_MOST_INPUTS, _MOST_OUTPUTS, _MOST_OFFERED = 4, 2, 200
_COLUMNS, _FEWEST_COLUMNS, _ROWS = 13, 4, 6
# Past these sizes, listing an element's sources or marking what it feeds is too slow to hover.
_MOST_SOURCES, _MOST_MARKED = 2**18, 2**22


@dataclass(frozen=True)
class Pane:
    """One tensor of a step. Its `slot` counts through the inputs and then the outputs."""

    slot: int
    label: str
    value: Value
    grid: Grid | None
    remark: str

    def within(self, indices: Indices) -> list[Index]:
        """Keep the indices that the grid shows."""
        if self.grid is None:
            return []
        local = indices - np.array(self.grid.start, np.int64)
        inside = ((local >= 0) & (local < np.array(self.grid.size, np.int64))).all(axis=1)
        return list(map(tuple, indices[inside].tolist()))


class StepView:
    """A step, seen around the element `selected` of one of its outputs.

    Of many tensors, the ones that matter to that element are drawn, and the slot `pinned`.
    """

    def __init__(
        self,
        history: History,
        step: Step,
        output: int = 0,
        selected: Index | None = None,
        pinned: int | None = None,
    ) -> None:
        self.step, self.output, self.selected = step, output, selected
        self.tensors = [*step.inputs, *step.outputs]
        self.notation = notation_of(step, history)
        self.labels = [*self.notation.inputs, *self.notation.outputs]
        if step.op == "input":
            self.labels = [step.outputs[0].name or "input"]
        self.excerpt = excerpt_of(step.location)
        self._history, self._pinned = history, pinned
        self._relations: dict[int, Relation | None] = {}

    @cached_property
    def panes(self) -> list[Pane]:
        """The tensors that are drawn, each through a window on the elements that matter."""
        first = len(self.step.inputs)
        centres: dict[int, Index | None] = {}
        feeding = self._feeding()
        if self.step.outputs:
            centres[first + self.output] = self._centre
        for slot, indices in feeding.items():
            centres[slot] = _worst(self.tensors[slot], indices)

        def urgency(slot: int) -> tuple[bool, ...]:
            return slot != self._pinned, slot not in centres, self.tensors[slot].finite

        most_outputs = _MOST_OUTPUTS if first < 2 else 1
        slots = sorted(
            sorted(range(first), key=urgency)[:_MOST_INPUTS]
            + sorted(range(first, len(self.tensors)), key=urgency)[:most_outputs]
        )
        widest = _share_columns([self.tensors[slot].shape for slot in slots])
        return [self._pane(slot, centres.get(slot), widest) for slot in slots]

    @property
    def caption(self) -> str:
        """What the op is, beyond its source text."""
        step = self.step
        gradient = "gradient" if step.phase == "backward" else ""
        parts = step.location.title, module_text(step.module), gradient, step.op
        return " · ".join(filter(None, parts))

    @property
    def remarks(self) -> list[str]:
        """What the reader should know about this step, with `code` in backticks."""
        step = self.step
        if step.kind is StepKind.EVICTED:
            return ["Only this step's place and shape were kept. A larger `memory=` keeps more."]
        if step.hidden or not step.outputs:
            return []
        remarks = [accidental_broadcast(self._history, step) if step.phase == "forward" else None]
        if step.inputs and self._relation(self.output) is None:
            remarks.append("Which input elements feed which of the output is not known here.")
        return [remark for remark in remarks if remark]

    def links(self, slot: int, index: Index) -> dict[int, list[Index]]:
        """Give, per pane, the sources of an output's element, or what an input's feeds."""
        first = len(self.step.inputs)
        if slot >= first:
            found = self._sources(slot - first, index)
            return {p.slot: p.within(found[p.slot]) for p in self.panes if p.slot in found}
        linked = {}
        for pane in self.panes:
            sizes = pane.value.size, self.tensors[slot].size
            if pane.slot < first or pane.grid is None or max(sizes) > _MOST_MARKED:
                continue
            if relation := self._relation(pane.slot - first):
                marked = np.zeros(self.tensors[slot].shape, np.bool_)
                marked[index] = True
                fed = relation.forward([marked if i == slot else None for i in range(first)])
                linked[pane.slot] = pane.within(np.argwhere(fed))
        return linked

    def outlines(self) -> dict[int, list[Index]]:
        """Give, per pane, the selected element and the ones that feed it."""
        if self.selected is None:
            return {}
        slot = len(self.step.inputs) + self.output
        return {**self.links(slot, self.selected), slot: [self.selected]}

    def sequence(self) -> list[Pane | str]:
        """Give the panes in reading order, with the signs and constants between them."""
        first, (symbol, terms) = len(self.step.inputs), (self.notation.symbol, self.notation.terms)
        inputs: list[Pane | str] = [pane for pane in self.panes if pane.slot < first]
        outputs = [pane for pane in self.panes if pane.slot >= first]
        if symbol:
            left, right = (label if at is None else inputs[at] for label, at in terms)
            inputs = [left, symbol, right]
        between = ["=" if symbol else "→"] if inputs and outputs else []
        return [*inputs, *between, *outputs]

    def payload(self) -> Json:
        """Give the view as `static/debugger/step-view.js` takes it."""
        outlines, drawn = self.outlines(), {pane.slot for pane in self.panes}
        others = [slot for slot in range(len(self.tensors)) if slot not in drawn]
        return {
            "excerpt": {**self.excerpt.payload(), "title": self.caption},
            "sequence": [
                item if isinstance(item, str) else _describe(item, outlines.get(item.slot, []))
                for item in self.sequence()
            ],
            "others": [{"slot": s, "label": self.labels[s]} for s in others[:_MOST_OFFERED]],
            "hidden": len(others),
            "inputs": len(self.step.inputs),
            "remarks": self.remarks,
        }

    @cached_property
    def _centre(self) -> Index | None:
        value = self.step.outputs[self.output]
        if self.selected is not None or not value.size:
            return self.selected
        return _first_bad(value) or (0,) * value.ndim

    def _feeding(self) -> dict[int, Indices]:
        if not self.step.outputs or self._centre is None:
            return {}
        return self._sources(self.output, self._centre)

    def _relation(self, output: int) -> Relation | None:
        if output not in self._relations:
            self._relations[output] = self.step.known_relation(output)
        return self._relations[output]

    def _sources(self, output: int, index: Index) -> dict[int, Indices]:
        most = _MOST_SOURCES * self.step.outputs[output].size
        vast = any(value.size > most and not value.lazy for value in self.step.inputs)
        if (relation := self._relation(output)) is None or (vast and self.step.op != "getitem"):
            return {}
        return {slot: found for slot, found in enumerate(relation.sources(index)) if len(found)}

    def _pane(self, slot: int, centre: Index | None, widest: int) -> Pane:
        value, label = self.tensors[slot], self.labels[slot]
        try:
            numbers = numbers_of(value)
        except NotKeptError:
            known = value.finite and not value.lazy
            largest = f"; the largest magnitude was {short_text(value.peak)}" if known else ""
            return Pane(slot, label, value, None, f"The values were not kept{largest}.")
        *_, rows, columns = 1, 1, *value.shape
        across = max(1, widest // max(columns, 1))
        down = max(1, _ROWS // max(rows, 1) // 2)
        tallest = _ROWS - (rows > _ROWS)  # A window gives one row to its ruler.
        most = down, across, tallest, widest + (columns == widest + 1)
        # Here the outliers are what one looks for.
        grid = grid_of(numbers, centre or _first_bad(value), most, robust=False)
        only_masks = isinstance(numbers, np.ma.MaskedArray)
        remark = (
            "Only its NaNs and Infs were kept." if only_masks else "" if value.size else "Empty."
        )
        return Pane(slot, label, value, grid, remark)


def numbers_of(value: Value) -> NDArray[Any]:
    """Give a tensor's values. If only its NaNs and Infs were kept, the rest is masked."""
    try:
        return value.load()
    except NotKeptError:
        if value.lazy or value.finite:
            raise
        nan, infinite = value.where("nan"), value.where("inf")
        if not (known := nan | infinite).any():
            raise
    numbers = np.full(value.shape, np.nan, np.float32)
    numbers[infinite] = value.take(np.argwhere(infinite)).real
    return np.ma.MaskedArray(numbers, ~known)


def _describe(pane: Pane, outlines: list[Index]) -> Json:
    value = pane.value
    return {
        "slot": pane.slot,
        "label": pane.label,
        "dtype": value.dtype.name,
        "shape": value.shape,
        "tally": "" if value.lazy else tally([value]),
        "grid": pane.grid and pane.grid.payload(),
        "remark": pane.remark,
        "outlines": outlines,
    }


def _first_bad(value: Value) -> Index | None:
    if value.finite:
        return None
    try:
        return first_marked(value.where("nan" if math.isnan(value.peak) else "inf"))
    except NotKeptError:
        return None


def _worst(value: Value, indices: Indices) -> Index:
    """Pick a NaN among some elements, else an Inf, else the first."""
    for kind in KINDS if not value.finite and not value.lazy else ():
        if (bad := value.has(kind, indices)).any():
            return tuple(indices[bad.argmax()].tolist())
    return tuple(indices[0].tolist())


def _share_columns(shapes: Sequence[tuple[int, ...]]) -> int:
    """Give the most columns that each tensor may have, if all are to fit in one row."""
    wishes = [math.prod(shape[-3:-2] + shape[-1:]) for shape in shapes]
    fits = (n for n in range(_COLUMNS, 0, -1) if sum(min(n, wish) for wish in wishes) <= _COLUMNS)
    return max(next(fits, 0), _FEWEST_COLUMNS)
