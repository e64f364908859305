"""Profiles: how many hits lie at each position of each axis, in each slab and on each diagonal.

They are what marks and patterns are read from, and their size does not grow with the tensor's.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorviz.core import kernels
from tensorviz.core.blocks import Shape, crop
from tensorviz.core.dtypes import Array
from tensorviz.core.jit import worth_calling

__all__ = [
    "Counts",
    "Profile",
    "bin_edges",
    "bin_width",
    "diagonal_lengths",
    "full_profile",
    "profile_of_box",
    "profile_of_mask",
    "profile_of_positions",
]

_MOST_BINS = 2**16
_COARSE_BINS = 2**12


class Counts(NamedTuple):
    """A part of an array of counts, and where in that array it starts."""

    start: Shape
    values: Array

    def add_to(self, whole: Array) -> None:
        """Add this part to the whole array."""
        spans = zip(self.start, self.values.shape, strict=True)
        part = crop(whole, tuple(slice(start, start + side) for start, side in spans))
        np.add(part, self.values, out=part, casting="unsafe")


class Profile(NamedTuple):
    """Counts of some hits.

    Attributes
    ----------
    axes
        Along each axis, in bins of `bin_width` positions.
    bounds
        The first and the last position on each axis.
    slabs
        For each index of as many leading axes as fit; None if that is fewer than two.
    tails
        The same for trailing axes.
    diagonals
        For each `column - row + rows - 1` of the last two axes; None unless they form a matrix.
    """

    axes: list[Counts]
    bounds: list[tuple[int, int]]
    slabs: Counts | None
    tails: Counts | None
    diagonals: Counts | None


def bin_width(length: int) -> int:
    """Give the number of positions in each bin of an axis."""
    return 1 if length <= _MOST_BINS else -(-length // _COARSE_BINS)


def bin_edges(start: int, side: int, width: int) -> Array:
    """Give the offsets at which bins begin and end, within `side` positions from `start`."""
    edges: Array = np.arange(-(start % width), side + width, width)
    edges[0], edges[-1] = 0, side
    return edges


def _slab_depth(shape: Shape) -> int:
    depths = range(2, len(shape))
    return max((depth for depth in depths if math.prod(shape[:depth]) <= _MOST_BINS), default=0)


def _tail_start(shape: Shape) -> int:
    depth = _slab_depth(shape[::-1])
    return len(shape) - depth if depth else 0


def _has_diagonals(shape: Shape) -> bool:
    short, long = sorted((0, 0, *shape)[-2:])
    return short >= 3 and long <= min(8 * short, _MOST_BINS)


def diagonal_lengths(rows: int, columns: int) -> Array:
    """Give the length of each diagonal of a matrix, from the bottom left to the top right."""
    rising = np.arange(1, rows + columns)
    lengths: Array = np.minimum(np.minimum(rising, rising[::-1]), min(rows, columns))
    return lengths


def full_profile(shape: Shape) -> Profile:
    """Give the profile of every element of a tensor that is not empty."""
    return profile_of_box((0,) * len(shape), shape, shape)


def profile_of_box(origin: Shape, sides: Shape, shape: Shape) -> Profile:
    """Give the profile of every element of one block."""
    size, depth, tail = math.prod(sides), _slab_depth(shape), _tail_start(shape)
    axes, bounds = [], []
    for start, side, length in zip(origin, sides, shape, strict=True):
        width = bin_width(length)
        widths = np.diff(bin_edges(start, side, width))
        axes.append(Counts((start // width,), widths * (size // side)))
        bounds.append((start, start + side - 1))

    def filled(part: slice) -> Counts:
        return Counts(origin[part], np.full(sides[part], size // math.prod(sides[part])))

    slabs = filled(np.s_[:depth]) if depth else None
    tails = filled(np.s_[tail:]) if tail else None
    diagonals = None
    if _has_diagonals(shape):
        lengths = diagonal_lengths(*sides[-2:]) * math.prod(sides[:-2])
        diagonals = Counts(_first_diagonal(origin, sides, shape), lengths)
    return Profile(axes, bounds, slabs, tails, diagonals)


def _first_diagonal(origin: Shape, sides: Shape, shape: Shape) -> Shape:
    return (origin[-1] - (origin[-2] + sides[-2]) + shape[-2],)


def profile_of_positions(
    positions: Any, shape: Shape, xp: Any = np, to_host: Callable[[Any], Array] = np.asarray
) -> Profile:
    """Give the profile of at least one hit, from their positions in C order, wherever those are."""

    def counted(bins: Any) -> Counts:
        first = int(bins.min())
        return Counts((first,), to_host(xp.bincount(bins - first)))

    def counted_in(sides: Shape, bins: Any) -> Counts:
        every = np.zeros(sides, np.int64)
        counted(bins).add_to(every.reshape(-1))
        return Counts((0,) * len(sides), every)

    axes, bounds = [], []
    slabs = tails = diagonals = later = None
    if start := _tail_start(shape):
        tails = counted_in(shape[start:], positions % math.prod(shape[start:]))
    for axis in reversed(range(len(shape))):
        outer = positions // shape[axis]
        column, positions = positions - outer * shape[axis], outer
        axes.append(counted(column // bin_width(shape[axis])))
        bounds.append((int(column.min()), int(column.max())))
        if axis == len(shape) - 2 and _has_diagonals(shape):
            diagonals = counted(later - column + shape[-2] - 1)
        if axis and axis == _slab_depth(shape):
            slabs = counted_in(shape[:axis], outer)
        later = column
    return Profile(axes[::-1], bounds[::-1], slabs, tails, diagonals)


def profile_of_mask(origin: Shape, mask: Array, shape: Shape) -> Profile:
    """Give the profile of the true elements of one block, of which there is at least one."""
    counts = _with_long_inner_axis(mask).view(np.uint8)
    slabs = diagonals = None
    leading = _tail_start(shape)
    stacked = _sum(counts, range(leading), 1)
    tails = Counts(origin[leading:], stacked) if leading else None
    if _has_diagonals(shape):
        start = _first_diagonal(origin, mask.shape, shape)
        plane = _sum(stacked, range(stacked.ndim - 2), math.prod(mask.shape[:leading]))
        diagonals = Counts(start, _diagonal_sums(plane, math.prod(mask.shape[:-2])))
    axes, bounds = [], []
    most = 1
    for axis in reversed(range(mask.ndim)):
        along = _sum(counts, range(axis), most)
        line, first_and_last = _binned(
            along, most * math.prod(mask.shape[:axis]), origin[axis], shape[axis]
        )
        axes.append(line)
        bounds.append(first_and_last)
        if axis:
            counts, most = _sum(counts, range(axis, axis + 1), most), most * mask.shape[axis]
            if axis == _slab_depth(shape):
                slabs = Counts(origin[:axis], counts)
    return Profile(axes[::-1], bounds[::-1], slabs, tails, diagonals)


def _with_long_inner_axis(mask: Array) -> Array:
    """NumPy's sums crawl when the axis that is fastest in memory is short."""
    inner = min(
        (step, side) for step, side in zip(mask.strides, mask.shape, strict=True) if side > 1
    )
    longest = int(np.argmax(mask.shape))
    if inner[1] >= min(16, mask.shape[longest]):
        return mask
    return np.moveaxis(np.moveaxis(mask, longest, -1).copy(), -1, longest)


