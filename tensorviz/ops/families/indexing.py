"""`x[key]` and `x[key] = value`, at a cost that depends on the key and not on the size of `x`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorviz.ops.call import Index, Mask
from tensorviz.ops.families.base import Shape, unbroadcast
from tensorviz.ops.families.elementwise import aligned
from tensorviz.ops.families.movement import Movement

__all__ = ["Assignment", "Indexing"]


class Indexing(Movement):
    """`x[key]`, for any key that NumPy takes: basic, fancy or boolean.

    Attributes
    ----------
    layout
        For each output axis, the input axis that it slices, if it slices one.
    basic
        Whether the key holds no arrays.
    """

    def __init__(self, shape: Shape, key: Any) -> None:
        self.shapes = (shape,)
        self.key = key
        self._move = lambda x: x[key]
        # Per input axis: an int, a range, or an array of the shape that the index arrays share.
        self._picks: list[Any] = []
        # Per output axis outside that shared block: its input axis, or None for a new axis.
        layout: list[int | None] = []
        shared: list[Shape] = []
        places: list[tuple[int, int]] = []
        parts = [_normalise(part) for part in (key if isinstance(key, tuple) else (key,))]
        if not any(part is Ellipsis for part in parts):
            parts.append(Ellipsis)
        for number, part in enumerate(parts):
            axis = len(self._picks)
            if part is None:
                layout.append(None)
            elif part is Ellipsis:
                skipped = range(axis, axis + len(shape) - sum(map(_width, parts)))
                layout += skipped
                self._picks += [range(shape[i]) for i in skipped]
            elif isinstance(part, slice):
                layout.append(axis)
                self._picks.append(range(shape[axis])[part])
            else:
                places.append((number, len(layout)))
                if isinstance(part, int):
                    self._picks.append(part % shape[axis])
                elif part.dtype == bool:
                    self._picks += part.nonzero() if part.ndim else ()
                    shared.append((int(np.count_nonzero(part)),))
                else:
                    self._picks.append(np.where(part < 0, part + shape[axis], part))
                    shared.append(part.shape)
        sizes = [1 if axis is None else len(self._picks[axis]) for axis in layout]
        self._block: Shape = np.broadcast_shapes(*shared) if shared else ()
        # The shared block stays in place if the index arrays are adjacent, and else goes first.
        adjacent = bool(shared) and places[-1][0] - places[0][0] == len(places) - 1
        self._start = places[0][1] if adjacent else 0
        self.layout = [*layout[: self._start], *[None] * len(self._block), *layout[self._start :]]
        self.shape = (*sizes[: self._start], *self._block, *sizes[self._start :])
        self.basic = not shared

    def locate(self, index: Index) -> tuple[int, Index]:
        within = index[self._start : self._start + len(self._block)]
        found = []
        for axis, pick in enumerate(self._picks):
            if isinstance(pick, range):
                found.append(pick[index[self.layout.index(axis)]])
            else:
                found.append(pick if type(pick) is int else int(pick[aligned(within, pick.shape)]))
        return 0, tuple(found)

    def last_copy(self, index: Index) -> Index | None:
        """Return the last output element that copies an input element, if any does."""
        found = [0] * len(self.shape)
        matches: Any = True
        for axis, (at, pick) in enumerate(zip(index, self._picks, strict=True)):
            if not isinstance(pick, range):
                matches = matches & (pick == int(at))
            elif int(at) in pick:
                found[self.layout.index(axis)] = pick.index(int(at))
            else:
                return None
        if self.basic:
            return tuple(found) if matches else None
        hits = np.argwhere(np.broadcast_to(matches, self._block))
        if not len(hits):
            return None
        found[self._start : self._start + len(self._block)] = hits[-1].tolist()
        return tuple(found)

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        return np.zeros(self.shape, bool) if marked[0] is None else np.array(marked[0][self.key])

    def backward(self, marked: Mask) -> list[Mask | None]:
        if not self.basic:
            return super().backward(marked)
        mask = np.zeros(self.shapes[0], bool)
        mask[self.key] = marked
        return [mask]


class Assignment(Movement):
    """`x[key] = value`. The slots are the old `x` and the value; the last write to a place wins."""

    def __init__(self, shape: Shape, key: Any, value_shape: Shape) -> None:
        self.shapes = (shape, value_shape)
        self.shape = shape
        self.key = key
        self.region = Indexing(shape, key)
        # NumPy lets a value have more axes than the region, if they are leading ones of length 1.
        self._extra = max(len(value_shape) - len(self.region.shape), 0)
        self._move = self._assign

    def locate(self, index: Index) -> tuple[int, Index]:
        written = self.region.last_copy(index)
        if written is None:
            return 0, index
        return 1, aligned((0,) * self._extra + written, self.shapes[1])

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        old, value = marked
        return self._assign(
            np.zeros(self.shape, bool) if old is None else old,
            np.zeros(self.shapes[1], bool) if value is None else value,
        )

    def backward(self, marked: Mask) -> list[Mask | None]:
        if not self.region.basic:
            return super().backward(marked)
        kept = np.array(marked)
        kept[self.key] = False
        written = unbroadcast(np.asarray(marked[self.key]), self.shapes[1][self._extra :])
        return [kept, written.reshape(self.shapes[1])]

    def _assign(self, old: Any, value: Any) -> Mask:
        new = np.array(old)
        new[self.key] = value.reshape(value.shape[self._extra :])
        return new


def _normalise(part: Any) -> Any:
    """Return one part of a key as None, Ellipsis, a slice, an int, or an array."""
    if type(part) in (int, slice) or part is None or part is Ellipsis:
        return part
    array = np.asarray(part)
    if array.dtype == bool:
        return array
    return array.astype(np.int64, copy=False) if array.ndim else int(part)


def _width(part: Any) -> int:
    """Return how many input axes a part of a key uses up."""
    if isinstance(part, np.ndarray) and part.dtype == bool:
        return part.ndim
    return int(part is not None and part is not Ellipsis)
