"""Ops that make a tensor out of nothing, or out of a few numbers."""

from typing import Any

import numpy as np

from tensorviz.ops.families import Composed, Elementwise, Everything, Transpose
from tensorviz.ops.registry import rule
from tensorviz.ops.rules.numpy.helpers import both, functions, methods
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring


@rule(*functions("zeros ones zeros_like ones_like eye identity tri indices"))
@rule(*functions("hanning hamming blackman bartlett shape size ndim"))
@rule(*functions("tril_indices triu_indices diag_indices"))
@rule(*functions("tril_indices_from triu_indices_from diag_indices_from"))
@rule(*functions("empty empty_like ndarray"), meaning="empty")
@rule(*functions("load loadtxt genfromtxt fromfile fromstring memmap"), meaning="load")
@rule(*both("nonzero"), *functions("flatnonzero argwhere"), *methods("shape size"), "builtins.len")
def _from_nothing(site: Site, *args: Any, **options: Any) -> Wiring:
    return site.nothing()


@rule("numpy.full", meaning="cast")
def _full(site: Site, shape: Any, fill_value: Any, *rest: Any, **options: Any) -> Wiring:
    return site.elementwise(fill_value)


@rule("numpy.full_like", meaning="cast")
def _full_like(site: Site, a: Any, fill_value: Any, *rest: Any, **options: Any) -> Wiring:
    return site.elementwise(fill_value)


@rule("numpy.arange")
def _arange(site: Site, *args: Any, **options: Any) -> Wiring:
    # The stop only decides the length.
    given = dict(zip(("start", "stop", "step"), args, strict=False)) | options
    used = [given.get(name) for name in ("start", "step") if given.get("stop") is not None]
    return site.elementwise(*(number for number in used if number is not None))


@rule(*functions("fftfreq rfftfreq", "numpy.fft"))
def _frequencies(site: Site, n: Any, d: Any = 1.0, device: Any = None) -> Wiring:
    return site.wire(Everything([site.shape_of(d)], site.shape), d)


@rule(*functions("linspace logspace geomspace"))
def _spaced(
    site: Site,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    *,
    axis: Any = 0,
    base: Any = None,
    **options: Any,
) -> Wiring | None:
    if site.output:
        return site.elementwise(start, stop)
    if site.call.op == "numpy.geomspace" or site.shape_of(base):
        return None if site.call.inputs else site.nothing()
    ends = (start, stop) if base is None else (start, stop, base)
    order = list(range(1, len(site.shape)))
    order.insert(site.value(axis) % len(site.shape), 0)
    shape = tuple(site.shape[order.index(i)] for i in range(len(order)))
    # The last point is set to the stop, whatever the start is.
    computed = np.ones((shape[0], *[1] * (len(shape) - 1)), bool)
    if site.value(endpoint) and shape[0] > 1:
        computed[-1] = False
    points = Elementwise(
        [site.shape_of(e) for e in ends], shape, [computed, None, None][: len(ends)]
    )
    return site.wire(Composed(points, after=Transpose(shape, order)), *ends)
