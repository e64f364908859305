"""Matrix products, distances and linear algebra."""

from typing import Any

import numpy as np

from tensorviz.ops.aten_rules.spelling import Slot, aten, labelled, name_of
from tensorviz.ops.call import Operand
from tensorviz.ops.families import Composed, Contraction, Indexing, Masked, Reduction
from tensorviz.ops.registry import rule
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring

__all__: list[str] = []

_SPECS = {"addbmm": "bik,bkj->ij", "addr": "i,j->ij"}


@rule(*aten("mm bmm mv dot vdot _int_mm"), meaning="matmul")
def _product(site: Site, a: Any, b: Any, *_: Any) -> Wiring:
    shapes, spec = [site.shape_of(a), site.shape_of(b)], _SPECS.get(name_of(site))
    return site.wire(Contraction(spec, shapes) if spec else Contraction.matmul(*shapes), a, b)


@rule(*aten("addmm baddbmm addmv addbmm addr _addmm_activation"), meaning="matmul")
def _affine(site: Site, bias: Any, a: Any, b: Any, *, beta: Any = 1, **_: Any) -> Wiring:
    product = _product(site, a, b)
    return product if beta == 0 else product | site.elementwise(bias)


@rule("aten._cdist_forward", "aten._euclidean_dist", meaning="norm")
def _distances(site: Site, a: Any, b: Any, *_: Any) -> Wiring:
    def axes(x: Any) -> range:
        return range(2 - len(site.shape_of(x)), 0)

    result = [*range(2 - len(site.shape), 0), "i", "j"]
    return labelled(site, result, (a, [*axes(a), "i", "k"]), (b, [*axes(b), "j", "k"]))


@rule("aten._cdist_backward", meaning="cdist_backward")
def _distances_backward(site: Site, gradient: Any, a: Any, b: Any, p: Any, made: Any) -> Wiring:
    stack = range(len(site.shape) - 2)
    pairs = ((gradient, [*stack, "i", "j"]), (made, [*stack, "i", "j"]))
    own = [*stack, "i", "k"]
    return labelled(site, own, *pairs, (a, own), (b, [*stack, "j", "k"]))


@rule("aten._pdist_forward", meaning="norm")
def _pair_distances(site: Site, x: Any, *_: Any) -> Wiring:
    shape = site.shape_of(x)
    pairs = Indexing(shape, (np.transpose(np.triu_indices(shape[0], 1)),))
    return site.wire(Composed(Reduction(pairs.shape, (1, 2)), [pairs]), x)


@rule("aten.linalg_cross", meaning="cross")
def _cross(site: Site, a: Any, b: Any, dim: int = -1) -> Wiring:
    axes = list(range(len(site.shape)))
    lanes = ["lane" if axis == dim % len(axes) else axis for axis in axes]
    return labelled(site, axes, (a, lanes), (b, lanes))


@rule("aten.linalg_inv_ex", "aten.linalg_pinv", meaning="inv")
@rule("aten._linalg_det", meaning="det")
@rule("aten._linalg_slogdet", meaning="slogdet")
@rule("aten.linalg_matrix_exp", "aten._linalg_svd", "aten.linalg_qr")
@rule("aten.linalg_lu_factor_ex", "aten.linalg_eig")
def _whole_matrix(site: Site, a: Any, *_: Any, **__: Any) -> Wiring:
    """Which entries a NaN spoils depends on pivots and on zeros, so it is said to spoil all."""
    stack = len(site.shape_of(a)) - 2
    result = [*range(stack), *"ij"[: len(site.shape) - stack]]
    return labelled(site, result, (a, [*range(stack), "row", "column"]))


@rule("aten.linalg_cholesky_ex", "aten.cholesky", meaning="cholesky")
def _cholesky(site: Site, a: Operand, upper: bool = False, **_: Any) -> Wiring:
    (part,) = _whole_matrix(site, a).parts
    lower = np.tri(site.shape_of(a)[-1], dtype=bool)
    return site.wire(Masked(part.relation, [lower.T if upper else lower]), a)


@rule("aten.linalg_solve_triangular", meaning="solve")
def _solve_triangular(
    site: Site, a: Any, b: Any, *, upper: bool, left: bool = True, **_: Any
) -> Wiring:
    matrix, given = _solving(site, a, b, left)
    (part,) = labelled(site, _solved(site), matrix).parts
    lower = np.tri(site.shape_of(a)[-1], dtype=bool)
    triangle = site.wire(Masked(part.relation, [lower.T if upper else lower]), a)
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
