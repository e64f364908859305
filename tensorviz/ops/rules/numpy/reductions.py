"""Reductions and scans, their NaN-skipping forms, and softmax."""

from math import prod
from typing import Any

import numpy as np

from tensorviz.ops.call import Mask
from tensorviz.ops.families import (
    Composed,
    Elementwise,
    Everything,
    Family,
    Lanes,
    Masked,
    Reduction,
    Reshape,
    Scan,
    Shape,
    Spans,
)
from tensorviz.ops.registry import rule
from tensorviz.ops.rules.numpy.helpers import both, flattened, functions, name_of
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring

__all__ = ["collapse", "fold", "reduce_along", "skips_nan", "wire_chosen"]


def collapse(site: Site, shape: Shape, axis: Any) -> Reduction:
    """Return the reduction along `axis`. The output's rank tells whether it kept its axes."""
    return Reduction(shape, site.value(axis), keepdims=len(site.shape) == len(shape) > 0)


def reduce_along(
    site: Site, a: Any, axis: Any, initial: Any = None, where: Any = True, skips: bool = False
) -> Wiring:
    """Wire a reduction, which may leave out NaNs and the elements where `where` is false."""
    wiring = wire_chosen(site, collapse(site, site.shape_of(a), axis), a, where, skips)
    return wiring if initial is None else wiring | site.elementwise(initial)


def wire_chosen(site: Site, relation: Family, a: Any, where: Any, skips: bool) -> Wiring:
    """Wire the elements of `a` that `where` chooses, without the NaNs if the op skips them."""
    chosen: Mask | None = None if where is True else site.mask(where)
    if not skips:
        return site.wire(relation if chosen is None else Masked(relation, [chosen]), a)
    present = np.asarray(~site.where(a, "nan") & (True if chosen is None else chosen))
    wiring = site.wire(Masked(relation, [present]), a)
    if name_of(site) in _NEUTRAL:
        return wiring
    # With nothing but NaNs to work on, the result is NaN, and they are to blame.
    starved = np.asarray(~relation.forward([present]))
    return wiring | site.wire(Masked(relation, [chosen], starved), a) if starved.any() else wiring


# These put a neutral element in the place of each NaN.
_NEUTRAL = frozenset({"nansum", "nanprod", "nancumsum", "nancumprod"})


def skips_nan(site: Site) -> bool:
    """Tell whether the op leaves NaNs out."""
    return name_of(site).startswith("nan") or site.call.op.startswith(("numpy.fmax", "numpy.fmin"))


@rule(*both("sum prod"))
@rule(*functions("nansum nanprod"))
def fold(
    site: Site,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Wiring:
    """Wire a reduction that takes the arguments of `np.sum`."""
    return reduce_along(site, a, axis, initial, where, skips_nan(site))


@rule(*both("max"), "numpy.amax", meaning="max")
@rule(*both("min"), "numpy.amin", meaning="min")
@rule(*functions("nanmax nanmin"))
def _extreme(site: Site, a: Any, axis: Any = None, *rest: Any, **options: Any) -> Wiring:
    return fold(site, a, axis, None, *rest, **options)


@rule(*both("mean std var"))
@rule(*functions("nanmean nanstd nanvar"))
def _moment(
    site: Site, a: Any, axis: Any = None, *rest: Any, where: Any = True, mean: Any = None, **_: Any
) -> Wiring:
    wiring = reduce_along(site, a, axis, where=where, skips=skips_nan(site))
    if mean is None:
        return wiring
    kept = Reduction(site.shape_of(a), site.value(axis), keepdims=True).shape
    spread = Composed(Reshape(kept, site.shape), [Elementwise([site.shape_of(mean)], kept)])
    return wiring | site.wire(spread, mean)


@rule(*both("all any argmax argmin"), *functions("ptp median count_nonzero"))
@rule(*functions("nanmedian nanargmax nanargmin"))
def _plain(site: Site, a: Any, axis: Any = None, *rest: Any, where: Any = True, **_: Any) -> Wiring:
    return reduce_along(site, a, axis, where=where, skips=skips_nan(site))


@rule(*functions("quantile percentile"))
@rule(*functions("nanquantile nanpercentile"))
def _quantile(
    site: Site, a: Any, q: Any, axis: Any = None, *rest: Any, weights: Any = None, **_: Any
) -> Wiring | None:
    if weights is not None:
        return None
    shape, lead = site.shape_of(a), len(site.shape_of(q))
    lanes: Family = Reduction(shape, site.value(axis), len(site.shape) - lead == len(shape) > 0)
    if lead:
        lanes = Composed(lanes, after=Elementwise([lanes.shape], site.shape))
    return wire_chosen(site, lanes, a, True, skips_nan(site))


@rule("numpy.average")
def _average(
    site: Site, a: Any, axis: Any = None, weights: Any = None, returned: Any = False, **_: Any
) -> Wiring:
    shape = site.shape_of(a)
    lanes = collapse(site, shape, axis)
    wiring = site.nothing() if site.output else site.wire(lanes, a)
    if weights is None:
        return wiring
    if site.shape_of(weights) == shape:
        return wiring | site.wire(lanes, weights)
    return wiring | site.wire(Everything([site.shape_of(weights)], site.shape), weights)


@rule(*both("cumsum cumprod"))
@rule(*functions("nancumsum nancumprod"))
def _scan(site: Site, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Wiring:
    shape = site.shape_of(a)
    if axis is None or not shape:
        scan = flattened(Scan((prod(shape),), 0), shape)
    else:
        scan = Scan(shape, site.value(axis))
    return wire_chosen(site, scan, a, True, skips_nan(site))


@rule("numpy.cumulative_sum", meaning="cumsum")
@rule("numpy.cumulative_prod", meaning="cumprod")
def _cumulative(
    site: Site, x: Any, *, axis: Any = None, include_initial: Any = False, **_: Any
) -> Wiring:
    if not site.value(include_initial):
        return _scan(site, x, axis)
    shape, along = site.shape_of(x), site.value(axis) or 0
    return site.wire(Spans(shape, along, 0, np.arange(shape[along] + 1)), x)


@rule(*functions("softmax log_softmax", "scipy.special"))
def _softmax(site: Site, x: Any, axis: Any = None) -> Wiring:
    return site.wire(Lanes(site.shape_of(x), site.value(axis)), x)


@rule("scipy.special.logsumexp")
def _logsumexp(
    site: Site, a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, **_: Any
) -> Wiring:
    if b is None:
        return reduce_along(site, a, axis)
    shapes = [site.shape_of(a), site.shape_of(b)]
    shape = np.broadcast_shapes(*shapes)
    # A weight of zero drops its term, NaN and all.
    terms = Elementwise(shapes, shape, [site.mask(b), None])
    return site.wire(Composed(collapse(site, shape, axis), [terms]), a, b)
