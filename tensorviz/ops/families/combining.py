"""Relations made from other relations."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from tensorviz.ops.call import Index, Indices, Mask
from tensorviz.ops.families.base import Family, none, union
from tensorviz.ops.families.elementwise import aligned

__all__ = ["Composed", "Masked", "Reversed"]


class Masked(Family):
    """`inner`, but only from the input elements and to the output elements that masks allow.

    The masks broadcast, and `None` allows everything.
    """

    def __init__(
        self, inner: Family, inputs: Sequence[Mask | None] | None = None, output: Mask | None = None
    ) -> None:
        self.inner = inner
        self.shapes, self.shape = inner.shapes, inner.shape
        self.inputs = tuple(inputs) if inputs else (None,) * len(inner.shapes)
        self.output = output

    def sources(self, index: Index) -> list[Indices]:
        if self.output is not None and not self.output[aligned(index, self.output.shape)]:
            return [none(len(shape)) for shape in self.shapes]
        slots = zip(self.inner.sources(index), self.inputs, self.shapes, strict=True)
        return [
            found if mask is None else found[_pick(np.broadcast_to(mask, shape), found)]
            for found, mask, shape in slots
        ]

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        fed = self.inner.forward(self._allow(marked))
        return fed if self.output is None else np.asarray(fed & self.output)

    def backward(self, marked: Mask) -> list[Mask | None]:
        wanted = marked if self.output is None else np.asarray(marked & self.output)
        return self._allow(self.inner.backward(wanted))

    def _allow(self, marked: Sequence[Mask | None]) -> list[Mask | None]:
        return [
            mask if mask is None or allowed is None else np.asarray(mask & allowed)
            for mask, allowed in zip(marked, self.inputs, strict=True)
        ]


class Composed(Family):
    """`inner`, with slot `i` made by `before[i]` and the output reworked by `after`.

    The slots of the whole are those of the `before` relations, in order.
    """

    def __init__(
        self,
        inner: Family,
        before: Sequence[Family | None] | None = None,
        after: Family | None = None,
    ) -> None:
        self.inner = inner
        self.before = tuple(before) if before else (None,) * len(inner.shapes)
        self.after = after
        self.shape = (after or inner).shape
        self.shapes = tuple(
            shape
            for maker, slot in zip(self.before, inner.shapes, strict=True)
            for shape in (maker.shapes if maker else [slot])
        )

    def sources(self, index: Index) -> list[Indices]:
        if self.after is None:
            middle = self.inner.sources(index)
        else:
            middle = _sources_of_all(self.inner, self.after.sources(index)[0])
        return [
            indices
            for maker, found in zip(self.before, middle, strict=True)
            for indices in (_sources_of_all(maker, found) if maker else [found])
        ]

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        masks = iter(marked)
        fed = self.inner.forward(
            [
                maker.forward(list(islice(masks, len(maker.shapes)))) if maker else next(masks)
                for maker in self.before
            ]
        )
        return self.after.forward([fed]) if self.after else fed

    def backward(self, marked: Mask) -> list[Mask | None]:
        if self.after:
            marked = union(self.after.backward(marked), self.inner.shape)
        return [
            mask
            for maker, used in zip(self.before, self.inner.backward(marked), strict=True)
            for mask in (maker.backward(union([used], maker.shape)) if maker else [used])
        ]


class Reversed(Family):
    """The gradient of `inner`: its output feeds the elements of one slot that fed it."""

    def __init__(self, inner: Family, slot: int = 0) -> None:
        self.inner = inner
        self.slot = slot
        self.shapes, self.shape = (inner.shape,), inner.shapes[slot]

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        if marked[0] is None:
            return np.zeros(self.shape, bool)
        return union([self.inner.backward(marked[0])[self.slot]], self.shape)

    def backward(self, marked: Mask) -> list[Mask | None]:
        slots = range(len(self.inner.shapes))
        return [self.inner.forward([marked if slot == self.slot else None for slot in slots])]


def _pick(mask: Mask, indices: Indices) -> Mask:
    return np.broadcast_to(mask[tuple(indices.T)], len(indices))


def _sources_of_all(family: Family, indices: Indices) -> list[Indices]:
    """Return the elements that feed any of several output elements."""
    if len(indices) == 1:
        return family.sources(tuple(indices[0].tolist()))
    marked = np.zeros(family.shape, bool)
    marked[tuple(indices.T)] = len(indices) > 0
    return family.feeding(marked)
