"""Factorisations and solvers."""

from typing import Any

import numpy as np

from tensorviz.ops import Operand, Site, Wiring, rule
from tensorviz.ops.families import Masked
from tensorviz.ops.rules.aten.helpers import Slot, labelled


@rule("aten.linalg_inv_ex", "aten.linalg_pinv", meaning="inv")
@rule("aten._linalg_det", meaning="det")
@rule("aten._linalg_slogdet", meaning="slogdet")
@rule("aten.linalg_matrix_exp", "aten._linalg_svd", "aten.linalg_qr")
@rule("aten.linalg_lu_factor_ex", "aten.linalg_eig", "aten._linalg_eigvals", "aten.linalg_lu")
def _whole_matrix(site: Site, a: Any, *_: Any, **__: Any) -> Wiring:
    """Which entries a NaN affects depends on pivots and on zeros, so the rule names them all."""
    stack = len(site.shape_of(a)) - 2
    result = [*range(stack), *"ij"[: len(site.shape) - stack]]
    return labelled(site, result, (a, [*range(stack), "row", "column"]))


def _triangle(site: Site, a: Operand, whole: Wiring, upper: bool) -> Wiring:
    """Narrow the wiring of a matrix to the triangle that is read."""
    (part,) = whole.parts
    lower = np.tri(site.shape_of(a)[-1], dtype=bool)
    return site.wire(Masked(part.relation, [lower.T if upper else lower]), a)


@rule("aten.linalg_cholesky_ex", "aten.cholesky", meaning="cholesky")
@rule("aten.cholesky_inverse")
def _cholesky(site: Site, a: Operand, upper: bool = False, **_: Any) -> Wiring:
    return _triangle(site, a, _whole_matrix(site, a), upper)


@rule("aten._linalg_eigh", meaning="eigh")
def _eigh(site: Site, a: Operand, triangle: str = "L", *_: Any) -> Wiring:
    return _cholesky(site, a, triangle.upper() == "U")


@rule("aten.linalg_solve_triangular", meaning="solve")
def _solve_triangular(
    site: Site, a: Any, b: Any, *, upper: bool, left: bool = True, **_: Any
) -> Wiring:
    matrix, given = _solving(site, a, b, left)
    triangle = _triangle(site, a, labelled(site, _solved(site), matrix), upper)
    return triangle | labelled(site, _solved(site), given)


def _solved(site: Site) -> list[Any]:
    return [*range(2 - len(site.shape), 0), "i", "j"]


def _solving(site: Site, a: Any, b: Any, left: bool) -> tuple[Slot, Slot]:
    lanes = ("row", "j") if left else ("i", "column")
    stacks = [range(2 - len(site.shape_of(x)), 0) for x in (a, b)]
    return (a, [*stacks[0], "row", "column"]), (b, [*stacks[1], *lanes])


@rule("aten._linalg_solve_ex", meaning="solve")
def _solve(site: Site, a: Any, b: Any, left: bool = True, **_: Any) -> Wiring | None:
    stack, shape = site.shape_of(a)[:-2], site.shape_of(b)
    if site.output or len(shape) == len(stack) + 1 == len(site.shape):
        wiring = _whole_matrix(site, a)
        lanes = [*range(len(stack)), "row"]
        return wiring if site.output else wiring | labelled(site, [*lanes[:-1], "i"], (b, lanes))
    return labelled(site, _solved(site), *_solving(site, a, b, left)) if len(shape) > 1 else None


@rule("aten.cholesky_solve", meaning="solve_cholesky")
def _solve_cholesky(site: Site, b: Any, factor: Any, upper: bool = False) -> Wiring:
    return _solve_triangular(site, factor, b, upper=upper)


@rule("aten.linalg_lu_solve", meaning="solve_lu")
def _solve_lu(site: Site, factors: Any, pivots: Any, b: Any, left: bool = True, **_: Any) -> Wiring:
    return labelled(site, _solved(site), *_solving(site, factors, b, left))


@rule("aten.linalg_lstsq", meaning="lstsq")
def _least_squares(site: Site, a: Any, b: Any, *_: Any, **__: Any) -> Wiring | None:
    """After the solution come the residuals, the rank and the singular values."""
    return None if site.output else _solve(site, a, b)
