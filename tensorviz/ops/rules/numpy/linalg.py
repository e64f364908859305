"""`np.linalg`, `np.fft` and covariance."""

from typing import Any

import numpy as np

from tensorviz.ops.families import (
    Composed,
    Everything,
    Family,
    Labelled,
    Lanes,
    Masked,
    Movement,
    Reduction,
    Shape,
    Spans,
)
from tensorviz.ops.registry import rule
from tensorviz.ops.rules.numpy.helpers import functions, name_of
from tensorviz.ops.rules.numpy.reductions import reduce_along
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring


def _linalg(names: str) -> list[str]:
    return functions(names, "numpy.linalg")


@rule("numpy.linalg.norm")
def _norm(site: Site, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Wiring:
    return reduce_along(site, x, axis)


@rule("numpy.linalg.vector_norm", meaning="norm")
def _vector_norm(site: Site, x: Any, *, axis: Any = None, **options: Any) -> Wiring:
    return reduce_along(site, x, axis)


@rule("numpy.linalg.matrix_norm", meaning="norm")
def _matrix_norm(site: Site, x: Any, **options: Any) -> Wiring:
    return reduce_along(site, x, (-2, -1))


def _per_matrix(shape: Shape, result: Shape) -> Family:
    """Return the relation in which each matrix of a stack feeds all of its own result."""
    batch = len(shape) - 2
    own = [axis if axis < batch else ~axis for axis in range(len(result))]
    return Labelled([range(len(shape))], [shape], own, result)


@rule(*_linalg("inv pinv det slogdet eig eigvals svd svdvals qr cond matrix_rank"))
def _factorise(site: Site, a: Any, *rest: Any, hermitian: Any = False, **options: Any) -> Wiring:
    if hermitian:
        return _symmetric(site, a)
    return site.wire(_per_matrix(site.shape_of(a), site.shape), a)


@rule(*_linalg("eigh eigvalsh"))
def _symmetric(site: Site, a: Any, UPLO: Any = "L") -> Wiring:
    shape = site.shape_of(a)
    lower = np.tri(shape[-1], dtype=bool)
    read = lower if UPLO.upper() == "L" else lower.T
    return site.wire(Masked(_per_matrix(shape, site.shape), [read]), a)


@rule("numpy.linalg.cholesky")
def _cholesky(site: Site, a: Any, *, upper: Any = False) -> Wiring:
    shape = site.shape_of(a)
    steps = np.arange(shape[-1])
    lower = steps[:, None] >= steps
    read = lower.T if upper else lower
    row, column = (-1, -2) if upper else (-2, -1)
    # L[i, j] is made of the leading block that ends at j, and of row i up to column j.
    up_to_column = Spans(shape, column, 0, steps + 1)
    corners = Composed(Spans(shape, row, 0, steps + 1), [up_to_column])
    block = Movement(
        [shape], lambda p: np.broadcast_to(np.expand_dims(p.diagonal(0, -2, -1), row), shape)
    )
    own_row = site.wire(Masked(up_to_column, [read], read), a)
    return own_row | site.wire(Masked(Composed(corners, after=block), [read], read), a)


@rule("numpy.linalg.matrix_power")
def _matrix_power(site: Site, a: Any, n: Any) -> Wiring:
    power = site.value(n)
    if power in (0, 1):
        return site.elementwise(a) if power else site.nothing()
    if power == 2:
        return site.wire(Lanes(site.shape, -1), a) | site.wire(Lanes(site.shape, -2), a)
    return _factorise(site, a)


@rule("numpy.linalg.solve")
def _solve(site: Site, a: Any, b: Any) -> Wiring:
    left, right = site.shape_of(a), site.shape_of(b)
    column = ["column"] if len(right) > 1 else []
    batch = len(site.shape) - 1 - len(column)
    labels = [
        [*range(2 - len(left), 0), "equation", "unknown"],
        [*range(1 + len(column) - len(right), 0), "equation", *column],
    ]
    result = [*range(-batch, 0), "solved", *column]
    return site.wire(Labelled(labels, [left, right], result, site.shape), a, b)


@rule("numpy.linalg.lstsq")
def _lstsq(site: Site, a: Any, b: Any, rcond: Any = None) -> Wiring:
    wiring = site.wire(Everything([site.shape_of(a)], site.shape), a)
    return wiring | _per_column(site, b) if site.output < 2 else wiring


@rule("numpy.polyfit", meaning="lstsq")
def _polyfit(site: Site, x: Any, y: Any, deg: Any) -> Wiring:
    return site.wire(Everything([site.shape_of(x)], site.shape), x) | _per_column(site, y)


def _per_column(site: Site, b: Any) -> Wiring:
    shape = site.shape_of(b)
    if len(shape) == 1 or 0 in site.shape:
        return site.wire(Everything([shape], site.shape), b)
    return site.wire(Labelled(["ij"], [shape], "kj"[-len(site.shape) :], site.shape), b)


@rule(*functions("cov corrcoef"))
def _covariance(
    site: Site, m: Any, y: Any = None, rowvar: Any = True, **options: Any
) -> Wiring | None:
    if options.get("fweights") is not None or options.get("aweights") is not None:
        return None
    arrays = [m] if y is None else [m, y]

    def as_rows(*positions: Any) -> Any:
        return np.vstack([p if rowvar or p.ndim < 2 else p.T for p in positions])

    rows = Movement([site.shape_of(array) for array in arrays], as_rows)
    if not site.shape:
        return site.wire(Composed(Reduction(rows.shape), [rows]), *arrays)
    if site.shape != (rows.shape[0],) * 2:
        return None
    first, second = (
        site.wire(Composed(Labelled([own], [rows.shape], "ij", site.shape), [rows]), *arrays)
        for own in ("ik", "jk")
    )
    return first | second


def _fft(names: str) -> list[str]:
    return functions(names, "numpy.fft") + functions(names, "scipy.fft")


@rule(*_fft("fft ifft rfft irfft hfft ihfft"), meaning="fft")
def _transform(site: Site, a: Any, n: Any = None, axis: Any = -1, *rest: Any, **_: Any) -> Wiring:
    return _transform_axes(site, a, None if n is None else [n], [axis])


@rule(*_fft("fft2 ifft2 rfft2 irfft2"), meaning="fft")
def _transform_plane(
    site: Site, a: Any, s: Any = None, axes: Any = (-2, -1), *rest: Any, **_: Any
) -> Wiring:
    return _transform_axes(site, a, s, axes)


@rule(*_fft("fftn ifftn rfftn irfftn"), meaning="fft")
def _transform_axes(
    site: Site, a: Any, s: Any = None, axes: Any = None, *rest: Any, **_: Any
) -> Wiring:
    shape, (sizes, axes) = site.shape_of(a), site.value((s, axes))
    if axes is None:
        axes = range(-len(shape if sizes is None else sizes), 0)
    lanes = Lanes(shape, tuple(axes), site.shape)
    if sizes is None:
        return site.wire(lanes, a)
    # A shorter transform never reads the end of its input.
    sizes = [
        shape[axis] if size in (-1, None) else size for axis, size in zip(axes, sizes, strict=True)
    ]
    if name_of(site).startswith(("irfft", "hfft")):
        sizes[-1] = sizes[-1] // 2 + 1
    read = np.ones(shape, bool)
    for axis, size in zip(axes, sizes, strict=True):
        np.moveaxis(read, axis, 0)[size:] = False
    return site.wire(Masked(lanes, [read]), a)
