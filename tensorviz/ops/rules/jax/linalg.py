"""Factorisations and solvers. A factorisation mixes a whole matrix, but never two of a stack."""

from typing import Any

import numpy as np

from tensorviz.ops import Site, Wiring
from tensorviz.ops.families import Composed, Contraction, Labelled, Masked, Scan, Shape
from tensorviz.ops.rules.decorators import primitive


def _per_matrix(site: Site, *operands: Any, rank: int = 2) -> Labelled:
    shapes = [site.shape_of(x) for x in operands]
    stack = len(shapes[0]) - rank

    def labels(shape: Shape, slot: int) -> list[Any]:
        return [axis if axis < stack else (slot, axis) for axis in range(len(shape))]

    inputs = [labels(shape, slot) for slot, shape in enumerate(shapes)]
    return Labelled(inputs, shapes, labels(site.shape, -1), site.shape)


def _triangle(site: Site, a: Any, lower: bool, diagonal: bool = True) -> Any:
    mask = np.tri(site.shape_of(a)[-1], k=diagonal - 1, dtype=bool)
    return mask if lower else mask.T


@primitive("lu geqrf householder_product hessenberg cholesky_update")
@primitive("qr geqp3 ormqr", knows="full_matrices pivoting use_magma left transpose")
@primitive("svd", knows="algorithm compute_uv full_matrices subset_by_index")
@primitive("schur", knows="compute_schur_vectors select_callable sort_eig_vals")
@primitive(
    "eig",
    knows="compute_left_eigenvectors compute_right_eigenvectors "
    "enable_eigvec_derivs implementation",
)
def _factorise(site: Site, *operands: Any, **_: Any) -> Wiring:
    return site.wire(_per_matrix(site, *operands), *operands)


@primitive("tridiagonal_solve lu_pivots_to_permutation", knows="perturb_singular permutation_size")
def _from_diagonals(site: Site, *operands: Any, **_: Any) -> Wiring:
    return site.wire(_per_matrix(site, *operands, rank=1), *operands)


@primitive("cholesky eigh tridiagonal", knows="algorithm sort_eigenvalues subset_by_index")
def _from_triangle(site: Site, a: Any, *, lower: bool = True, **_: Any) -> Wiring:
    wiring = site.wire(Masked(_per_matrix(site, a), [_triangle(site, a, lower)]), a)
    # The kernel works in place, and may leave the other triangle as it was.
    return wiring | site.elementwise(a) if site.shape == site.shape_of(a) else wiring


@primitive("symmetric_product", knows="alpha beta")
def _gram(site: Site, a: Any, c: Any, **_: Any) -> Wiring:
    product = Contraction("...ik,...jk->...ij", [site.shape_of(a)] * 2)
    return site.wire(product, a, a) | site.elementwise(c)


@primitive("triangular_solve", knows="left_side lower transpose_a conjugate_a unit_diagonal")
def _substitute(site: Site, a: Any, b: Any, **options: Any) -> Wiring:
    """Each unknown needs its own equation, and those that were solved before it."""
    left, turned = options["left_side"], options["transpose_a"]
    stack = list(range(len(site.shape) - 2))
    solving = len(stack) + (not left)
    order = Scan(site.shape, solving, reverse=(options["lower"] != turned) != left)
    a_axes = ["equation", "term"] if left != turned else ["term", "equation"]
    x_axes = ["equation", "side"] if left else ["side", "equation"]
    equations = Labelled([stack + a_axes], [site.shape_of(a)], stack + x_axes, site.shape)
    used = _triangle(site, a, options["lower"], not options["unit_diagonal"])
    return site.wire(Composed(order, [Masked(equations, [used])]), a) | site.wire(order, b)
