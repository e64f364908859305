"""Sorting and searching, where the values decide what goes where."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.ops.families import Everything, Lanes
from tensorviz.ops.registry import rule
from tensorviz.ops.rules.numpy.helpers import both, flattened, functions
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring


@rule(*both("sort"), reads=True)
def _sort(site: Site, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Wiring:
    along = site.value(axis)
    return _reorder(site, a, np.argsort(site.array(a), along, kind="stable"), along)


@rule(*both("partition"), meaning="sort", reads=True)
def _partition(site: Site, a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> Wiring:
    along = site.value(axis)
    # The order within each part is arbitrary, so match the result to the input by rank.
    ranks = np.argsort(site.call.outputs[0].load(), along, kind="stable").argsort(along)
    order = np.argsort(site.array(a), along, kind="stable")
    return _reorder(site, a, np.take_along_axis(order, ranks, along), along)


def _reorder(site: Site, a: Any, order: NDArray[Any], axis: int | None) -> Wiring:
    return site.move(lambda positions: np.take_along_axis(np.array(positions), order, axis), a)


@rule(*both("argsort"))
def _argsort(site: Site, a: Any, axis: Any = -1, *rest: Any, **options: Any) -> Wiring:
    shape = site.shape_of(a)
    if axis is None:
        return site.wire(flattened(Lanes((prod(shape),), 0), shape), a)
    return site.wire(Lanes(shape, site.value(axis)), a)


@rule(*both("argpartition"))
def _argpartition(site: Site, a: Any, kth: Any, axis: Any = -1, *rest: Any, **_: Any) -> Wiring:
    return _argsort(site, a, axis)


@rule("numpy.unique", reads=True)
def _unique(site: Site, ar: Any, *flags: Any, axis: Any = None, **options: Any) -> Wiring | None:
    if site.output:
        return site.wire(Everything([site.shape_of(ar)], site.shape), ar)
    if len(flags) > 3 or options.get("sorted") is False:
        return None
    along, equal_nan = site.value(axis), options.get("equal_nan", True)
    first = np.unique(site.array(ar), return_index=True, axis=along, equal_nan=equal_nan)[1]
    return site.move(lambda positions: np.take(positions, first, along), ar)


@rule(*both("searchsorted"))
def _searchsorted(site: Site, a: Any, v: Any, *rest: Any, **options: Any) -> Wiring:
    return site.elementwise(v) | site.wire(Everything([site.shape_of(a)], site.shape), a)


@rule(*functions("digitize isin"))
def _look_up(site: Site, x: Any, bins: Any, *rest: Any, **options: Any) -> Wiring:
    return _searchsorted(site, bins, x)
