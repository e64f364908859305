"""Primitives that work element by element, and those that make a tensor from nothing."""

import cmath
from collections.abc import Sequence
from typing import Any

from tensorviz.ops import Call, Operand, Site, Unsure, Wiring, relate
from tensorviz.ops.families import Composed, Elementwise, Family, Masked
from tensorviz.ops.rules.decorators import primitive

__all__ = ["Test"]

# These make a tensor of a constant.

_ELEMENTWISE = """
    add add_any:add sub:subtract mul:multiply div:divide rem:fmod pow:power neg:negative
    abs:absolute sign floor ceil round square sqrt rsqrt cbrt exp exp2 expm1 log log1p
    logistic:expit sin cos tan sinh cosh tanh asin:arcsin acos:arccos atan:arctan atan2:arctan2
    asinh:arcsinh acosh:arccosh atanh:arctanh erf erfc erf_inv:erfinv lgamma digamma polygamma zeta
    igamma igammac igamma_grad_a regularized_incomplete_beta bessel_i0e bessel_i1e
    max:maximum min:minimum nextafter real imag conj:conjugate complex
    log2 log2p1 exp2m1 sinpi cospi tanpi asinpi acospi atanpi atan2pi one_minus_square fma fmuladd
    polynomial convert_element_type:cast reduce_precision bitcast_convert_type
    copy stage:copy name:copy stop_gradient:copy sharding_constraint:copy reshard:copy
    eq:equal ne:not_equal lt:less le:less_equal gt:greater ge:greater_equal eq_to lt_to le_to
    isnan is_finite:isfinite and:bitwise_and or:bitwise_or xor:bitwise_xor not:invert
    shift_left:left_shift shift_right_arithmetic:right_shift shift_right_logical:right_shift
    clz population_count mulhi threefry2x32
"""
_SETTINGS = """
    out_dtype input_dtype new_dtype weak_type exponent_bits mantissa_bits rounding_method unroll
    name layout context_mesh concrete_mesh unconstrained_dims dst_sharding reduction_order
"""


@primitive(_ELEMENTWISE, knows=_SETTINGS)
def _elementwise(site: Site, *operands: Any, **_: Any) -> Wiring:
    return site.elementwise(*operands)


@primitive("integer_pow:power")
def _integer_power(site: Site, x: Any, *, y: int) -> Wiring:
    return site.elementwise(x, y)


@primitive("clamp:clip")
def _clamp(site: Site, low: Any, x: Any, high: Any) -> Wiring:
    return site.elementwise(x, low, high)


@primitive("random_gamma", knows="log_space")
def _gamma(site: Site, key: Any, shape: Any, **_: Any) -> Wiring:
    return site.elementwise(shape)


@primitive("rng_uniform", knows="shape")
def _uniform(site: Site, low: Any, high: Any, **_: Any) -> Wiring:
    return site.elementwise(low, high)


@primitive("device_put:copy optimization_barrier:copy", knows="devices srcs copy_semantics")
def _each_its_own(site: Site, *operands: Any, **_: Any) -> Wiring:
    return site.elementwise(operands[site.output])


# A tensor, the shape of the mask of its NaNs, and the ops that the mask then went through.
Test = tuple[Any, tuple[int, ...], tuple[Call, ...]]


@primitive("select_n:where")
def _select(site: Site, which: Any, *cases: Any, tested: Sequence[Test] = ()) -> Wiring:
    """The NaNs of the `tested` tensors decided `which`, so they feed a case that is a constant."""
    choice = site.array(which)
    gates = [choice == number for number in range(len(cases))]
    wiring = site.elementwise(*cases, gates=gates)
    for x, shape, calls in tested:
        deciding: Family = Elementwise([site.shape_of(x)], shape)
        for call in calls:
            if (passed := relate(call)) is None:
                raise Unsure("The mask went through an op that has no rule.")
            deciding = Composed(passed.parts[0].relation, [deciding])
        spread = Composed(Elementwise([deciding.shape], site.shape), [deciding])
        for case, gate in zip(cases, gates, strict=True):
            if not isinstance(case, Operand) and not cmath.isfinite(case):
                wiring |= site.wire(Masked(spread, [site.where(x, "nan")], gate), x)
    return wiring


@primitive("iota:arange empty empty2:empty", knows="dtype shape dimension memory_space")
@primitive("random_seed random_split random_fold_in random_wrap random_unwrap", knows="impl shape")
@primitive("random_bits rng_bit_generator", knows="algorithm bit_width dtype num_streams shape")
@primitive("platform_index", knows="platforms")
def _from_nothing(site: Site, *operands: Any, **_: Any) -> Wiring:
    return site.nothing()
