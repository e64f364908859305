"""Finding the elements of a kind in a block: a small result, however many of them there are."""

from typing import Any, NamedTuple

import numpy as np

from tensorviz.core import kernels
from tensorviz.core.blocks import (
    PIECE,
    Shape,
    axis_order,
    crop,
    flatten,
    in_memory_order,
    pieces,
    ravel,
    reposition,
    runs,
    split,
    unravel,
)
from tensorviz.core.dtypes import Array, plain_dtype
from tensorviz.core.kinds import Kind, bit_test, mask_of
from tensorviz.core.sources import DeviceBlock
from tensorviz.core.stats.profiles import (
    Counts,
    Profile,
    bin_edges,
    bin_width,
    profile_of_box,
    profile_of_mask,
    profile_of_positions,
)

__all__ = ["FEW", "Hits", "find", "hits_in_mask", "hits_on_device", "mask_block"]

FEW = 1024
"""Up to this many hits are listed one by one. More are described by a profile."""
_GLANCE = 2**15


class Hits(NamedTuple):
    """How many elements of a block were found, and their C-order positions in the whole tensor.

    Without a profile `positions` has them all, in any order. With one it has only the first.
    """

    total: int
    positions: Array
    profile: Profile | None = None


def find(
    origin: Shape, block: Array | DeviceBlock, shape: Shape, kind: Kind, keep: int, compiled: bool
) -> Hits:
    """Find a kind in one block of a tensor of `shape`, listing at least the first `keep`."""
    if isinstance(block, DeviceBlock):
        return hits_on_device(origin, block, block.offsets(block.mask(kind)), shape, keep)
    if compiled and type(block) is np.ndarray and (test := bit_test(block.dtype, kind)):
        bits = in_memory_order(block).view(test[0].dtype)
        in_a_line = len(shape) == 1 and block.flags.c_contiguous and block.flags.aligned
        # Listing gets slower with each hit, so many hits in a vector are only counted.
        offsets = _find_few(bits, test, 512 if in_a_line else 256)
        if offsets is not None:
            return Hits(len(offsets), _positions(offsets, origin, block, shape))
        if in_a_line:
            return _count_in_line(origin[0], flatten(bits), shape[0], test, keep)
    return hits_in_mask(origin, mask_block(block, kind), shape, keep)


def hits_on_device(
    origin: Shape, block: DeviceBlock, offsets: Any, shape: Shape, keep: int
) -> Hits:
    """Describe the elements of a block at ascending offsets, which are on its device too."""
    positions, device = reposition(offsets, origin, block.shape, shape), block.device
    if len(positions) <= FEW:
        return Hits(len(positions), device.to_host(positions))
    profile = profile_of_positions(positions, shape, device.xp, device.to_host)
    return Hits(len(positions), device.to_host(positions[:keep]), profile)


def _find_few(bits: Array, test: tuple[Any, ...], rarity: int) -> Array | None:
    """Give the offsets of the hits, or None as soon as more than 1 in `rarity` are hits."""
    offsets = np.empty(FEW + bits.size // rarity, np.int64)
    found = start = 0
    for run in runs(bits):
        # Check the start first, to avoid a long listing that would be abandoned near its end.
        if not start and run.size > 4 * _GLANCE:
            room = offsets[: _GLANCE // rarity * 2 // 3]
            if kernels.find_bits(run[:_GLANCE], *test, room) == room.size:
                return None
        more = kernels.find_bits(run, *test, offsets[found:])
        if found + more == offsets.size:
            return None
        if start:
            offsets[found : found + more] += start
        found, start = found + more, start + run.size
    return offsets[:found].copy()


def _count_in_line(start: int, bits: Array, length: int, test: tuple[Any, ...], keep: int) -> Hits:
    """Describe the hits in a stretch of a vector, which needs no mask because it has one axis."""
    width = bin_width(length)
    edges = bin_edges(start, bits.size, width)
    counts = np.zeros(edges.size - 1, np.int64)
    kernels.count_bits(bits, *test, edges, counts)
    total, (occupied,) = int(counts.sum()), counts.nonzero()
    first, last = np.empty(min(total, keep), np.int64), np.empty(counts[occupied[-1]], np.int64)
    kernels.find_bits(bits, *test, first)
    kernels.find_bits(bits[edges[occupied[-1]] :], *test, last)
    bounds = start + int(first[0]), start + int(edges[occupied[-1]] + last[-1])
    axis = Counts((start // width,), counts)
    return Hits(total, first + start, Profile([axis], [bounds], None, None, None))


def _positions(offsets: Array, origin: Shape, block: Array, shape: Shape) -> Any:
    """Turn offsets into `in_memory_order(block)` into positions in the whole tensor."""
    if block.flags.c_contiguous or not offsets.size:
        return reposition(offsets, origin, block.shape, shape)
    order = axis_order(block.strides)
    indices = np.empty((len(offsets), block.ndim), np.int64)
    indices[:, order] = unravel(offsets, tuple(block.shape[axis] for axis in order))
    for axis, step in enumerate(block.strides):
        if step < 0:
            indices[:, axis] = block.shape[axis] - 1 - indices[:, axis]
    return ravel(indices + origin, shape)


def mask_block(block: Array, kind: Kind) -> Array:
    """Mark a kind in a whole block, converting only a piece at a time."""
    if (
        type(block) is np.ndarray
        and block.dtype == plain_dtype(block.dtype)
        and block.dtype.kind != "c"
    ):
        return mask_of(block, kind)
    mask = np.empty_like(block, bool, subok=False)
    for box in split(block.shape, 2**19, axis_order(block.strides)):
        crop(mask, box)[...] = mask_of(crop(block, box), kind)
    return mask


def hits_in_mask(origin: Shape, mask: Array, shape: Shape, keep: int) -> Hits:
    """Describe the true elements of a block's mask."""
    total = int(np.count_nonzero(mask))
    if total <= FEW + mask.size // 2048:
        offsets = np.flatnonzero(in_memory_order(mask)) if total else np.empty(0, np.int64)
        return Hits(total, _positions(offsets, origin, mask, shape))
    if total == mask.size:
        first = reposition(np.arange(min(keep, total)), origin, mask.shape, shape)
        return Hits(total, first, profile_of_box(origin, mask.shape, shape))
    found: list[Array] = []
    start = count = 0
    # Pieces that are expected to hold enough.
    for piece in pieces(mask, min(max(2 * keep * mask.size // total, 2**12), PIECE)):
        found.append(np.flatnonzero(piece)[: keep - count] + start)
        start, count = start + piece.size, count + found[-1].size
        if count >= keep:
            break
    first = reposition(np.concatenate(found), origin, mask.shape, shape)
    return Hits(total, first, profile_of_mask(origin, mask, shape))
