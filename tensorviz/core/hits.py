"""Finding the elements of a kind in a block: a small result, however many of them there are."""

import math
from typing import Any, NamedTuple

import numpy as np

from tensorviz.core import kernels
from tensorviz.core.blocks import (
    PIECE,
    Shape,
    axis_order,
    crop,
    in_memory_order,
    pieces,
    ravel,
    runs,
    split,
    unravel,
)
from tensorviz.core.dtypes import Array, plain_dtype
from tensorviz.core.kinds import Kind, bit_test, mask_of
from tensorviz.core.profiles import Profile, profile_of_mask, profile_of_positions
from tensorviz.core.resident import Resident

__all__ = ["FEW", "Hits", "find", "hits_in_mask", "mask_block"]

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
    origin: Shape, block: Array | Resident, shape: Shape, kind: Kind, keep: int, compiled: bool
) -> Hits:
    """Find a kind in one block of a tensor of `shape`, listing at least the first `keep`."""
    if isinstance(block, Resident):
        return _find_on_device(origin, block, shape, kind, keep)
    if compiled and type(block) is np.ndarray and (test := bit_test(block.dtype, kind)):
        offsets = _find_few(in_memory_order(block).view(test[0].dtype), test)
        if offsets is not None:
            return Hits(len(offsets), _positions(offsets, origin, block, shape))
    return hits_in_mask(origin, mask_block(block, kind), shape, keep)


def _find_on_device(origin: Shape, block: Resident, shape: Shape, kind: Kind, keep: int) -> Hits:
    offsets, device = block.offsets(block.mask(kind)), block.device
    positions, step = offsets * 0, 1
    for start, side, length in zip(origin[::-1], block.shape[::-1], shape[::-1], strict=True):
        positions = positions + (offsets % side + start) * step
        offsets, step = offsets // side, step * length
    if len(positions) <= FEW:
        return Hits(len(positions), device.to_host(positions))
    profile = profile_of_positions(positions, shape, device.xp, device.to_host)
    return Hits(len(positions), device.to_host(positions[:keep]), profile)


def _find_few(bits: Array, test: tuple[Any, ...]) -> Array | None:
    """Give the offsets of the hits, or None as soon as there prove to be many."""
    offsets = np.empty(FEW + bits.size // 256, np.int64)
    found = start = 0
    for run in runs(bits):
        # A glance at the start saves most of a listing that would be given up near its end.
        if not start and run.size > 4 * _GLANCE:
            room = offsets[: _GLANCE // 384]
            if kernels.find_bits(run[:_GLANCE], *test, room) == room.size:
                return None
        more = kernels.find_bits(run, *test, offsets[found:])
        if found + more == offsets.size:
            return None
        if start:
            offsets[found : found + more] += start
        found, start = found + more, start + run.size
    return offsets[:found].copy()


def _positions(offsets: Array, origin: Shape, block: Array, shape: Shape) -> Array:
    """Turn offsets into `in_memory_order(block)` into positions in the whole tensor."""
    if not offsets.size:
        return offsets
    if block.flags.c_contiguous and block.shape[1:] == shape[1:]:
        return offsets + sum(origin[:1]) * math.prod(shape[1:])
    order = list(range(block.ndim)) if block.flags.c_contiguous else axis_order(block.strides)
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
    found: list[Array] = []
    start = count = 0
    # Pieces that are expected to hold enough.
    for piece in pieces(mask, min(max(2 * keep * mask.size // total, 2**12), PIECE)):
        found.append(np.flatnonzero(piece)[: keep - count] + start)
        start, count = start + piece.size, count + found[-1].size
        if count >= keep:
            break
    first = ravel(unravel(np.concatenate(found), mask.shape) + origin, shape)
    return Hits(total, first, profile_of_mask(origin, mask, shape))
