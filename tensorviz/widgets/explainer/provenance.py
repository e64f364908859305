"""Questions about where a value came from: its key, its axes' names, the elements behind one."""

import heapq
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorviz.core.errors import BadTypeError, BadValueError
from tensorviz.core.tensor.axis_names import agreed
from tensorviz.ops import Wiring, everything, meaning
from tensorviz.ops.call import Index, Mask, Operand
from tensorviz.ops.families import (
    Elementwise,
    Family,
    Indexing,
    Labelled,
    Lanes,
    Reshape,
    Transpose,
)
from tensorviz.tracing.model import History, Step, Value
from tensorviz.widgets.code.notation import abridge, assigned_name, notation_of
from tensorviz.widgets.explainer.panel import Panel

__all__ = ["REARRANGING", "Ancestor", "GivenNames", "Provenance"]

REARRANGING = frozenset(
    {"reshape", "squeeze", "expand_dims", "transpose", "broadcast_to", "copy", "empty"}
)
"""The meanings of ops that frameworks put in to suit their own kernels."""

_UNNAMED = re.compile(r"grad|input \d+|\w+\(…\)")
_DEEPEST_LABEL = 6

Names = tuple[str | None, ...]
GivenNames = Mapping[str, Sequence[str | None] | str]


class Ancestor(NamedTuple):
    """The elements of one value that led to a later element."""

    value: Value
    marked: Mask
    consumer: Step | None  # a step that took it in


class Provenance:
    """The values of a history, linked by the steps that made them."""

    def __init__(self, steps: History, given: GivenNames | None = None) -> None:
        self.steps = steps
        self._names: dict[Value, Names] = {}
        self._name_axes({} if given is None else given)

    def key(self, value: Value) -> str:
        """Give the text by which the page knows a value."""
        maker = self.steps.maker(value)
        if maker is None:
            return f"{value.maker}.{id(value)}"
        return f"{value.maker}.{maker.outputs.index(value)}"

    def labels(self, step: Step, depth: int = _DEEPEST_LABEL) -> list[str]:
        """Label a step's inputs. One that the source does not name is labelled by its op."""
        labels = notation_of(step, self.steps).inputs
        return [
            self._describe(value, step, depth) or label if _UNNAMED.fullmatch(label) else label
            for label, value in zip(labels, step.inputs, strict=True)
        ]

    def panel(self, label: str, value: Value) -> Panel:
        """Give a value as a panel."""
        maker = self.steps.maker(value)
        made = maker is not None and bool(maker.inputs or not maker.hidden)
        return Panel(label, value, self.key(value), made=made, names=self.names(value))

    def names(self, value: Value) -> Names:
        """Give the names of a value's axes, or nothing."""
        return value.names or self._names.get(value, ())

    def ancestors(self, value: Value, index: Index) -> Iterator[Ancestor]:
        """Yield every value that an element came from, itself first and the oldest last."""
        marked = np.zeros(value.shape, bool)
        marked[index] = True
        found = {value: Ancestor(value, marked, None)}
        waiting = [(-value.maker, id(value), value)]
        while waiting:
            ancestor = found.pop(heapq.heappop(waiting)[-1])
            yield ancestor
            step = self.steps.maker(ancestor.value)
            if step is None:
                continue
            output = step.outputs.index(ancestor.value)
            relation = step.known_relation(output) or everything(step.call, output)
            for source, mask in zip(step.inputs, relation.backward(ancestor.marked), strict=True):
                if mask is None or not mask.any():
                    continue
                if source in found:
                    mask = mask | found[source].marked
                else:
                    heapq.heappush(waiting, (-source.maker, id(source), source))
                found[source] = Ancestor(source, np.asarray(mask), step)

    def _describe(self, value: Value, user: Step, depth: int) -> str:
        maker = self.steps.maker(value)
        if maker is None or not maker.inputs:
            return value.name or ("upstream" if maker and maker.phase == "backward" else "")
        if user.hidden and maker.op == "setitem":
            return notation_of(maker).outputs[0]
        elsewhere = maker.location.span != user.location.span or maker.phase != user.phase
        if elsewhere and not maker.hidden:
            if maker.phase == "backward":
                return "upstream"
            # Only the last step of an expression has the expression's value.
            after = self.steps[maker.number + 1] if maker.number + 1 < len(self.steps) else None
            if not after or (after.location.span, after.phase) != (
                maker.location.span,
                maker.phase,
            ):
                return abridge(assigned_name(maker.location) or maker.source)
        if depth and (maker.hidden or meaning(maker.name) in REARRANGING):
            source, label = maker.inputs[0], self.labels(maker, depth - 1)[0]
            if meaning(maker.name) == "transpose" and value.ndim == 2 and " " not in label:
                return label.removesuffix(".T") if label.endswith(".T") else f"{label}.T"
            if source.shape == value.shape and meaning(maker.name) != "transpose":
                return label
            return f"{label.removesuffix('′')}′"
        return f"{maker.op.strip('_')}(…)"

    def _name_axes(self, given: GivenNames) -> None:
        """Carry names forward from the tensors that have them."""
        if not isinstance(given, Mapping):
            raise BadTypeError(
                "names= maps variables to axis names, as in {'x': 'batch feature'}, "
                f"not {given!r}."
            )
        held = self.steps.held()
        known = {value.name: value for step in held[::-1] for value in step.inputs if value.name}
        for variable, spelt in given.items():
            names = tuple(spelt.split() if isinstance(spelt, str) else spelt)
            if variable not in known:
                raise BadValueError(
                    f"Cannot name the axes of {variable!r}: the tensors that the code was given "
                    f"are {', '.join(known) or 'none'}."
                )
            if len(names) != known[variable].ndim:
                raise BadValueError(
                    f"Cannot name the axes of {variable} {names}: its shape is "
                    f"{known[variable].shape}. Give one name for each axis."
                )
            self._names[known[variable]] = tuple(name and str(name) for name in names)
        for step in held:
            if step.outputs and any(map(self.names, step.inputs)):
                wiring = step.known_relation()
                if isinstance(wiring, Wiring) and wiring.parts:
                    family, operands = wiring.parts[0]
                    slots = [
                        (self.names(step.inputs[o.position]) if isinstance(o, Operand) else ())
                        or (None,) * len(shape)
                        for o, shape in zip(operands, family.shapes, strict=True)
                    ]
                    if any(names := _carry(family, slots)):
                        self._names[step.outputs[0]] = names


def _carry(family: Family, slots: list[Names]) -> Names:
    """Give the names of the output's axes."""
    rank = len(family.shape)
    if isinstance(family, Labelled) and not isinstance(family, Lanes):
        named = [
            pair
            for slot in zip(family.labels, slots, strict=True)
            for pair in zip(*slot, strict=True)
        ]
        return tuple(
            agreed(1, [(n,) for at, n in named if at == label])[0] for label in family.result
        )
    if isinstance(family, Transpose):
        return tuple(slots[0][axis] for axis in family.axes)
    if isinstance(family, Indexing):
        return tuple(None if axis is None else slots[0][axis] for axis in family.layout)
    if isinstance(family, Reshape):
        # Only axes of length 1 may come and go.
        kept = [(n, name) for n, name in zip(family.shapes[0], slots[0], strict=True) if n != 1]
        if [n for n, _ in kept] != [n for n in family.shape if n != 1]:
            return ()
        return tuple(None if n == 1 else kept.pop(0)[1] for n in family.shape)
    if isinstance(family, Elementwise):
        return agreed(rank, slots)
    return slots[0] if family.shapes[:1] == (family.shape,) else ()
