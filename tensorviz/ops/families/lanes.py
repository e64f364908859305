"""Ops that work along axes: reductions, scans, and those that mix a whole lane."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorviz.ops.call import Index, Indices, Mask
from tensorviz.ops.families.base import Family, Shape, axes_of, grid
from tensorviz.ops.families.labelled import Labelled

__all__ = ["Lanes", "Reduction", "Scan", "Spans"]


class Lanes(Labelled):
    """A whole lane along `axes` feeds the whole of that lane, as in softmax or an FFT."""

    def __init__(self, shape: Shape, axes: Any, result: Shape | None = None) -> None:
        self.axes = axes_of(axes, len(shape))
        labels = [~axis if axis in self.axes else axis for axis in range(len(shape))]
        super().__init__([range(len(shape))], [shape], labels, shape if result is None else result)


class Reduction(Labelled):
    """Each lane along `axes` collapses to one element."""

    def __init__(self, shape: Shape, axes: Any = None, keepdims: bool = False) -> None:
        self.axes = axes_of(axes, len(shape))
        self.keepdims = keepdims
        labels = [
            ~axis if axis in self.axes else axis
            for axis in range(len(shape))
            if keepdims or axis not in self.axes
        ]
        result = tuple([1 if label < 0 else shape[label] for label in labels])
        super().__init__([range(len(shape))], [shape], labels, result)


class Spans(Family):
    """Along `axis`, output `i` is fed by the inputs from `starts[i]` up to `stops[i]`."""

    def __init__(self, shape: Shape, axis: int, starts: ArrayLike, stops: ArrayLike) -> None:
        (self.axis,) = axes_of(axis, len(shape))
        first, last = np.broadcast_arrays(starts, stops)
        self.starts = np.clip(first, 0, shape[axis]).astype(np.int64)
        self.stops = np.clip(last, self.starts, shape[axis]).astype(np.int64)
        self.shapes = (shape,)
        self.shape = (*shape[: self.axis], len(first), *shape[self.axis + 1 :])

    def sources(self, index: Index) -> list[Indices]:
        at = index[self.axis]
        span = np.arange(self.starts[at], self.stops[at])
        return [grid([*index[: self.axis], span, *index[self.axis + 1 :]])]

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        if marked[0] is None:
            return np.zeros(self.shape, bool)
        seen = np.insert(np.cumsum(marked[0], self.axis), 0, 0, self.axis)
        return np.asarray(seen.take(self.stops, self.axis) > seen.take(self.starts, self.axis))

    def backward(self, marked: Mask) -> list[Mask | None]:
        lanes = np.moveaxis(marked, self.axis, 0).astype(np.int64)
        changes = np.zeros((self.shapes[0][self.axis] + 1, *lanes.shape[1:]), np.int64)
        np.add.at(changes, self.starts, lanes)
        np.subtract.at(changes, self.stops, lanes)
        return [np.moveaxis(changes.cumsum(0)[:-1] > 0, 0, self.axis)]


class Scan(Spans):
    """Each element is fed by itself and all before it along `axis` (after it, if `reverse`)."""

    def __init__(self, shape: Shape, axis: int, reverse: bool = False) -> None:
        self.reverse = reverse
        steps = np.arange(shape[axis])
        if reverse:
            super().__init__(shape, axis, steps, shape[axis])
        else:
            super().__init__(shape, axis, 0, steps + 1)