def _sum(counts: Array, axes: range, most: int) -> Array:
    """Sum counts of up to `most` each in the narrowest dtype, which is the quickest."""
    terms = math.prod(counts.shape[axis] for axis in axes)
    if terms == 1:
        return counts.squeeze(tuple(axes))
    dtype = np.min_scalar_type(most * terms)
    if (
        dtype != counts.dtype
        and counts.itemsize == 1
        and terms < 2**32
        and worth_calling(counts.size)
    ):
        if counts.flags.c_contiguous:
            before, after = counts.shape[: axes.start], counts.shape[axes.stop :]
            sums = np.zeros((math.prod(before), math.prod(after)), np.uint32)
            kernels.sum_middle(counts.reshape(len(sums), terms, -1), sums)
            return sums.reshape(before + after)
        if counts.flags.f_contiguous:
            return _sum(counts.T, range(counts.ndim - axes.stop, counts.ndim - axes.start), most).T
    total: Array = counts.sum(tuple(axes), dtype)
    return total


def _binned(line: Array, most: int, start: int, length: int) -> tuple[Counts, tuple[int, int]]:
    """Bin the counts at the positions from `start` on, and find the first and last that is hit."""
    width = bin_width(length)
    before = start % width
    after = -(before + line.size) % width
    bins = (np.pad(line, (before, after)) if before or after else line).reshape(-1, width)
    sums = _sum(bins, range(1, 2), most)
    first, last = np.flatnonzero(sums)[[0, -1]].tolist()
    bounds = (
        start - before + first * width + int(np.flatnonzero(bins[first])[0]),
        start - before + last * width + int(np.flatnonzero(bins[last])[-1]),
    )
    return Counts((start // width,), sums), bounds


def _diagonal_sums(plane: Array, most: int) -> Array:
    """Shear a matrix so that each diagonal becomes a column, and sum those."""
    rows, columns = plane.shape
    width = rows + columns - 1
    if plane.itemsize == 1 and plane.flags.forc and worth_calling(plane.size):
        sums = np.zeros(width, np.uint32)
        kernels.sum_diagonals(plane if plane.flags.c_contiguous else plane.T, sums)
        return sums if plane.flags.c_contiguous else sums[::-1]
    if rows > columns:
        return _diagonal_sums(plane.T, most)[::-1]
    sheared = np.zeros(rows * (width + 1), plane.dtype)
    sheared.reshape(rows, width + 1)[:, :columns] = plane[::-1]
    return _sum(sheared[: rows * width].reshape(rows, width), range(1), most)
