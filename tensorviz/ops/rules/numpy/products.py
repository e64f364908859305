"""Matrix products and other contractions."""

from math import prod
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np

from tensorviz.ops.families import (
    Composed,
    Contraction,
    Elementwise,
    Family,
    Indexing,
    Movement,
    Reduction,
    Reshape,
)
from tensorviz.ops.registry import rule
from tensorviz.ops.rules.numpy.helpers import both
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring

_SPECS = {"numpy.matvec": "...ik,...k->...i", "numpy.vecmat": "...k,...kj->...j"}


@rule("numpy.matmul", "numpy.linalg.matmul", *_SPECS, meaning="matmul")
def _matmul(site: Site, a: Any, b: Any, out: Any = None, **options: Any) -> Wiring | None:
    if "axes" in options or "axis" in options:
        return None
    shapes = site.shape_of(a), site.shape_of(b)
    spec = _SPECS.get(site.call.op)
    return site.wire(Contraction(spec, shapes) if spec else Contraction.matmul(*shapes), a, b)


@rule(*both("dot"), "numpy.inner", meaning="matmul")
def _dot(site: Site, a: Any, b: Any, out: Any = None) -> Wiring | None:
    left, right = site.shape_of(a), site.shape_of(b)
    if not left or not right:
        return site.elementwise(a, b)
    if site.call.op == "numpy.inner":
        return _tensordot(site, a, b, (-1, -1))
    return _tensordot(site, a, b, (-1, -2)) if len(right) > 2 else _matmul(site, a, b)


@rule("numpy.tensordot", "numpy.linalg.tensordot", meaning="matmul")
def _tensordot(site: Site, a: Any, b: Any, axes: Any = 2) -> Wiring:
    axes = site.value(axes)
    paired = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    axes_a, axes_b = (np.ravel(side).astype(int).tolist() for side in paired)
    relation = Contraction.tensordot(site.shape_of(a), site.shape_of(b), axes_a, axes_b)
    return site.wire(relation, a, b)


@rule("numpy.vdot", meaning="matmul")
@rule("numpy.outer", "numpy.linalg.outer", meaning="multiply")
def _of_flattened(site: Site, a: Any, b: Any, out: Any = None) -> Wiring:
    shapes = site.shape_of(a), site.shape_of(b)
    flat = [(prod(shape),) for shape in shapes]
    relation: Family = Contraction("i,j->ij" if site.shape else "k,k->", flat)
    if list(shapes) != flat:
        relation = Composed(relation, list(map(Reshape, shapes, flat)))
    return site.wire(relation, a, b)


@rule("numpy.vecdot", "numpy.linalg.vecdot", meaning="matmul")
def _vecdot(site: Site, a: Any, b: Any, *, axis: Any = -1, dtype: Any = None) -> Wiring:
    shapes = site.shape_of(a), site.shape_of(b)
    batch = ascii_lowercase[: len(site.shape)]
    terms = []
    for shape in shapes:
        labels = list(batch[len(batch) - len(shape) + 1 :])
        labels.insert(site.value(axis) % len(shape), "z")
        terms.append("".join(labels))
    return site.wire(Contraction(f"{','.join(terms)}->{batch}", shapes), a, b)


@rule("numpy.einsum", meaning="matmul")
def _einsum(site: Site, *args: Any, **options: Any) -> Wiring:
    if isinstance(args[0], str):
        spec, operands = args[0], args[1:]
    else:
        operands = args[: len(args) // 2 * 2 : 2]
        spec = ",".join(_letters(site.value(labels)) for labels in args[1::2])
        spec += f"->{_letters(site.value(args[-1]))}" if len(args) % 2 else ""
    return site.wire(Contraction(spec, [site.shape_of(x) for x in operands]), *operands)


def _letters(labels: Any) -> str:
    alphabet = ascii_uppercase + ascii_lowercase
    return "".join("..." if label is Ellipsis else alphabet[label] for label in labels)


@rule("numpy.linalg.multi_dot", meaning="matmul")
def _multi_dot(site: Site, arrays: Any, *, out: Any = None) -> Wiring:
    terms = [ascii_lowercase[i : i + 2] for i in range(len(arrays))]
    shapes = [site.shape_of(array) for array in arrays]
    terms[0], terms[-1] = terms[0][-len(shapes[0]) :], terms[-1][: len(shapes[-1])]
    return site.wire(Contraction(",".join(terms), shapes), *arrays)


@rule("numpy.kron", meaning="multiply")
def _kron(site: Site, a: Any, b: Any) -> Wiring:
    left, right = site.shape_of(a), site.shape_of(b)
    factors = [
        Movement([left], lambda positions: np.kron(positions, np.ones(right, int))),
        Movement([right], lambda positions: np.kron(np.ones(left, int), positions)),
    ]
    return site.wire(Composed(Elementwise([site.shape] * 2, site.shape), factors), a, b)


@rule(*both("trace"), meaning="sum")
def _trace(
    site: Site, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, *rest: Any, **_: Any
) -> Wiring:
    settings = site.value((offset, axis1, axis2))
    diagonal = Movement([site.shape_of(a)], lambda positions: positions.diagonal(*settings))
    return site.wire(Composed(Reduction(diagonal.shape, -1), [diagonal]), a)


@rule("numpy.linalg.trace", meaning="sum")
def _matrix_trace(site: Site, x: Any, *, offset: Any = 0, dtype: Any = None) -> Wiring:
    return _trace(site, x, offset, -2, -1)


@rule("numpy.cross", "numpy.linalg.cross")
def _cross(site: Site, a: Any, b: Any) -> Wiring | None:
    shapes = site.shape_of(a), site.shape_of(b)
    if any(shape[-1] != 3 for shape in shapes):
        return None
    # Each component is made of the other two.
    others = [Indexing(shape, (..., [[1, 2], [0, 2], [0, 1]])) for shape in shapes]
    terms = Elementwise([other.shape for other in others], (*site.shape, 2))
    return site.wire(Composed(terms, others, Reduction(terms.shape, -1)), a, b)
