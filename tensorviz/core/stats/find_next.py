"""Stepping through the elements of a kind in C order, however many there are."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorviz.core.blocks import PIECE, Shape, in_memory_order, pieces, unravel
from tensorviz.core.dtypes import Array
from tensorviz.core.errors import BadIndexError
from tensorviz.core.indexing import format_index, full_index
from tensorviz.core.kinds import Kind, check_kind, mask_of
from tensorviz.core.sources import DeviceBlock, Source, SparseSource, adapt

__all__ = ["nth", "rank", "step"]


def nth(x: Any, kind: Kind, k: int) -> Shape | None:
    """Give the index of the element of a kind that has rank `k`, or None if there is none."""
    source, kind = adapt(x), check_kind(kind)
    if k < 0:
        return None
    # Halving the first axis that is left reads about as much as one scan does.
    lows, highs = [0] * source.ndim, list(source.shape)
    part = source
    while part.size > PIECE:
        axis = next(axis for axis, length in enumerate(part.shape) if length > 1)
        middle = (lows[axis] + highs[axis]) // 2
        before = _count(part.select((*[slice(None)] * axis, slice(middle - lows[axis]))), kind)
        if k < before:
            highs[axis] = middle
        else:
            lows[axis], k = middle, k - before
        part = source.select(tuple(map(slice, lows, highs)))
    found = np.flatnonzero(mask_of(part.read(), kind))[k : k + 1]
    return (
        tuple((unravel(found, part.shape)[0] + np.array(lows, int)).tolist())
        if found.size
        else None
    )


def rank(x: Any, kind: Kind, index: Sequence[int]) -> int:
    """Count the elements of a kind that come before an element."""
    source, kind = adapt(x), check_kind(kind)
    element = _element(index, source.shape)
    parts = ((*element[:axis], slice(position)) for axis, position in enumerate(element))
    return sum(_count(source.select(part), kind) for part in parts)


def step(
    x: Any, kind: Kind, index: Sequence[int] | None, backward: bool = False
) -> tuple[int, Shape] | None:
    """Give the rank and the index of the next or previous element of a kind, wrapping round."""
    source, kind = adapt(x), check_kind(kind)
    k = 0 if index is None else rank(source, kind, index)
    if backward:
        k = (k or _count(source, kind)) - 1
    elif index is not None:
        k += int(mask_of(source.read(tuple(index)), kind))
    found = nth(source, kind, k)
    if found is None and k > 0:
        k, found = 0, nth(source, kind, 0)
    return None if found is None else (k, found)


def _element(index: Sequence[int], shape: Shape) -> Shape:
    entries = full_index(tuple(index), shape)
    element = tuple(entry for entry in entries if isinstance(entry, int))
    if len(element) != len(shape):
        raise BadIndexError(
            f"Cannot step from {format_index(entries)}: give one integer for each axis."
        )
    return element


def _count(source: Source, kind: Kind) -> int:
    if isinstance(source, SparseSource):
        return source.implied(kind) + _count_in_block((), source.values, kind)
    return sum(source.map(functools.partial(_count_in_block, kind=kind)))


def _count_in_block(origin: Shape, block: Array | DeviceBlock, kind: Kind) -> int:
    if isinstance(block, DeviceBlock):
        return block.count(kind)
    masks = (mask_of(piece, kind) for piece in pieces(in_memory_order(block)))
    return int(sum(map(np.count_nonzero, masks)))
