"""Reading boxes of a tensor whose elements lie at regular strides in some bytes."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tensorviz.core.blocks import Box, Shape, axis_order
from tensorviz.core.dtypes import Array
from tensorviz.files.members import FileTensor

__all__ = ["Bytes", "dense_strides", "span", "strided_tensor"]

# Reading across a gap of a page costs about as much as another call does.
_GAP = 4096
_MOST_BUFFERED = 2**23
_MOST_READS = 2**16


class Bytes(Protocol):
    """A file, or a compressed part of one."""

    def fill(self, starts: list[int], rows: Any) -> None:
        """Fill each row of a byte matrix from its own place."""


def dense_strides(shape: Shape, itemsize: int, fortran: bool = False) -> Shape:
    """Give the strides, in bytes, of elements that have no gaps between them."""
    faster = (shape[:axis] if fortran else shape[axis + 1 :] for axis in range(len(shape)))
    return tuple(itemsize * math.prod(sides) for sides in faster)


def span(shape: Shape, strides: Shape, itemsize: int) -> int:
    """Count the bytes from the start of the first element to the end of the last."""
    reach = sum((side - 1) * stride for side, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else reach + itemsize


def strided_tensor(
    data: Bytes, start: int, shape: Shape, dtype: np.dtype[Any], strides: Shape | None = None
) -> FileTensor:
    """Give a tensor that begins at byte `start`. It is in C order unless `strides` are given."""
    strides = strides or dense_strides(shape, dtype.itemsize)
    layout = _Spacing(data, start, dtype, strides, axis_order(strides))
    return FileTensor(shape, dtype, layout.fetch, order=layout.order)


@dataclass(frozen=True)
class _Spacing:
    data: Bytes
    start: int
    dtype: np.dtype[Any]
    strides: Shape
    order: list[int]

    def fetch(self, box: Box) -> Array:
        ranges = [range(part.start or 0, part.stop, part.step or 1) for part in box]
        if not all(ranges):
            return np.empty(tuple(map(len, ranges)), self.dtype)
        axes = [(ranges[axis], self.strides[axis]) for axis in self.order]
        block = self._read(
            self.start + sum(taken.start * stride for taken, stride in axes),
            tuple(len(taken) for taken, _ in axes),
            tuple(taken.step * stride if len(taken) > 1 else 0 for taken, stride in axes),
        )
        return block.transpose([self.order.index(axis) for axis in range(len(box))])

    def _read(self, start: int, shape: Shape, strides: Shape) -> Array:
        """Read once for each index of the outer axes. The inner ones have no gap worth skipping."""
        itemsize = self.dtype.itemsize
        outer, length = len(shape), itemsize
        while outer and strides[outer - 1] <= length + _GAP:
            outer -= 1
            length += (shape[outer] - 1) * strides[outer]
        reads, needed = math.prod(shape[:outer]), math.prod(shape) * itemsize
        if reads > _MOST_READS or reads * length > max(needed, _MOST_BUFFERED):
            return self._read_halves(start, shape, strides)
        steps = (np.arange(side) * step for side, step in zip(shape[:outer], strides, strict=False))
        rows = np.empty((reads, length), np.uint8)
        starts = functools.reduce(np.add.outer, steps, np.array(start))
        self.data.fill(starts.ravel().tolist(), rows)
        within = dense_strides(shape[:outer], length) + strides[outer:]
        block: Array = np.ndarray(shape, self.dtype, rows, strides=within)
        return block if rows.size == needed else block.copy()

    def _read_halves(self, start: int, shape: Shape, strides: Shape) -> Array:
        axis = next(axis for axis, side in enumerate(shape) if side > 1)
        half = shape[axis] // 2
        parts = [
            self._read(
                start + skip * strides[axis], (*shape[:axis], n, *shape[axis + 1 :]), strides
            )
            for skip, n in ((0, half), (half, shape[axis] - half))
        ]
        return np.concatenate(parts, axis, dtype=self.dtype)
