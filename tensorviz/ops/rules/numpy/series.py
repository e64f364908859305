"""Ops on neighbouring elements: differences, convolution, interpolation and polynomials."""

from math import prod
from typing import Any

import numpy as np

from tensorviz.ops.families import (
    Composed,
    Elementwise,
    Everything,
    Family,
    Indexing,
    Masked,
    Movement,
    Reduction,
    Reshape,
    Scan,
    Shape,
    Spans,
    Windows,
)
from tensorviz.ops.families.base import axes_of
from tensorviz.ops.registry import rule
from tensorviz.ops.rules.numpy.helpers import flattened, functions
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring


@rule("numpy.diff")
def _diff(
    site: Site, a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None
) -> Wiring:
    shape, order = site.shape_of(a), site.value(n)
    (along,) = axes_of(site.value(axis), len(shape))
    pieces = [piece for piece in (prepend, a, append) if piece is not None] if order else [a]
    if len(pieces) == 1:
        return site.wire(_differences(shape, along, order), a)
    edge = (*shape[:along], 1, *shape[along + 1 :])
    joined = Movement(
        [site.shape_of(piece) for piece in pieces],
        lambda *parts: np.concatenate([np.broadcast_to(p, p.shape or edge) for p in parts], along),
    )
    return site.wire(Composed(_differences(joined.shape, along, order), [joined]), *pieces)


@rule("numpy.ediff1d", meaning="diff")
def _ediff1d(site: Site, ary: Any) -> Wiring:
    shape = site.shape_of(ary)
    return site.wire(flattened(_differences((prod(shape),), 0, 1), shape), ary)


def _differences(shape: Shape, axis: int, order: int) -> Spans:
    starts = np.arange(shape[axis] - order)
    return Spans(shape, axis, starts, starts + order + 1)


@rule("numpy.gradient")
def _gradient(site: Site, f: Any, *spacings: Any, axis: Any = None, edge_order: Any = 1) -> Wiring:
    shape = site.shape_of(f)
    axes = range(len(shape)) if axis is None else np.ravel(site.value(axis)).tolist()
    along = axes[site.output] % len(shape)
    size, order = shape[along], site.value(edge_order)
    # The points under the stencil of each output: three, of which an end may repeat one.
    points = np.arange(size)[:, None] + np.array([-1, 0, 1])
    points[0], points[-1] = [0, 1, order], [size - 1 - order, size - 2, size - 1]
    spacing = spacings[site.output if len(spacings) > 1 else 0] if spacings else 1.0
    if not site.shape_of(spacing):
        wiring, even = site.elementwise(spacing), True
    else:
        steps = np.diff(site.array(spacing))
        even = bool((steps == steps[0]).all())
        stencil = _gathered((size,), 0, points)
        lined_up = Reshape((size,), (size, *[1] * (len(shape) - 1 - along)))
        spread = Composed(
            stencil, after=Composed(lined_up, after=Elementwise([lined_up.shape], shape))
        )
        wiring = site.wire(spread, spacing)
    if even:
        points[1:-1, 1] = points[1:-1, 0]  # a central difference skips its own point
    return site.wire(_gathered(shape, along, points), f) | wiring


def _gathered(shape: Shape, axis: int, points: Any) -> Family:
    """Return the relation in which output `i` along `axis` is fed by the inputs `points[i]`."""
    picked = Indexing(shape, (*[slice(None)] * axis, points))
    return Composed(Reduction(picked.shape, axis + np.ndim(points) - 1), [picked])


@rule(*functions("convolve correlate"), meaning="convolve")
def _convolve(site: Site, a: Any, v: Any, mode: Any = None) -> Wiring:
    (n,), (k,), (length,) = site.shape_of(a), site.shape_of(v), site.shape
    flipped = site.call.op == "numpy.convolve"
    # Every mode is the middle of "full". An odd element left over is cut from the end, except that
    # correlate works backwards when the second array is the longer.
    cut = (n + k - 1 - length + (not flipped and k > n)) // 2
    windows = Windows((n,), site.shape, (k,), padding=k - 1 - cut, weight=(k,), flipped=flipped)
    return site.wire(windows, a, v)


@rule(*functions("trapezoid trapz"))
def _trapezoid(site: Site, y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Wiring | None:
    shape = site.shape_of(y)
    lanes = Reduction(shape, site.value(axis))
    if shape[lanes.axes[0]] < 2:
        return site.nothing()
    steps = dx if x is None else x
    if site.shape_of(steps) == shape:
        return site.wire(lanes, y) | site.wire(lanes, steps)
    if len(site.shape_of(steps)) > (x is not None):
        return None
    return site.wire(lanes, y) | site.wire(Everything([site.shape_of(steps)], site.shape), steps)


@rule("numpy.unwrap")
def _unwrap(
    site: Site, p: Any, discont: Any = None, axis: Any = -1, *, period: Any = None
) -> Wiring:
    return site.wire(Scan(site.shape_of(p), site.value(axis)), p)


@rule("numpy.interp", reads=True)
def _interp(
    site: Site, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None
) -> Wiring | None:
    at, knots = site.array(x), site.array(xp)
    if len(knots) < 2 or not (np.diff(knots) > 0).all():
        return None
    below = np.clip(np.searchsorted(knots, at, "right") - 1, 0, len(knots) - 1)
    between = np.asarray((at > knots[below]) & (at < knots[-1]))
    neighbours = _gathered(knots.shape, 0, np.stack([below, below + between], axis=-1))
    wiring, read = site.elementwise(x), ~np.isnan(at)
    for fill, outside in ((left, at < knots[0]), (right, at > knots[-1])):
        if fill is not None:
            wiring |= site.elementwise(fill, gates=[np.asarray(outside)])
            read = read & ~outside
    values = site.wire(Masked(neighbours, output=np.asarray(read)), fp)
    return values | site.wire(Masked(neighbours, output=between), xp) | wiring


@rule("numpy.polyval")
def _polyval(site: Site, p: Any, x: Any) -> Wiring | None:
    if len(site.shape_of(p)) != 1:
        return None
    return site.elementwise(x) | site.wire(Everything([site.shape_of(p)], site.shape), p)


@rule("numpy.vander")
def _vander(site: Site, x: Any, N: Any = None, increasing: Any = False) -> Wiring:
    powers = np.arange(site.shape[1])[:: 1 if site.value(increasing) else -1]
    column = Reshape(site.shape[:1], (site.shape[0], 1))
    return site.wire(Composed(Elementwise([column.shape], site.shape, [powers > 0]), [column]), x)
