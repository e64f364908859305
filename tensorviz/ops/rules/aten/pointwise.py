"""Elementwise ops, casts, and ops that make tensors."""

from typing import Any

import numpy as np

from tensorviz.ops import Operand, Site, Wiring, rule
from tensorviz.ops.families import Composed, Elementwise, Everything, Reduction
from tensorviz.ops.rules.aten.helpers import aten, labelled, name_of, numbers

_MEANINGS = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "pow": "power",
    "neg": "negative",
    "abs": "absolute",
    "acos": "arccos",
    "asin": "arcsin",
    "atan": "arctan",
    "acosh": "arccosh",
    "asinh": "arcsinh",
    "atanh": "arctanh",
    "atan2": "arctan2",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "clamp": "clip",
    "clamp_min": "maximum",
    "clamp_max": "minimum",
    "hardtanh": "clip",
    "clone": "copy",
    "lift_fresh_copy": "copy",
    "_to_copy": "cast",
    "lift_fresh": "cast",
}
_ARITHMETIC = """
    add addcdiv addcmul angle bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor ceil complex conj_physical _conj_physical copysign cos cosh
    deg2rad digamma erf erfc erfinv exp exp2 expm1 floor floor_divide fmax fmin fmod frac frexp gcd
    heaviside hypot i0 igamma igammac isinf isnan isneginf isposinf lcm ldexp lerp lgamma log log10
    log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor maximum minimum
    nextafter polar rad2deg reciprocal remainder rsqrt sgn sign signbit sin sinc sinh sqrt tan tanh
    trunc xlogy __lshift__ __rshift__ special_airy_ai special_bessel_j0 special_bessel_j1
    special_bessel_y0 special_bessel_y1 special_entr special_erfcx special_i0e special_i1
    special_i1e special_log_ndtr special_modified_bessel_i0 special_modified_bessel_i1
    special_modified_bessel_k0 special_modified_bessel_k1 special_ndtri special_xlog1py special_zeta
    special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1 special_spherical_bessel_j0
    special_hermite_polynomial_h special_hermite_polynomial_he special_laguerre_polynomial_l
    special_legendre_polynomial_p
"""
# Their other arguments are settings, not operands.
_ACTIVATIONS = """
    celu elu gelu hardshrink hardsigmoid hardswish leaky_relu log_sigmoid_forward logit mish
    mvlgamma polygamma relu round sigmoid silu softplus softshrink _prelu_kernel _conj _neg_view
    elu_backward gelu_backward hardswish_backward log_sigmoid_backward logit_backward mish_backward
    native_dropout_backward sigmoid_backward silu_backward softplus_backward tanh_backward
    _prelu_kernel_backward rrelu_with_noise_backward normal poisson bernoulli _standard_gamma
"""
# Their other tensor only selects.
_GATED = """
    hardshrink_backward hardsigmoid_backward hardtanh_backward leaky_relu_backward
    softshrink_backward threshold_backward
"""
_MAKERS = """
    zeros ones zeros_like ones_like new_zeros new_ones zero eye arange linspace logspace rand randn
    randint randperm rand_like randn_like randint_like uniform random exponential geometric cauchy
    log_normal hann_window hamming_window tril_indices triu_indices _efficientzerotensor
"""


def _arithmetic(site: Site, *args: Any, alpha: Any = 1, value: Any = 1, **_: Any) -> Wiring:
    data = [x for x in args if isinstance(x, list)]
    return site.elementwise(*numbers(*args), *data, *(x for x in (alpha, value) if x != 1))


for _name in (*_ARITHMETIC.split(), *_MEANINGS):
    _meaning = _MEANINGS.get(_name, _name.removeprefix("special_"))
    rule(*aten(_name), meaning=_meaning)(_arithmetic)


def _activation(site: Site, *args: Any, **_: Any) -> Wiring:
    # The CPU leaves what log-sigmoid saves for its gradient in a tensor that may be empty.
    tensors = [x for x in args if isinstance(x, Operand) and site.shape_of(x) != (0,)]
    random = name_of(site) in ("normal", "bernoulli") and site.call.op.endswith("_")
    return site.elementwise(*(numbers(*args[1:]) if random else tensors))


for _name in _ACTIVATIONS.split():
    rule(*aten(_name), meaning=_name.strip("_").removesuffix("_forward"))(_activation)


@rule(*aten(_GATED), meaning="gate")
def _gated(site: Site, gradient: Any, *_: Any) -> Wiring:
    return site.elementwise(gradient)


@rule(*aten("threshold"), meaning="threshold")
def _threshold(site: Site, x: Any, threshold: Any, value: Any) -> Wiring:
    return site.elementwise(x, value)


@rule(*aten("rsub"), meaning="subtract")
def _subtract_from(site: Site, x: Any, other: Any, alpha: Any = 1) -> Wiring:
    return _arithmetic(site, other, x, alpha=alpha)


