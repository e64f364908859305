"""One result of one step: its panels, and what each of its elements is made of."""

from collections.abc import Sequence
from functools import cached_property
from math import prod
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np

from tensorviz.ops import Held, Wiring, everything, meaning
from tensorviz.ops.call import Index, Indices, Operand, Relation
from tensorviz.ops.families import (
    Composed,
    Contraction,
    Elementwise,
    Everything,
    Family,
    Labelled,
    Lanes,
    Movement,
    Windows,
)
from tensorviz.ops.families.base import one, union
from tensorviz.ops.families.elementwise import aligned
from tensorviz.tracing.model import Step
from tensorviz.widgets.code.notation import abridge, notation_of
from tensorviz.widgets.explainer.formulas import Formula, Picked
from tensorviz.widgets.explainer.panel import Panel, fits, flatten, unflatten
from tensorviz.widgets.explainer.provenance import Provenance
from tensorviz.widgets.explainer.spans import Line, Span, index_text

__all__ = ["MOST_PANELS", "Reading", "Scene", "einsum_spec"]

MOST_PANELS = 16
"""How many operands are drawn. Formulas name the others too."""

_INPUT_TINTS, _RESULT_TINT = (0, 1, 3), 2
_VERBS = {"getitem": "index", "setitem": "assign", "T": "transpose", "t": "transpose"}
_MOST_LISTED = 2**16
_LETTERS = ascii_letters[8:] + ascii_letters[:8]
_COPYING = frozenset({"copy", "cast", "assign", "broadcast_to", "identity", "reshape"})


class Reading(NamedTuple):
    """How one element came about.

    Attributes
    ----------
    sources
        Per input panel, the flat positions of the elements that feed it.
    frames
        Per input panel, the drawn cells that it looked at: a window with its padding, a condition,
        or one of several stretched copies.
    totals
        For a sum of products, the total after each term.
    """

    formula: Line
    sources: list[Indices]
    frames: list[list[int]]
    totals: list[str]


