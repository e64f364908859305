"""Ties the slots of families to the inputs and constants of one call."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorviz.ops.call import Call, Index, Indices, Mask, Operand, Recorded, Relation
from tensorviz.ops.families import Composed, Family, Masked, Shape
from tensorviz.ops.families.base import none, union
from tensorviz.ops.held import Held

__all__ = ["Feed", "Part", "Wiring"]


class Part(NamedTuple):
    """A family, and for each of its slots the `Operand` or the constant that fills it."""

    relation: Family
    operands: tuple[Any, ...]


class Feed(NamedTuple):
    """The elements of one slot that feed an output element."""

    position: int | None  # among the call's inputs; None for a constant
    indices: Indices
    tensor: Recorded

    @property
    def values(self) -> NDArray[Any]:
        """The elements' values. Raises `NotKeptError` if they are gone."""
        if not len(self.indices):
            return np.empty(0, self.tensor.dtype)
        return self.tensor.take(self.indices)


class Wiring(Relation):
    """The relation of a call: the union of its parts. An input in no part feeds nothing."""

    def __init__(self, call: Call, shape: Shape, parts: Sequence[Part]) -> None:
        self.call = call
        self.shape = shape
        self.parts = tuple(parts)

    def __or__(self, other: "Wiring") -> "Wiring":
        return Wiring(self.call, self.shape, self.parts + other.parts)

    @property
    def family(self) -> Family | None:
        """The family at the heart of the op, without masks and changes of layout."""
        family = self.parts[0].relation if self.parts else None
        while isinstance(family, Masked | Composed):
            family = family.inner
        return family

    def feeds(self, index: Index) -> list[Feed]:
        """Return what each slot gives to one output element, constants included."""
        return [
            Feed(operand.position, indices, self.call.inputs[operand.position])
            if isinstance(operand, Operand)
            else Feed(None, indices, Held(operand))
            for operand, indices in self._slots(index)
        ]

    def sources(self, index: Index) -> list[Indices]:
        found: dict[int, Indices] = {}
        for operand, indices in self._slots(index):
            if isinstance(operand, Operand) and len(indices):
                if operand.position in found:
                    indices = np.unique(np.concatenate([found[operand.position], indices]), axis=0)
                found[operand.position] = indices
        return [
            found[position] if position in found else none(len(tensor.shape))
            for position, tensor in enumerate(self.call.inputs)
        ]

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        fed = []
        for relation, operands in self.parts:
            masks = [marked[o.position] if isinstance(o, Operand) else None for o in operands]
            if any(mask is not None for mask in masks):
                fed.append(relation.forward(masks))
        return fed[0] if len(fed) == 1 else union(fed, self.shape)

    def backward(self, marked: Mask) -> list[Mask | None]:
        masks: list[Mask | None] = [None] * len(self.call.inputs)
        for relation, operands in self.parts:
            for operand, mask in zip(operands, relation.backward(marked), strict=True):
                if isinstance(operand, Operand) and mask is not None:
                    known = masks[operand.position]
                    both = mask if known is None else union([known, mask], mask.shape)
                    masks[operand.position] = both
        return masks

    def _slots(self, index: Index) -> Iterator[tuple[Any, Indices]]:
        for relation, operands in self.parts:
            yield from zip(operands, relation.sources(index), strict=True)
