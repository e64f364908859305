"""Cutting tensors into boxes, and blocks into the contiguous runs that kernels read."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorviz.core import kernels
from tensorviz.core.dtypes import Array, every_value, plain_dtype, real

__all__ = [
    "PIECE",
    "Box",
    "Shape",
    "axis_order",
    "crop",
    "flatten",
    "in_memory_order",
    "pieces",
    "ravel",
    "real_run",
    "reposition",
    "runs",
    "split",
    "unravel",
]

type Shape = tuple[int, ...]
type Box = tuple[slice, ...]

PIECE = 2**18
"""How many elements are converted at a time: few enough that temporaries stay in the cache."""
_TILE = 128


def split(
    shape: Shape, most: int, order: Sequence[int] | None = None, grain: Shape | None = None
) -> Iterator[Box]:
    """Cover `shape` with boxes of up to `most` elements, made of whole chunks of shape `grain`.

    `order` lists the axes from the slowest in memory to the fastest. Without it or `grain`, the
    boxes are consecutive stretches of C order.
    """
    if 0 in shape:
        return
    sides = [min(pair) for pair in zip(grain, shape, strict=True)] if grain else [1] * len(shape)
    for axis in reversed(order or range(len(shape))):
        sides[axis] = min(shape[axis], sides[axis] * max(1, most // math.prod(sides)))
    for corner in itertools.product(*map(range, [0] * len(shape), shape, sides)):
        spans = zip(corner, sides, shape, strict=True)
        yield tuple([slice(start, min(start + side, length)) for start, side, length in spans])


def crop(array: Array, box: Box) -> Array:
    """Give a view of a box, which is an array even at rank 0."""
    index: Any = (*box, ...)
    view: Array = array[index]
    return view


def pieces(array: Array, most: int = PIECE) -> Iterator[Array]:
    """Yield views that cover an array in C order."""
    if array.size > most:
        yield from (array[box] for box in split(array.shape, most))
    elif array.size:
        yield array


def axis_order(strides: Sequence[int]) -> list[int]:
    """List the axes from the slowest in memory to the fastest."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def in_memory_order(array: Array) -> Array:
    """Flip and transpose an array so that its C order walks forward through memory."""
    if array.flags.c_contiguous:
        return array
    forward = array[tuple(slice(None, None, -1 if step < 0 else 1) for step in array.strides)]
    return forward.transpose(axis_order(array.strides))


def flatten(array: Array) -> Array:
    """Give the elements in C order as a kernel wants them, copying only if need be.

    The result is read-only, so that one compiled signature serves every input.
    """
    if array.size > _TILE**2 and not array.flags.c_contiguous and _is_transposed(array):
        array = _copy_in_tiles(array)
    flat = array.ravel() if array.flags.aligned else array.flatten()
    flat.setflags(write=False)
    return flat


def _is_transposed(array: Array) -> bool:
    """Tell whether a long last axis is the slowest in memory, and so misses the cache each time."""
    return (
        array.ndim > 1
        and array.shape[-1] > _TILE
        and axis_order(array.strides)[0] == array.ndim - 1
    )


def _copy_in_tiles(array: Array) -> Array:
    compact, out = array.copy("K"), np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[-1], _TILE):
        out[..., start : start + _TILE] = compact[..., start : start + _TILE]
    return out


def runs(array: Array, whole: bool = True) -> Iterator[Array]:
    """Yield flat arrays that cover `array` in C order; just one if `whole` and that is no copy."""
    if whole and array.size and array.flags.c_contiguous and array.flags.aligned:
        yield flatten(array)
    else:
        yield from map(flatten, pieces(array))


def real_run(run: Array) -> Array:
    """Do what `real` does to a flat array, but decode narrow floats with a kernel."""
    if run.itemsize > 2 or plain_dtype(run.dtype).kind != "f":
        return flatten(real(run))
    decoded = np.empty(run.size, np.float32)
    kernels.look_up(run.view(f"u{run.itemsize}"), every_value(run.dtype), decoded)
    return flatten(decoded)


def unravel(flat: Array, shape: Shape) -> Array:
    """Turn positions in C order into a `(k, ndim)` array of indices, at any rank."""
    indices = np.empty((len(flat), len(shape)), np.int64)
    for axis in range(len(shape) - 1, 0, -1):
        outer = flat // max(shape[axis], 1)
        indices[:, axis] = flat - outer * shape[axis]
        flat = outer
    indices[:, :1] = flat[:, None]
    return indices


def reposition(offsets: Any, origin: Shape, sides: Shape, shape: Shape) -> Any:
    """Turn positions in a box into positions in the whole, both in C order.

    `offsets` is an integer, or an array of any framework.
    """
    if sides[1:] == shape[1:]:
        return offsets + sum(origin[:1]) * math.prod(shape[1:])
    positions, step = 0, 1
    for start, side, length in zip(origin[::-1], sides[::-1], shape[::-1], strict=True):
        positions = positions + (offsets % side + start) * step
        offsets, step = offsets // side, step * length
    return positions


def ravel(indices: Array, shape: Shape) -> Array:
    """Turn indices, along the last axis, into positions in C order."""
    steps = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)
    positions: Array = indices @ steps
    return positions
