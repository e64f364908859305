"""Reading and writing elements by index or by mask."""

from typing import Any

import numpy as np

from tensorviz.ops.families import Assignment, Indexing, Scatter
from tensorviz.ops.registry import rule
from tensorviz.ops.rules.numpy.helpers import both, flattened, function_of, functions
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring


@rule("numpy.getitem")
def _getitem(site: Site, x: Any, key: Any) -> Wiring:
    return site.wire(Indexing(site.shape_of(x), site.value(key)), x)


@rule("numpy.setitem", meaning="assign")
def _setitem(site: Site, x: Any, key: Any, value: Any) -> Wiring:
    return site.wire(Assignment(site.shape, site.value(key), site.shape_of(value)), x, value)


@rule("numpy.ndarray.item", meaning="copy")
def _item(site: Site, a: Any, *key: Any) -> Wiring:
    shape = site.shape_of(a)
    at = site.value(key[0] if len(key) == 1 else key or 0)
    if isinstance(at, tuple):
        return site.wire(Indexing(shape, at), a)
    return site.wire(flattened(Indexing((int(np.prod(shape)),), at), shape), a)


@rule(*both("take"))
def _take(
    site: Site, a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise"
) -> Wiring:
    shape, at = site.shape_of(a), site.array(indices).astype(np.int64)
    lanes = (int(np.prod(shape)),) if axis is None else shape
    along = 0 if axis is None else site.value(axis) % len(shape)
    at = np.clip(at, 0, lanes[along] - 1) if mode == "clip" else at % max(lanes[along], 1)
    return site.wire(flattened(Indexing(lanes, (*[slice(None)] * along, at)), shape), a)


@rule(*functions("compress extract"))
def _compress(site: Site, condition: Any, a: Any, axis: Any = None, out: Any = None) -> Wiring:
    return _take(site, a, np.flatnonzero(site.mask(condition)), axis)


@rule("numpy.ndarray.compress")
def _compress_method(
    site: Site, a: Any, condition: Any, axis: Any = None, out: Any = None
) -> Wiring:
    return _compress(site, condition, a, axis)


@rule(*both("choose"))
def _choose(site: Site, a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Wiring:
    at = site.value(a)
    return site.move(lambda positions: np.choose(at, positions, mode=mode), choices)


@rule(*both("put"), meaning="assign")
def _put(site: Site, a: Any, ind: Any, v: Any, mode: Any = "raise") -> Wiring:
    at = site.value(ind)
    return _write(site, lambda target, values: np.put(target, at, values, mode), a, v)


@rule(*functions("putmask place"), meaning="assign")
def _put_by_mask(site: Site, a: Any, mask: Any, values: Any) -> Wiring:
    put, chosen = function_of(site), site.mask(mask)
    return _write(site, lambda target, numbers: put(target, chosen, numbers), a, values)


@rule("numpy.put_along_axis", meaning="assign")
def _put_along_axis(site: Site, arr: Any, indices: Any, values: Any, axis: Any) -> Wiring:
    at, along = site.value((indices, axis))
    return _write(site, lambda target, v: np.put_along_axis(target, at, v, along), arr, values)


@rule("numpy.fill_diagonal", meaning="assign")
def _fill_diagonal(site: Site, a: Any, val: Any, wrap: Any = False) -> Wiring:
    return _write(site, lambda target, v: np.fill_diagonal(target, v, wrap), a, val)


@rule("numpy.bincount", meaning="sum")
def _bincount(site: Site, x: Any, weights: Any = None, minlength: Any = 0) -> Wiring:
    if weights is None:
        return site.nothing()
    return site.wire(Scatter(site.array(x), site.shape), weights)


def _write(site: Site, write: Any, target: Any, values: Any) -> Wiring:
    """Wire a function that writes `values` into `target` and returns nothing."""

    def move(old: Any, new: Any) -> Any:
        written = np.array(old)
        write(written, np.array(new))
        return written

    return site.move(move, target, values)
