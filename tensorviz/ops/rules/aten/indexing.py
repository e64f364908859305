"""Ops that read or write at positions which a tensor gives."""

from math import prod
from typing import Any

import numpy as np

from tensorviz.ops import Site, Wiring, rule
from tensorviz.ops.families import (
    Assignment,
    Composed,
    Elementwise,
    Family,
    Indexing,
    Reshape,
    Reversed,
    Scatter,
)
from tensorviz.ops.rules.aten.helpers import aten
from tensorviz.ops.rules.aten.moves import gather, moved

_MAXIMUM = 2  # among the modes of an embedding bag


def _key(site: Site, indices: Any) -> tuple[Any, ...]:
    arrays = [None if index is None else site.array(index) for index in indices]
    return tuple(
        [slice(None) if a is None else a.astype(bool) if a.dtype == np.uint8 else a for a in arrays]
    )


def _along(site: Site, shape: tuple[int, ...], dim: int, index: Any) -> Indexing:
    return Indexing(
        shape or (1,), (*[slice(None)] * (dim % (len(shape) or 1)), site.array(index).ravel())
    )


def _added(site: Site, x: Any, part: Any, lands: Family, include_self: bool = True) -> Wiring:
    """Wire a part that is combined into `x`, where `lands` puts it."""
    untouched = (
        None if include_self else np.asarray(~lands.forward([np.ones(lands.shapes[0], bool)]))
    )
    return site.elementwise(x, gates=[untouched]) | site.wire(lands, part)


@rule("aten.index", "aten._unsafe_index", meaning="getitem")
def _index(site: Site, x: Any, indices: Any) -> Wiring:
    return site.wire(Indexing(site.shape_of(x), _key(site, indices)), x)


@rule("aten.embedding", meaning="take")
def _embedding(site: Site, table: Any, indices: Any, *_: Any) -> Wiring:
    return _index(site, table, [indices])


@rule("aten.index_select", meaning="take")
def _index_select(site: Site, x: Any, dim: int, index: Any) -> Wiring:
    return (
        site.wire(_along(site, site.shape_of(x), dim, index), x)
        if site.shape
        else site.elementwise(x)
    )


@rule("aten.gather", meaning="take_along_axis")
@rule("aten.take", "aten.masked_select", meaning="take")
def _gather(site: Site, *_: Any, **__: Any) -> Wiring:
    return moved(site, 0)


@rule(*aten("index_put _index_put_impl _unsafe_index_put"), meaning="assign")
def _index_put(
    site: Site, x: Any, indices: Any, part: Any, accumulate: bool = False, *_: Any
) -> Wiring:
    key = _key(site, indices)
    if not accumulate:
        return site.wire(Assignment(site.shape, key, site.shape_of(part)), x, part)
    read = Indexing(site.shape, key)
    return _added(
        site, x, part, Composed(Reversed(read), [Elementwise([site.shape_of(part)], read.shape)])
    )


@rule(*aten("index_copy index_fill"), meaning="assign")
def _index_copy(site: Site, *_: Any) -> Wiring:
    return moved(site, 0, 3)


@rule(*aten("masked_scatter"), meaning="assign")
def _masked_scatter(site: Site, *_: Any) -> Wiring:
    return moved(site, 0, 2)


@rule(*aten("put"), meaning="assign")
def _put(site: Site, x: Any, index: Any, part: Any, accumulate: bool = False) -> Wiring:
    if not accumulate:
        return moved(site, 0, 2)
    targets = site.array(index).reshape(site.shape_of(part)) % max(prod(site.shape), 1)
    return _added(site, x, part, Scatter(targets, site.shape))


@rule(*aten("index_add"), meaning="sum")
@rule(*aten("index_reduce"), meaning="index_reduce")
def _index_add(
    site: Site,
    x: Any,
    dim: int,
    index: Any,
    part: Any,
    *_: Any,
    include_self: bool = True,
    **__: Any,
) -> Wiring:
    read = _along(site, site.shape, dim, index)
    before, after = Reshape(site.shape_of(part), read.shape), Reshape(read.shapes[0], site.shape)
    return _added(site, x, part, Composed(Reversed(read), [before], after), include_self)