@rule(*aten("native_dropout"), meaning="dropout")
def _dropout(site: Site, x: Any, *_: Any) -> Wiring:
    return site.nothing() if site.output else site.elementwise(x)


@rule(*aten("rrelu_with_noise"), meaning="leaky_relu")
def _random_leak(site: Site, x: Any, noise: Any, *_: Any, **__: Any) -> Wiring:
    return site.elementwise(noise if site.output else x)


@rule(*aten("where"), meaning="where")
def _where(site: Site, condition: Any, x: Any, y: Any) -> Wiring:
    chosen = site.mask(condition)
    return site.elementwise(x, y, gates=[chosen, np.asarray(~chosen)])


@rule(*aten("masked_fill"), meaning="where")
def _masked_fill(site: Site, x: Any, mask: Any, value: Any) -> Wiring:
    return _where(site, mask, value, x)


@rule(*aten("nan_to_num"), meaning="nan_to_num")
def _nan_to_num(site: Site, x: Any, *replacements: Any) -> Wiring:
    nan, inf = site.where(x, "nan"), site.where(x, "inf")
    pairs = zip(replacements, (nan, inf, inf), strict=False)
    given = [(x, np.asarray(~(nan | inf))), *((v, gate) for v, gate in pairs if v is not None)]
    return site.elementwise(*(v for v, _ in given), gates=[gate for _, gate in given])


@rule(*aten("copy fill"), meaning="assign")
def _assign(site: Site, target: Any, source: Any, *_: Any) -> Wiring:
    return site.elementwise(source)


@rule(*aten("full full_like"), meaning="full")
def _full(site: Site, shape: Any, value: Any, **_: Any) -> Wiring:
    return site.elementwise(value)


@rule(*aten("new_full"), meaning="full")
def _new_full(site: Site, like: Any, shape: Any, value: Any, **_: Any) -> Wiring:
    return site.elementwise(value)


@rule(*aten("scalar_tensor"), meaning="cast")
def _scalar(site: Site, value: Any, **_: Any) -> Wiring:
    return site.elementwise(value)


def _made(site: Site, *args: Any, **_: Any) -> Wiring:
    # An in-place form's first argument is only where the result goes.
    given = [x for x in args[site.call.op.endswith("_") :] if isinstance(x, Operand)]
    return site.wire(Everything([site.shape_of(x) for x in given], site.shape), *given)


for _name in _MAKERS.split():
    rule(*aten(_name), meaning=_name.removeprefix("new_"))(_made)
rule(*aten("empty empty_like empty_strided empty_permuted"), meaning="empty")(_made)
rule(*aten("new_empty new_empty_strided"), meaning="empty")(_made)
rule("aten.set_", meaning="load")(_made)


@rule(*aten("view_as_real"), meaning="view_as_real")
def _as_real(site: Site, x: Any) -> Wiring:
    axes = range(len(site.shape))
    return labelled(site, axes, (x, axes[:-1]))


@rule(*aten("view_as_complex"), meaning="view_as_complex")
def _as_complex(site: Site, x: Any) -> Wiring:
    return site.wire(Reduction(site.shape_of(x), -1), x)


@rule("aten._fused_adam_", "aten._fused_adamw_", meaning="adam")
def _adam(site: Site, *tensors: Any, amsgrad: bool, weight_decay: float, **_: Any) -> Wiring:
    """The outputs are the parameter, the gradient, its two moments and the greatest second one."""
    parameter, gradient, mean, square, greatest = tensors[:5]
    decayed = [parameter] * bool(weight_decay and name_of(site) == "_fused_adam")
    feeds = [
        [parameter, gradient, mean, square, greatest if amsgrad else None],
        [gradient],
        [mean, gradient, *decayed],
        [square, gradient, *decayed],
        [greatest, square, gradient, *decayed],
    ]
    return site.elementwise(*numbers(*feeds[site.output]))


@rule("aten._fused_sgd_", meaning="sgd")
def _sgd(site: Site, parameter: Any, gradient: Any, buffer: Any, **options: Any) -> Wiring:
    momentum = None if options["is_first_step"] else buffer
    decayed = parameter if options["weight_decay"] else None
    feeds = [[parameter, gradient, momentum], [gradient], [momentum, gradient, decayed]]
    return site.elementwise(*numbers(*feeds[site.output]))


@rule("aten._amp_foreach_non_finite_check_and_unscale_", meaning="multiply")
def _unscale(site: Site, gradient: Any, found: Any, scale: Any) -> Wiring:
    if site.output:
        return site.nothing()
    factor = Everything([site.shape_of(scale)], ())
    both = Elementwise([site.shape, ()], site.shape)
    return site.wire(Composed(both, [None, factor]), gradient, scale)
