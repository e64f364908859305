"""Ops that only move elements: each output element is a copy of at most one input element."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod
from typing import Any, Literal

import numpy as np

from tensorviz.ops.call import Index, Indices, Mask
from tensorviz.ops.families.base import Family, Shape, none, one

__all__ = ["Movement", "Reshape", "Transpose"]


class Movement(Family):
    """Data movement, found by running the op itself on arrays of positions.

    `move` gets one integer array per slot. Their elements are numbered from 1, in C order and
    across the slots, so that the zeros that an op fills in stand for no element.
    """

    def __init__(self, shapes: Sequence[Shape], move: Callable[..., Any]) -> None:
        self.shapes = tuple(shapes)
        self._move = move
        self.shape = self.positions.shape

    @cached_property
    def positions(self) -> Indices:
        """For each output element, the number of the input element that it copies, or 0."""
        numbered = self._split(np.arange(self._starts[-1]))
        return np.asarray(self._move(*numbered)).astype(np.int64, copy=False)

    def locate(self, index: Index) -> tuple[int, Index] | None:
        """Return the slot and the index that an output element was copied from, if any."""
        number = int(self.positions[index])
        for slot, (start, stop) in enumerate(pairwise(self._starts)):
            if start <= number < stop:
                return slot, _unravel(number - start, self.shapes[slot])
        return None

    def sources(self, index: Index) -> list[Indices]:
        slot, found = self.locate(index) or (None, ())
        return [one(found) if i == slot else none(len(s)) for i, s in enumerate(self.shapes)]

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        flat = np.zeros(self._starts[-1], bool)
        for part, mask in zip(self._split(flat), marked, strict=True):
            if mask is not None:
                part[...] = mask
        return np.asarray(flat[self.positions])

    def backward(self, marked: Mask) -> list[Mask | None]:
        flat = np.zeros(self._starts[-1], bool)
        flat[self.positions[marked]] = True
        return [*self._split(flat)]

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate(map(prod, self.shapes), initial=1))

    def _split(self, flat: Any) -> list[Any]:
        bounds = zip(pairwise(self._starts), self.shapes, strict=True)
        return [flat[start:stop].reshape(shape) for (start, stop), shape in bounds]


class Reshape(Movement):
    """The same elements in the same order, under another shape."""

    def __init__(self, shape: Shape, result: Shape, order: Literal["C", "F"] = "C") -> None:
        self.shapes = (shape,)
        self.shape = result
        self.order = order
        self._move = lambda x: x.reshape(result, order=order)

    def locate(self, index: Index) -> tuple[int, Index]:
        step = 1 if self.order == "C" else -1
        flat = 0
        for at, size in zip(index[::step], self.shape[::step], strict=True):
            flat = flat * size + at
        return 0, _unravel(flat, self.shapes[0][::step])[::step]

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        return np.zeros(self.shape, bool) if marked[0] is None else self._move(marked[0]).copy()

    def backward(self, marked: Mask) -> list[Mask | None]:
        return [marked.reshape(self.shapes[0], order=self.order).copy()]


class Transpose(Movement):
    """Output axis `i` is input axis `axes[i]`."""

    def __init__(self, shape: Shape, axes: Sequence[int]) -> None:
        self.shapes = (shape,)
        self.axes = tuple([int(axis) % len(shape) for axis in axes])
        self.shape = tuple([shape[axis] for axis in self.axes])
        self._inverse = [self.axes.index(axis) for axis in range(len(shape))]
        self._move = lambda x: x.transpose(axes)

    def locate(self, index: Index) -> tuple[int, Index]:
        return 0, tuple([index[axis] for axis in self._inverse])

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        return np.zeros(self.shape, bool) if marked[0] is None else self._move(marked[0]).copy()

    def backward(self, marked: Mask) -> list[Mask | None]:
        return [marked.transpose(self._inverse).copy()]


def _unravel(flat: int, shape: Shape) -> Index:
    index = []
    for size in reversed(shape):
        flat, at = divmod(flat, size)
        index.append(at)
    return tuple(index[::-1])