class Scene:
    """The operands of a step and one of its results. A step that raised has no `result`."""

    def __init__(self, provenance: Provenance, step: Step, output: int = 0) -> None:
        self.provenance, self.step, self.output = provenance, step, output
        self.means = meaning(step.name)
        self.notation = notation_of(step, provenance.steps)
        self.labels = provenance.labels(step)
        self.relation = step.known_relation(output) if step.outputs else None
        self.wiring = self.relation if isinstance(self.relation, Wiring) else None
        self.family = self.wiring.family if self.wiring else None
        self._tensors = [
            provenance.panel(label, value)
            for label, value in zip(self.labels, step.inputs, strict=True)
        ]
        self.parts = [
            (part.relation, [self._panel(operand) for operand in part.operands])
            for part in (self.wiring.parts if self.wiring else ())
        ]
        self.inputs = list(dict.fromkeys(panel for _, slots in self.parts for panel in slots))
        wired = set(self.inputs)
        for position, panel in enumerate(self._tensors):
            if panel not in wired:  # It only selects, as an index or a condition does.
                self.inputs.insert(position, panel)
        self._numbers = {panel: number for number, panel in enumerate(self.inputs)}
        for panel, number in self._numbers.items():
            panel.tint = _INPUT_TINTS[number % len(_INPUT_TINTS)]
        self.result: Panel | None = None
        if step.outputs:
            value, label = step.outputs[output], self.notation.outputs[output]
            if len(step.outputs) > 1 and step.phase == "forward" and not self.copies:
                # The rest are indices or statistics, which the user's code may never see.
                label = f"extra{output}" if output else "out"
            self.result = provenance.panel(label, value)
            self.result.tint = _RESULT_TINT

    @property
    def panels(self) -> list[Panel]:
        return [*self.inputs, self.result] if self.result else self.inputs

    @property
    def signs(self) -> list[str]:
        """The operators between the input panels, or nothing if the op is not written so."""
        count, family = len(self.inputs), self.family
        if self.notation.symbol and count == 2:
            return [self.notation.symbol]
        spelt = any(isinstance(argument, str) for argument in self.step.args)
        if isinstance(family, Contraction) and not spelt and _is_matmul(family):
            added = [type(relation) for relation, _ in self.parts[1:]]
            if self.parts[0][0] is family and added == [Elementwise] * (count - 2):
                return ["@", *"+" * len(added)]
        return []

    @cached_property
    def verb(self) -> str:
        """The op's name, as a learner knows it."""
        if (
            isinstance(self.family, Windows)
            and self.step.phase == "forward"
            and len(self.step.op) > 10
        ):
            return self.means
        op = self.step.op.strip("_").removeprefix("native_")
        return _VERBS.get(op, op)

    @cached_property
    def readable(self) -> bool:
        """Whether there are elements to read, and the trace kept the numbers behind them."""
        has_elements = self.result is not None and prod(self.result.shape) > 0
        return has_elements and all(panel.values is not None for panel in self.panels)

    @cached_property
    def small(self) -> bool:
        """Whether every tensor is drawn whole."""
        return len(self.inputs) <= MOST_PANELS and all(fits(panel.shape) for panel in self.panels)

    @cached_property
    def copies(self) -> bool:
        """Whether the op only puts elements in new places."""
        if isinstance(self.family, Elementwise | Labelled):
            return self.means in _COPYING
        return isinstance(self.family, Movement) and all(
            map(_only_moves, (relation for relation, _ in self.parts))
        )

    @cached_property
    def lanes(self) -> tuple[int, ...] | None:
        """The axes along which each element takes in all others, as in a softmax or a norm."""
        family = self.family
        if isinstance(family, Lanes):
            return family.axes
        if type(family) is Labelled and "norm" in self.means and family.shapes[0] == family.shape:
            return (
                tuple(
                    a for a, label in enumerate(family.labels[0]) if label not in [*family.result]
                )
                or None
            )
        return None

    def example(self) -> int:
        """Choose the first element to show: a non-finite one, or one away from the edges."""
        assert self.result
        shape, value = self.result.shape, self.step.outputs[self.output]
        if not value.finite and self.result.values is not None:
            for kind in ("nan", "inf"):
                if (marked := value.where(kind)).any():
                    return int(marked.argmax())
        if self.step.phase == "backward" and self.small and self.result.values is not None:
            return int(np.abs(self.result.values).argmax())  # Most of a gradient may be zero.
        inner = [min(n // 2, 2) if axis >= len(shape) - 2 else 0 for axis, n in enumerate(shape)]
        if len(shape) > 1 and inner[-1] == inner[-2]:  # The diagonal hides which axis is which.
            inner[-1] = (inner[-1] + 1) % shape[-1]
        return int(flatten(one(inner), shape)[0])

    def read(self, flat: int) -> Reading:
        """Work out one element of the result. The scene must be `readable`."""
        assert self.result and self.result.values is not None
        index = unflatten(flat, self.result.shape)
        parts = [self._feeding(relation, panels, index) for relation, panels in self._links]
        sources = [np.empty(0, np.int64)] * len(self.inputs)
        for slot in (slot for part in parts for slot in part):
            known = sources[slot.panel]
            sources[slot.panel] = np.union1d(known, slot.flats) if len(known) else slot.flats
        formula = Formula(self.means, self.verb, self.result.values[index])
        with np.errstate(all="ignore"):
            middle = self._write(formula, index, parts)
        if len(middle) == 1 and not self.copies:  # A sum of one term says nothing new.
            middle = []
        line: Line = [index_text(self.result.label, index), *([" = ", *middle] if middle else [])]
        frames = [self._frame(panel, index, flat) for panel in self.inputs]
        return Reading([*line, *formula.ending()], sources, frames, formula.totals)

    def fed(self, number: int, flat: int) -> Indices:
        """Give the flat positions in the result that one element of an input panel feeds."""
        target = self.inputs[number]
        marked = np.zeros(target.shape, bool)
        marked[unflatten(flat, target.shape)] = True
        fed = (
            relation.forward([marked if panel is target else None for panel in panels])
            for relation, panels in self._links
            if target in panels
        )
        return np.flatnonzero(union(fed, self.panels[-1].shape))

    @cached_property
    def _links(self) -> Sequence[tuple[Relation, list[Panel]]]:
        """The parts of the rule or, if there is none, what has to be assumed."""
        if self.wiring:
            return self.parts
        return [(self.relation or everything(self.step.call, self.output), self._tensors)]

    @cached_property
    def _crowded(self) -> bool:
        """Whether too many elements feed each one to list their indices, or to add them up."""
        family = self.family
        if self.relation is None:
            return any(prod(panel.shape) > _MOST_LISTED for panel in self.inputs)
        return isinstance(family, Labelled) and any(
            prod(n for label, n in zip(*slot, strict=True) if label not in [*family.result])
            > _MOST_LISTED
            for slot in zip(family.labels, family.shapes, strict=True)
        )

    def _feeding(self, relation: Relation, panels: list[Panel], index: Index) -> list[Picked]:
        if not self._crowded:
            return [self._pick(*slot) for slot in zip(panels, relation.sources(index), strict=True)]
        marked = np.zeros(self.panels[-1].shape, bool)
        marked[index] = True
        masks = zip(panels, relation.backward(marked), strict=True)
        return [
            self._take(panel, np.flatnonzero(() if mask is None else mask)) for panel, mask in masks
        ]

    def _panel(self, operand: Any) -> Panel:
        if isinstance(operand, Operand):
            return self._tensors[operand.position]
        constant = np.asarray(operand)
        if constant.dtype.kind not in "biufc":  # An integer beyond 64 bits, a Fraction, or text.
            constant = np.zeros(constant.shape) + _as_float(operand)
        return Panel(abridge(str(operand)) if constant.ndim else "constant", Held(constant))

    def _pick(self, panel: Panel, indices: Indices) -> Picked:
        return self._take(panel, flatten(indices, panel.shape))

    def _take(self, panel: Panel, flats: Indices) -> Picked:
        assert panel.values is not None
        values = (
            panel.values.take(flats)
            if panel.values.flags.c_contiguous
            else panel.values.flat[flats]
        )
        return Picked(self._numbers[panel], f"series-{panel.tint}", flats, values)

    def _write(self, formula: Formula, index: Index, parts: list[list[Picked]]) -> Line:
        family, slots = self.family, [slot for part in parts for slot in part]
        used = [slot for slot in slots if len(slot.flats)]
        if not used:
            return []
        if self.copies and not self.step.inputs:  # A literal is its own formula.
            return []
        if self.copies and len(used) == 1:
            panel, flat = self.inputs[used[0].panel], int(used[0].flats[0])
            text = index_text(panel.label, unflatten(flat, panel.shape))
            return [Span(text, f"series-{panel.tint}", (0, used[0].panel, flat))]
        if self._crowded:
            return formula.call(used)
        if isinstance(family, Elementwise) and all(map(self.broadcasts, self.inputs)):
            # Conditions, and the branches that they drop, belong in the formula too.
            return formula.pointwise(
                [self._pick(panel, one(aligned(index, panel.shape))) for panel in self.inputs]
            )
        if isinstance(family, Contraction) or (isinstance(family, Windows) and family.weight):
            relation, panels = self.parts[0]
            terms = _terms(relation, index)
            factors = (
                [self._pick(*s) for s in zip(panels, terms, strict=True)] if terms else parts[0]
            )
            return formula.products(factors, slots[len(panels) :])
        if self.lanes is not None and self.result:
            own = np.flatnonzero(used[0].flats == flatten(one(index), self.result.shape))
            return formula.lane(used, int(own[0])) if len(own) else formula.call(used)
        if family is None or isinstance(family, Everything):
            return formula.call(used)
        return formula.fold(used, prod(family.size) if isinstance(family, Windows) else 0)

    def broadcasts(self, panel: Panel) -> bool:
        """Tell whether an input meets the result element by element."""
        assert self.result
        pairs = zip(panel.shape[::-1], self.result.shape[::-1], strict=False)
        direct = all(isinstance(relation, Elementwise) for relation, _ in self.parts)
        fitting = len(panel.shape) <= len(self.result.shape) and all(a in (1, b) for a, b in pairs)
        return direct and fitting

    def _frame(self, panel: Panel, index: Index, flat: int) -> list[int]:
        family = self.family
        if panel.pads is not None and isinstance(family, Windows):
            settings = zip(family.size, family.stride, family.dilation, strict=True)
            taps = [
                at * stride + np.arange(size) * dilation
                for at, (size, stride, dilation) in zip(
                    index[-len(family.size) :], settings, strict=True
                )
            ]
            lead = family.sources(index)[0][:, : -len(taps)]
            cells = np.ix_(*(np.unique(axis) for axis in lead.T), *taps)
            return np.ravel(np.ravel_multi_index(cells, panel.drawn, mode="clip")).tolist()
        selects = isinstance(family, Elementwise) and not any(panel in p for _, p in self.parts)
        same_shape = self.result is not None and panel.shape == self.result.shape
        return [flat] if panel.stretch or (selects and same_shape) else []


def einsum_spec(family: Contraction) -> str:
    """Write a contraction with its letters in order of appearance, from `i` on."""
    letters = dict.fromkeys(filter(str.isalpha, family.spec))
    return family.spec.translate(dict(zip(map(ord, letters), _LETTERS, strict=False)))


def _is_matmul(family: Contraction) -> bool:
    if len(family.shapes) != 2 or not all(family.shapes):
        return False
    return einsum_spec(family) == einsum_spec(Contraction.matmul(*family.shapes))


def _as_float(constant: Any) -> Any:
    try:
        return np.asarray(constant, float)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def _only_moves(family: Family) -> bool:
    if isinstance(family, Composed):
        return all(map(_only_moves, filter(None, [family.inner, *family.before, family.after])))
    return isinstance(family, Movement)


def _terms(family: Family, index: Index) -> list[Indices] | None:
    """Give each slot's factor in each term of a sum, through any changes of layout."""
    if isinstance(family, Contraction | Windows):
        return family.terms(index)
    if not isinstance(family, Composed):
        return None
    layouts = [layout for layout in (*family.before, family.after) if layout]
    if not all(isinstance(layout, Movement) and len(layout.shapes) == 1 for layout in layouts):
        return None
    inner = family.after.sources(index)[0] if family.after else one(index)
    terms = _terms(family.inner, tuple(inner[0].tolist())) if len(inner) else None
    return terms and [
        np.concatenate([layout.sources(tuple(row))[0] for row in found.tolist()])
        if layout and len(found)
        else found
        for layout, found in zip(family.before, terms, strict=True)
    ]
