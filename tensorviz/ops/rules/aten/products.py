"""Matrix products and distances."""

from typing import Any

import numpy as np

from tensorviz.ops import Site, Wiring, rule
from tensorviz.ops.families import (
    Composed,
    Contraction,
    Everything,
    Indexing,
    Labelled,
    Reduction,
    Reversed,
    Shape,
)
from tensorviz.ops.rules.aten.helpers import aten, labelled, name_of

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


def _pairs(shape: Shape) -> Indexing:
    """Give each pair of rows of a matrix once."""
    return Indexing(shape, (np.transpose(np.triu_indices(shape[0], 1)),))


@rule("aten._pdist_forward", meaning="norm")
def _pair_distances(site: Site, x: Any, *_: Any) -> Wiring:
    pairs = _pairs(site.shape_of(x))
    return site.wire(Composed(Reduction(pairs.shape, (1, 2)), [pairs]), x)


@rule("aten.linalg_cross", meaning="cross")
def _cross(site: Site, a: Any, b: Any, dim: int = -1) -> Wiring:
    axes = list(range(len(site.shape)))
    lanes = ["lane" if axis == dim % len(axes) else axis for axis in axes]
    return labelled(site, axes, (a, lanes), (b, lanes))


@rule("aten._pdist_backward", meaning="cdist_backward")
def _pair_distances_backward(site: Site, gradient: Any, x: Any, p: Any, made: Any) -> Wiring:
    pairs = _pairs(site.shape)
    spread = Composed(Reversed(pairs), [Labelled(["p"], [pairs.shape[:1]], "pek", pairs.shape)])
    wiring = site.wire(spread, gradient) | site.wire(spread, made)
    return wiring | labelled(site, "ik", (x, "jk"))


@rule("aten.dist", meaning="norm")
def _distance(site: Site, a: Any, b: Any, *_: Any) -> Wiring:
    return site.wire(Everything([site.shape_of(a), site.shape_of(b)], ()), a, b)


@rule("aten._trilinear", meaning="bilinear")
def _trilinear(site: Site, *args: Any) -> Wiring:
    """Three tensors, the axes that each lacks, and those that their product is summed over."""
    axes = range(len(site.shape) + len(args[6]))
    having = [[axis for axis in axes if axis not in lacking] for lacking in args[3:7]]
    return labelled(site, having[3], *zip(args[:3], having, strict=False))
