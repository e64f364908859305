"""Primitives that work along axes: reductions, scans, sorts, transforms and products."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorviz.ops import Site, Unsure, Wiring
from tensorviz.ops.families import Contraction, Lanes, Reduction, Scan
from tensorviz.ops.rules.decorators import primitive

__all__ = ["plain_reduction"]

# Each of these passes a NaN on from any operand.
_PASSING = {
    "add",
    "sub",
    "mul",
    "max",
    "min",
    "abs",
    "neg",
    "exp",
    "log",
    "log1p",
    "sqrt",
    "square",
}


def plain_reduction(operands: Sequence[Any], jaxpr: Any) -> Sequence[Any]:
    """Give the tensor and the starting value of a user's reduction that cannot drop an element."""
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    needed = set(map(id, jaxpr.outvars))
    for equation in reversed(jaxpr.eqns):
        if equation.primitive.name in _PASSING and id(equation.outvars[0]) in needed:
            needed.update(map(id, equation.invars))
    if len(operands) != 2 or not needed.issuperset(map(id, jaxpr.invars)):
        raise Unsure("The reduction may choose among its elements.")
    return operands


@primitive("reduce_sum:sum reduce_prod:prod reduce_max:max reduce_min:min")
@primitive("reduce_and:all reduce_or:any reduce_xor argmax argmin", knows="index_dtype")
def _reduce(site: Site, x: Any, *, axes: Sequence[int], **_: Any) -> Wiring:
    return site.wire(Reduction(site.shape_of(x), tuple(axes)), x)


@primitive("reduce", knows="computation")
def _reduce_by(
    site: Site, *operands: Any, dimensions: Sequence[int], jaxpr: Any, **_: Any
) -> Wiring:
    x, start = plain_reduction(operands, jaxpr)
    return site.wire(Reduction(site.shape_of(x), tuple(dimensions)), x) | site.elementwise(start)


@primitive("cumsum cumprod cummax cummin cumlogsumexp:logaddexp")
def _cumulate(site: Site, x: Any, *, axis: int, reverse: bool) -> Wiring:
    return site.wire(Scan(site.shape_of(x), axis, reverse), x)


@primitive("fft", knows="fft_type")
def _fft(site: Site, x: Any, *, fft_lengths: Sequence[int], **_: Any) -> Wiring:
    return site.wire(Lanes(site.shape_of(x), tuple(range(-len(fft_lengths), 0)), site.shape), x)


@primitive("dot_general:matmul")
def _dot(site: Site, a: Any, b: Any, *, dimension_numbers: Any, **_: Any) -> Wiring:
    summed, batch = dimension_numbers
    product = Contraction.tensordot(site.shape_of(a), site.shape_of(b), *summed, *batch)
    return site.wire(product, a, b)


@primitive("sort", reads=True)
def _sort(site: Site, *operands: Any, dimension: int, num_keys: int, is_stable: bool) -> Wiring:
    keys = [site.array(key) for key in operands[:num_keys]]
    # NumPy sorts bfloat16 and float8 without regard to NaN.
    keys = [key if key.dtype.kind in "biuc" else key.astype(np.float64) for key in keys]
    order = np.lexsort(keys[::-1], dimension)
    return site.move(lambda x: np.take_along_axis(x, order, dimension), operands[site.output])


@primitive("top_k", knows="k is_stable", reads=True)
@primitive(
    "approx_top_k:top_k",
    knows="k is_max_k recall_target aggregate_to_topk reduction_input_size_override",
    reads=True,
)
def _top(
    site: Site, x: Any, *, axis: int = -1, reduction_dimension: Any = None, **_: Any
) -> Wiring:
    axis = axis if reduction_dimension is None else reduction_dimension
    order = site.call.outputs[1].load()
    return site.move(lambda x: np.take_along_axis(x, order, axis), x)
