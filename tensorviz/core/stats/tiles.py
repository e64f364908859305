"""Reducing a window of a tensor to the pixels that will show it, without losing anything special.

NumPy's own vectorised reductions do this at close to memory speed, so no picture waits for numba.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorviz.core.blocks import PIECE, Shape, split, unravel
from tensorviz.core.dtypes import Array, real
from tensorviz.core.errors import BadValueError
from tensorviz.core.kinds import MASKED, NAN, NEGINF, NONZERO, POSINF, ZERO, Kind, flags_of, unmask
from tensorviz.core.sources import DeviceBlock, SparseSource, adapt

__all__ = ["Tile", "tile"]

_Pair = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Tile:
    """A window of `shape` elements, in pixels that each cover `steps` rows and columns.

    `low` and `high` are each pixel's finite extremes, exactly, or 0 if it has none. `flags` has a
    bit for each kind of element that the pixel covers.
    """

    low: Array
    high: Array
    flags: Array
    steps: _Pair
    shape: _Pair

    @functools.cached_property
    def values(self) -> Array:
        """Each pixel's finite element of largest magnitude, so that no spike is averaged away."""
        # This picks `low` or `high` without a branch, and cannot overflow.
        balance = np.maximum(self.high, 0) + np.minimum(self.low, 0)
        return np.where(balance < 0, self.low, self.high)

    @property
    def finite(self) -> Array:
        """The values of the pixels that have one."""
        values: Array = self.values[self.flags & (ZERO | NONZERO) != 0]
        return values


class _Patch(NamedTuple):
    """Some pixels, starting at `corner`. One with no finite value has `low > high`."""

    corner: _Pair
    low: Array
    high: Array
    flags: Array

    def transposed(self) -> "_Patch":
        return _Patch(self.corner[::-1], self.low.T, self.high.T, self.flags.T)


