"""Reductions, scans, softmax, ordering and Fourier transforms."""

from typing import Any

import numpy as np

from tensorviz.ops import Operand, Site, Wiring, rule
from tensorviz.ops.families import Everything, Lanes, Masked, Movement, Reduction, Scan
from tensorviz.ops.rules.aten.helpers import aten, name_of
from tensorviz.ops.rules.aten.moves import gather

_MEANINGS = {"amax": "max", "amin": "min", "var_mean": "var", "std_mean": "std", "aminmax": "max"}
_PLAIN = "sum mean prod max min var std median logsumexp all any argmax argmin count_nonzero"


def _lanes(site: Site, x: Any, dim: Any) -> Reduction:
    """The output's rank tells whether it kept its axes, and no axes at all means every one."""
    shape = site.shape_of(x)
    return Reduction(shape, None if dim == [] else dim, len(site.shape) == len(shape) > 0)


def _reduce(site: Site, x: Any, dim: Any = None, *_: Any, **__: Any) -> Wiring:
    return site.wire(_lanes(site, x, dim), x)


for _name in (*_PLAIN.split(), *_MEANINGS):
    rule(*aten(_name), meaning=_MEANINGS.get(_name, _name))(_reduce)


@rule(*aten("linalg_vector_norm norm"), meaning="norm")
def _norm(site: Site, x: Any, order: Any = 2, dim: Any = None, *_: Any, **__: Any) -> Wiring:
    return _reduce(site, x, dim)


@rule("aten.nansum", "aten.nanmedian")
def _skipping(site: Site, x: Any, dim: Any = None, *_: Any, **__: Any) -> Wiring:
    lanes, present = _lanes(site, x, dim), np.asarray(~site.where(x, "nan"))
    wiring = site.wire(Masked(lanes, [present]), x)
    if name_of(site) == "nansum":
        return wiring
    return wiring | site.wire(Masked(lanes, output=np.asarray(~lanes.forward([present]))), x)


@rule("aten.trace", meaning="sum")
def _trace(site: Site, x: Any) -> Wiring:
    shape = site.shape_of(x)
    return site.wire(Masked(Reduction(shape), [np.eye(shape[0], shape[1], dtype=bool)]), x)


def _scan(site: Site, x: Any, dim: Any, **_: Any) -> Wiring:
    shape = site.shape_of(x)
    return site.wire(Scan(shape, dim), x) if shape else site.elementwise(x)


for _name in ("cumsum", "cumprod"):
    rule(*aten(_name), meaning=_name)(_scan)
rule("aten.cummax", "aten.cummin")(_scan)
rule("aten.logcumsumexp", meaning="logsumexp")(_scan)


@rule("aten._softmax", "aten._safe_softmax", meaning="softmax")
@rule("aten._log_softmax", meaning="log_softmax")
@rule("aten._fft_r2c", "aten._fft_c2c", "aten._fft_c2r", meaning="fft")
def _along(site: Site, x: Any, dim: Any, *_: Any) -> Wiring:
    return site.wire(Lanes(site.shape_of(x), dim, site.shape), x)


@rule("aten._softmax_backward_data", meaning="softmax_backward")
def _softmax_backward(site: Site, gradient: Any, result: Any, dim: Any, *_: Any) -> Wiring:
    return _along(site, gradient, dim) | _along(site, result, dim)


@rule("aten._log_softmax_backward_data", meaning="softmax_backward")
def _log_softmax_backward(site: Site, gradient: Any, result: Any, dim: Any, *_: Any) -> Wiring:
    # A log-probability of -inf is only a probability of 0.
    finite = np.asarray(~site.where(result, "inf"))
    return _along(site, gradient, dim) | site.elementwise(result, gates=[finite])


@rule("aten.sort", "aten.mode", reads=True)
def _sort(site: Site, x: Any, dim: Any = -1, *_: Any, **__: Any) -> Wiring:
    if site.output:
        return (
            _along(site, x, dim)
            if len(site.shape) == len(site.shape_of(x))
            else _reduce(site, x, dim)
        )
    shape = site.shape_of(x)
    if not shape:
        return site.elementwise(x)
    order = site.call.outputs[1].load()
    order = order if order.ndim == len(shape) else np.expand_dims(order, dim)
    chosen = Movement([shape], lambda p: gather(p, dim, order).reshape(site.shape))
    return site.wire(chosen, x)


@rule("aten.topk", "aten.kthvalue", reads=True)
def _ranked(site: Site, x: Any, k: Any, dim: Any = -1, *_: Any) -> Wiring:
    return _sort(site, x, dim)


@rule("aten.nonzero", "aten.bucketize", "aten.searchsorted", "aten.multinomial", "aten.isin")
def _positions(site: Site, *args: Any, **_: Any) -> Wiring:
    given = [x for x in args if isinstance(x, Operand)]
    return site.wire(Everything([site.shape_of(x) for x in given], site.shape), *given)