@rule(*aten("scatter_add"), meaning="sum")
@rule(*aten("scatter_reduce"), meaning="scatter_reduce")
def _scatter_add(
    site: Site, x: Any, dim: int, index: Any, part: Any, *_: Any, include_self: bool = True
) -> Wiring:
    places = site.array(index).astype(np.int64)
    found = gather(np.arange(prod(site.shape)).reshape(site.shape), dim, places)
    if not (shape := site.shape_of(part)):
        lands = Composed(Scatter(found, site.shape), [Elementwise([()], found.shape)])
        return _added(site, x, part, lands, include_self)
    targets = np.full(shape, -1)  # The part may be larger than the index.
    if found.size:
        targets[tuple(map(slice, found.shape or (1,)))] = found
    return _added(site, x, part, Scatter(targets, site.shape), include_self)


@rule(*aten("scatter"), meaning="assign")
def _scatter(site: Site, *args: Any, reduce: str | None = None) -> Wiring:
    return _scatter_add(site, *args) if reduce else moved(site, 0, 3)


@rule("aten.embedding_dense_backward", meaning="sum")
def _embedding_backward(
    site: Site, gradient: Any, indices: Any, rows: int, padding: int, *_: Any
) -> Wiring:
    looked_up, width = site.array(indices).astype(np.int64)[..., None], site.shape[1]
    targets = np.where(looked_up == padding, -1, looked_up * width + np.arange(width))
    return site.wire(Scatter(targets, site.shape), gradient)


@rule("aten._embedding_bag", "aten._embedding_bag_forward_only", meaning="sum")
def _embedding_bag(
    site: Site,
    table: Any,
    indices: Any,
    offsets: Any,
    scaled: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Any = None,
    last_offset: bool = False,
    padding: int = -1,
) -> Wiring:
    if site.output:
        return site.nothing()
    rows = site.array(indices)
    bags = np.searchsorted(site.array(offsets), np.arange(len(rows)), side="right") - 1
    counted = ((rows != padding) & (bags < site.shape[0]))[:, None]
    width = site.shape[1]
    lands = Scatter(np.where(counted, bags[:, None] * width + np.arange(width), -1), site.shape)
    wiring = site.wire(Composed(lands, [Indexing(site.shape_of(table), (rows,))]), table)
    if weights is None:
        return wiring
    spread = Composed(
        Elementwise([(len(rows), 1)], lands.shapes[0]), [Reshape(rows.shape, (len(rows), 1))]
    )
    return wiring | site.wire(Composed(lands, [spread]), weights)


@rule("aten.max_pool2d_with_indices_backward", "aten.adaptive_max_pool2d_backward", meaning="sum")
@rule("aten.max_pool3d_with_indices_backward", "aten.adaptive_max_pool3d_backward", meaning="sum")
@rule("aten.fractional_max_pool2d_backward", "aten.fractional_max_pool3d_backward", meaning="sum")
def _max_pool_backward(site: Site, gradient: Any, *rest: Any) -> Wiring:
    chosen, sliding = site.array(rest[-1]), 3 if "3d" in site.call.op else 2
    planes = np.arange(prod(site.shape[:-sliding])) * prod(site.shape[-sliding:])
    targets = chosen + planes.reshape(*site.shape[:-sliding], *[1] * sliding)
    return site.wire(Scatter(targets, site.shape), gradient)


@rule("aten.max_unpool2d", "aten.max_unpool3d", meaning="assign")
@rule("aten._pack_padded_sequence", meaning="take")
def _unpool(site: Site, *_: Any) -> Wiring:
    return site.nothing() if site.output else moved(site, 0)


@rule("aten._embedding_bag_backward", meaning="sum")
def _embedding_bag_backward(
    site: Site, gradient: Any, indices: Any, offsets: Any, *rest: Any
) -> Wiring | None:
    mode, weights, padding = rest[5], rest[7], (*rest, -1)[8]
    if mode == _MAXIMUM or weights is not None:
        return None
    rows, shape = site.array(indices), site.shape_of(gradient)
    bags = np.searchsorted(site.array(offsets), np.arange(len(rows)), side="right") - 1
    counted = (rows != padding) & (bags < shape[0])
    lands = Reversed(Indexing(site.shape, (rows[counted],)))
    return site.wire(Composed(lands, [Indexing(shape, (bags[counted],))]), gradient)


@rule("aten.masked_scatter_backward", meaning="take")
def _masked_scatter_backward(site: Site, *_: Any) -> Wiring:
    return moved(site, 0)
