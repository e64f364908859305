"""Primitives whose indices are tensors: dynamic slices, gather and scatter."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.ops import Site, Wiring
from tensorviz.ops.families import Assignment, Indexing, Scatter, Shape
from tensorviz.ops.rules.decorators import primitive

__all__ = ["fitted_box"]

Axes = Sequence[int]

_PROMISES = "indices_are_sorted unique_indices"
_UPDATING = f"{_PROMISES} update_jaxpr update_consts"


def fitted_box(shape: Shape, starts: Sequence[Any], sizes: Axes) -> tuple[slice, ...]:
    """XLA moves a slice that sticks out until it fits."""
    firsts = [
        min(max(int(start), 0), length - size)
        for start, length, size in zip(starts, shape, sizes, strict=True)
    ]
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))


@primitive("dynamic_slice:slice")
def _dynamic_slice(site: Site, x: Any, *starts: Any, slice_sizes: Axes) -> Wiring:
    shape = site.shape_of(x)
    return site.wire(Indexing(shape, fitted_box(shape, site.value(starts), slice_sizes)), x)


@primitive("dynamic_update_slice:assign")
def _dynamic_update(site: Site, x: Any, update: Any, *starts: Any) -> Wiring:
    sizes = site.shape_of(update)
    key = fitted_box(site.shape, site.value(starts), sizes)
    return site.wire(Assignment(site.shape, key, sizes), x, update)


def _addresses(
    shape: Shape, sliced: Shape, indices: NDArray[Any], numbers: Sequence[Axes], clip: bool
) -> NDArray[np.int64]:
    """Give the flat position in the operand of each element of the slices, or -1 if outside.

    `numbers` are the dimension numbers, which gather and scatter list in the same order.
    """
    window, collapsed, indexed, batching, index_batching = numbers
    grid = np.ogrid[tuple(map(slice, sliced))] if sliced else ()
    batch = [at for axis, at in enumerate(grid) if axis not in window]
    spanned = [axis for axis in range(len(shape)) if axis not in (*collapsed, *batching)]
    sizes = {axis: sliced[at] for axis, at in zip(spanned, window, strict=True)}
    within = {axis: grid[at] for axis, at in zip(spanned, window, strict=True)}
    within |= {axis: batch[at] for axis, at in zip(batching, index_batching, strict=True)}
    flat, inside = np.zeros(sliced, np.int64), np.True_
    for axis, length in enumerate(shape):
        flat = flat * length + within.get(axis, 0)
        if axis in indexed:
            start = indices[(*batch, indexed.index(axis))].astype(np.int64)
            fitted = np.clip(start, 0, length - sizes.get(axis, 1))
            flat, inside = flat + fitted, inside & (clip | (start == fitted))
    return np.where(inside, flat, -1)


@primitive("gather:getitem", knows=f"{_PROMISES} slice_sizes fill_value")
def _gather(
    site: Site, x: Any, indices: Any, *, dimension_numbers: Any, mode: Any, **_: Any
) -> Any:
    clip = mode.name != "FILL_OR_DROP"
    at = _addresses(site.shape_of(x), site.shape, site.array(indices), dimension_numbers, clip)
    return site.move(lambda x: np.append(x, 0)[at], x)


def _targets(site: Site, indices: Any, updates: Any, numbers: Any, mode: Any) -> NDArray[np.int64]:
    clip = mode.name == "CLIP"
    return _addresses(site.shape, site.shape_of(updates), site.array(indices), numbers, clip)


@primitive(
    "scatter-add:sum scatter-sub:sum scatter-mul:prod scatter-max:max scatter-min:min",
    knows=_UPDATING,
)
def _accumulate(
    site: Site, x: Any, indices: Any, updates: Any, *, dimension_numbers: Any, mode: Any, **_: Any
) -> Wiring:
    targets = _targets(site, indices, updates, dimension_numbers, mode)
    return site.wire(Scatter(targets, site.shape), updates) | site.elementwise(x)


@primitive("scatter:assign", knows=_UPDATING)
def _scatter(
    site: Site,
    x: Any,
    indices: Any,
    updates: Any,
    *,
    dimension_numbers: Any,
    mode: Any,
    **rest: Any,
) -> Wiring:
    targets = _targets(site, indices, updates, dimension_numbers, mode)
    if rest.get("update_jaxpr") is not None and rest["update_jaxpr"].eqns:
        return site.elementwise(x)  # `x.at[i].apply(f)`, whose updates are placeholders
    written = np.bincount(targets[targets >= 0], minlength=prod(site.shape)).reshape(site.shape)
    if written.max(initial=0) > 1:  # XLA does not promise which of several writes wins.
        kept = site.elementwise(x, gates=[written == 0])
        return site.wire(Scatter(targets, site.shape), updates) | kept

    def assign(x: Any, updates: Any) -> Any:
        flat = np.append(x, 0)
        flat[targets] = updates
        return flat[:-1].reshape(site.shape)

    return site.move(assign, x, updates)