def tile(x: Any, index: Any = (), pixels: _Pair = (512, 512), transpose: bool = False) -> Tile:
    """Reduce `x[index]`, which has at most two axes, to at most `pixels` rows and columns."""
    window = adapt(x).select(index)
    if window.ndim > 2 or min(pixels) < 1:
        raise BadValueError(
            f"Cannot draw a slice of shape {window.shape} in {pixels} pixels. "
            "Index all but two axes, and allow at least one pixel each way."
        )
    rows, columns = (1, 1, *window.shape)[-2:]
    height, width = pixels[::-1] if transpose else pixels
    steps = (max(-(-rows // height), 1), max(-(-columns // width), 1))
    dtype = real(np.empty(0, window.dtype)).dtype
    grid = (-(-rows // steps[0]), -(-columns // steps[1]))
    top, bottom = _limits(dtype)
    low, high, flags = np.full(grid, top), np.full(grid, bottom), np.zeros(grid, np.uint8)
    whole = _Patch((0, 0), low, high, flags)
    if isinstance(window, SparseSource):
        _scatter(whole, window, (rows, columns), steps)
    else:
        for _, _, patches in window.visit(functools.partial(_reduce_block, steps=steps)):
            _paste(whole, patches)
    empty = low > high
    low[empty] = high[empty] = 0
    flags |= ((low != 0) | (high != 0)) * np.uint8(NONZERO)
    if transpose:
        return Tile(low.T.copy(), high.T.copy(), flags.T.copy(), steps[::-1], (columns, rows))
    return Tile(low, high, flags, steps, (rows, columns))


def _limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    info: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return dtype.type(info.max), dtype.type(info.min)


def _paste(whole: _Patch, patches: Iterable[_Patch]) -> None:
    for (row, column), low, high, flags in patches:
        at = np.s_[row : row + low.shape[0], column : column + low.shape[1]]
        np.fmin(whole.low[at], low, out=whole.low[at])
        np.fmax(whole.high[at], high, out=whole.high[at])
        whole.flags[at] |= flags


def _reduce_block(origin: Shape, block: Array | DeviceBlock, steps: _Pair) -> list[_Patch]:
    row, column = (0, 0, *origin)[-2:]
    if isinstance(block, DeviceBlock):
        return [_reduce_on_device(block, (row, column), steps)]
    block = block.reshape((1, 1, *block.shape)[-2:])
    if min(block.shape) > 1 and abs(block.strides[0]) < abs(block.strides[1]):
        return [patch.transposed() for patch in _reduce_block((column, row), block.T, steps[::-1])]
    return [
        _reduce(block[box], (row + box[0].start, column + box[1].start), steps)
        for box in split(block.shape, 4 * PIECE)
    ]


def _reduce(piece: Array, origin: _Pair, steps: _Pair) -> _Patch:
    def pool(operation: np.ufunc, array: Array) -> Array:
        rows = _pool_rows(operation, array, origin[0], steps[0])
        return _pool_rows(operation, rows.T, origin[1], steps[1]).T

    def flag(marked: Array, bit: int) -> Any:
        return pool(np.maximum, marked.view(np.uint8)) * np.uint8(bit) if marked.any() else 0

    data, missing = unmask(piece)
    for_low = for_high = real(data)
    if missing is not None:
        top, bottom = _limits(for_low.dtype)
        for_low, for_high = np.where(missing, top, for_low), np.where(missing, bottom, for_high)
    low, high = pool(np.minimum, for_low), pool(np.maximum, for_high)
    flags = np.zeros(low.shape, np.uint8)
    flags |= flag(for_low == 0, ZERO) | (0 if missing is None else flag(missing, MASKED))
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        flags |= np.isnan(low) * np.uint8(NAN)
        flags |= flag(for_low == np.inf, POSINF) | flag(for_low == -np.inf, NEGINF)
        for_low = _inf_to_nan(for_low)
        for_high = for_low if missing is None else _inf_to_nan(for_high)
        low, high = pool(np.fmin, for_low), pool(np.fmax, for_high)
    return _Patch((origin[0] // steps[0], origin[1] // steps[1]), low, high, flags)


def _reduce_on_device(block: DeviceBlock, origin: _Pair, steps: _Pair) -> _Patch:
    xp, dtype = block.device.xp, real(np.empty(0, block.dtype)).dtype

    def pool(reduce: Any, array: Any) -> Any:
        array = array.reshape((1, 1, *block.shape)[-2:])
        for start, step in zip(origin, steps, strict=True):
            array = xp.concatenate([reduce(group, 1) for group in _groups(array, start, step)]).T
        return array

    for_low = for_high = block.real()
    bits: dict[Kind, int] = {"zero": ZERO}
    if dtype.kind == "f" and block.count("nonfinite"):
        usable, (top, bottom) = xp.isfinite(for_low), map(float, _limits(dtype))
        for_low, for_high = xp.where(usable, for_low, top), xp.where(usable, for_high, bottom)
        bits |= {"nan": NAN, "posinf": POSINF, "neginf": NEGINF}
    marks = (pool(xp.any, block.mask(kind)) for kind in bits)
    flags = sum(
        xp.asarray(mark, dtype=np.dtype("u1")) * bit
        for mark, bit in zip(marks, bits.values(), strict=True)
    )
    low, high, flags = map(
        block.device.to_host, (pool(xp.amin, for_low), pool(xp.amax, for_high), flags)
    )
    corner = (origin[0] // steps[0], origin[1] // steps[1])
    return _Patch(corner, low.astype(dtype), high.astype(dtype), flags)


def _inf_to_nan(values: Array) -> Array:
    """`0 * inf` is NaN, and arithmetic has no branch to mispredict."""
    with np.errstate(all="ignore"):
        result = values * 0
        result += values
    return result


def _pool_rows(operation: np.ufunc, array: Array, start: int, step: int) -> Array:
    """Reduce each group of `step` rows. The first row is row `start` of the whole."""
    if step == 1:
        return array
    length, width = array.shape
    # NumPy is quick only if the axis that is fastest in memory is also long.
    along_rows = min(step, length) > max(width, 32)
    if array.strides[0 if along_rows else 1] != array.itemsize:
        array = np.asarray(array, order="F" if along_rows else "C")
    return np.concatenate([operation.reduce(rows, axis=1) for rows in _groups(array, start, step)])


def _groups(array: Any, start: int, step: int) -> list[Any]:
    """Give 3-D views, whose middle axis runs over the rows that share a pixel."""
    length, width = array.shape
    head = min(-start % step, length)
    tail = length - (length - head) % step
    groups = (array[None, :head], array[head:tail].reshape(-1, step, width), array[None, tail:])
    return [group for group in groups if 0 not in group.shape]


def _scatter(whole: _Patch, window: SparseSource, shape: _Pair, steps: _Pair) -> None:
    """Draw a sparse window from its entries."""
    pixels = unravel(window.positions, shape) // steps
    values, stored = real(window.values), np.zeros(whole.low.shape, np.int64)
    finite = np.isfinite(values)
    np.add.at(stored, tuple(pixels.T), 1)
    np.bitwise_or.at(whole.flags, tuple(pixels.T), flags_of(values))
    np.minimum.at(whole.low, tuple(pixels[finite].T), values[finite])
    np.maximum.at(whole.high, tuple(pixels[finite].T), values[finite])
    heights, widths = (
        np.minimum(step, length - np.arange(0, length, step))
        for length, step in zip(shape, steps, strict=True)
    )
    has_fill = stored < np.outer(heights, widths)
    fill = np.full((), window.fill, window.dtype)
    top, bottom = _limits(values.dtype)
    low, high = np.where(has_fill, real(fill), top), np.where(has_fill, real(fill), bottom)
    _paste(whole, [_Patch((0, 0), low, high, has_fill * flags_of(fill))])
