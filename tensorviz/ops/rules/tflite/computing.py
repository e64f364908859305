"""Builtins that compute: elementwise ops, reductions, products and windows."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from tensorviz.ops import Site, Unsure, Wiring
from tensorviz.ops.families import (
    Composed,
    Contraction,
    Elementwise,
    Family,
    Lanes,
    Reduction,
    Reshape,
    Spans,
    Transpose,
    Windows,
)
from tensorviz.ops.rules.decorators import builtin

_VALID = 1  # The other padding is SAME.
_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


@builtin("""
    ADD ADD_N:add SUB:subtract MUL:multiply DIV:divide FLOOR_DIV:floor_divide FLOOR_MOD:remainder
    POW:power SQUARED_DIFFERENCE SQUARE SQRT RSQRT EXP LOG SIN COS ATAN2:arctan2 NEG:negative
    ABS:absolute SIGN FLOOR CEIL ROUND MAXIMUM MINIMUM LOGISTIC:expit TANH RELU RELU6 RELU_N1_TO_1
    RELU_0_TO_1 LEAKY_RELU PRELU ELU GELU HARD_SWISH CAST QUANTIZE DEQUANTIZE:cast FAKE_QUANT
    REAL IMAG COMPLEX_ABS:absolute EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER
    GREATER_EQUAL LOGICAL_AND LOGICAL_OR LOGICAL_NOT BITWISE_XOR RIGHT_SHIFT
""")
def _elementwise(site: Site, *operands: Any, **_: Any) -> Wiring:
    return site.elementwise(*operands)


@builtin("SELECT:where SELECT_V2:where")
def _select(site: Site, condition: Any, a: Any, b: Any, **_: Any) -> Wiring:
    mask = site.mask(condition)
    if site.call.op == "tflite.SELECT":  # A vector picks whole rows.
        mask = mask.reshape(mask.shape + (1,) * (len(site.shape) - mask.ndim))
    return site.elementwise(a, b, gates=[mask, ~mask])


@builtin("SHAPE RANK ZEROS_LIKE RANGE:arange ONE_HOT BROADCAST_ARGS")
def _from_nothing(site: Site, *operands: Any, **_: Any) -> Wiring:
    return site.nothing()


@builtin("""
    SUM MEAN REDUCE_PROD:prod REDUCE_MAX:max REDUCE_MIN:min REDUCE_ANY:any REDUCE_ALL:all
    ARG_MAX:argmax ARG_MIN:argmin
""")
def _reduce(site: Site, x: Any, axes: Any, **_: Any) -> Wiring:
    shape = site.shape_of(x)
    along = tuple({axis % len(shape) for axis in site.array(axes).ravel().tolist()})
    return site.wire(Reduction(shape, along, len(shape) == len(site.shape)), x)


@builtin("SOFTMAX LOG_SOFTMAX L2_NORMALIZATION:normalize")
def _along_the_last_axis(site: Site, x: Any, **_: Any) -> Wiring:
    return site.wire(Lanes(site.shape, -1), x)


@builtin("CUMSUM")
def _cumulate(site: Site, x: Any, axis: Any, exclusive: bool, reverse: bool, **_: Any) -> Wiring:
    along = site.array(axis).item()
    steps = np.arange(site.shape[along])
    starts, stops = (steps + exclusive, len(steps)) if reverse else (0, steps + 1 - exclusive)
    return site.wire(Spans(site.shape, along, starts, stops), x)


def _biased(site: Site, wiring: Wiring, bias: Any) -> Wiring:
    return wiring if bias is None else wiring | site.elementwise(bias)


@builtin("FULLY_CONNECTED:matmul")
def _dense(site: Site, x: Any, w: Any, bias: Any = None, **_: Any) -> Wiring:
    shape, weight = site.shape_of(x), site.shape_of(w)
    product: Family
    if shape == (*site.shape[:-1], weight[1]):
        product = Contraction.tensordot(shape, weight, [len(shape) - 1], [1])
    else:
        rows = Reshape(shape, (prod(shape) // weight[1], weight[1]))
        product = Contraction("bi,oi->bo", [rows.shape, weight])
        product = Composed(product, [rows, None], Reshape(product.shape, site.shape))
    return _biased(site, site.wire(product, x, w), bias)


@builtin("BATCH_MATMUL:matmul")
def _matmul(site: Site, a: Any, b: Any, adjX: bool = False, adjY: bool = False, **_: Any) -> Wiring:
    spec = f"...{'ji' if adjX else 'ij'},...{'kj' if adjY else 'jk'}->...ik"
    return site.wire(Contraction(spec, [site.shape_of(a), site.shape_of(b)]), a, b)


def _sliding(
    site: Site, x: Any, size: Sequence[int], options: dict[str, Any], **settings: Any
) -> tuple[Windows, Family, Family]:
    """Give the windows over an image, and the moves to and from their layout."""
    before = Transpose(site.shape_of(x), _CHANNELS_FIRST)
    result = Transpose(site.shape, _CHANNELS_FIRST).shape
    stride = np.array([options["strideH"], options["strideW"]])
    dilation = np.array([options.get("dilationHFactor", 1), options.get("dilationWFactor", 1)])
    reach = (np.array(size) - 1) * dilation
    wide, narrow = np.array([before.shape[2:], result[2:]])
    if spreading := settings.get("flipped", False):
        wide, narrow = narrow, wide
    low = np.maximum((narrow - 1) * stride + reach + 1 - wide, 0) // 2
    if spreading:
        low, settings["spread"], stride = reach - low, stride, np.ones(2, int)
    elif options["padding"] == _VALID:
        low[:] = 0
    windows = Windows(before.shape, result, size, *np.array([stride, low, dilation]), **settings)
    return windows, before, Transpose(result, _CHANNELS_LAST)


@builtin("MAX_POOL_2D:max_pool AVERAGE_POOL_2D:mean L2_POOL_2D:norm")
def _pool(site: Site, x: Any, **options: Any) -> Wiring:
    size = (options["filterHeight"], options["filterWidth"])
    windows, before, after = _sliding(site, x, size, options)
    return site.wire(Composed(windows, [before], after), x)


@builtin("CONV_2D:convolve DEPTHWISE_CONV_2D:convolve")
def _convolve(site: Site, x: Any, w: Any, bias: Any = None, **options: Any) -> Wiring:
    weight = Transpose(
        site.shape_of(w), (3, 0, 1, 2) if "DEPTH" in site.call.op else _CHANNELS_FIRST
    )
    groups = site.shape_of(x)[-1] // weight.shape[1]
    windows, before, after = _sliding(
        site, x, weight.shape[2:], options, weight=weight.shape, groups=groups, padded_taps=True
    )
    return _biased(site, site.wire(Composed(windows, [before, weight], after), x, w), bias)


@builtin("TRANSPOSE_CONV:convolve")
def _unconvolve(site: Site, shape: Any, w: Any, x: Any, bias: Any = None, **options: Any) -> Wiring:
    weight = Transpose(site.shape_of(w), _CHANNELS_FIRST)
    windows, before, after = _sliding(
        site, x, weight.shape[2:], options, weight=weight.shape, flipped=True, padded_taps=True
    )
    return _biased(site, site.wire(Composed(windows, [before, weight], after), x, w), bias)


@builtin("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def _resize(site: Site, x: Any, size: Any, **options: Any) -> Wiring:
    corners, centres = options.get("alignCorners"), options.get("halfPixelCenters")
    shape = site.shape_of(x)
    if len(shape) != 4:
        raise Unsure("It is not a batch of images.")
    resized: Family = Elementwise([shape], shape)
    for axis in (1, 2):
        old, new = shape[axis], site.shape[axis]
        scale = np.float32((old - 1) / (new - 1) if corners and new > 1 else old / new)
        at = (np.arange(new, dtype=np.float32) + np.float32(0.5 * bool(centres))) * scale
        if "NEAREST" in site.call.op:
            first = last = np.floor(at + 0.5 * bool(corners))
        else:  # The second neighbour is read even where its weight is 0.
            first = np.floor(np.maximum(at - 0.5 * bool(centres), 0))
            last = first + 1
        spans = Spans(resized.shape, axis, np.minimum(first, old - 1), last + 1)
        resized = Composed(spans, [resized])
    return site.wire(resized, x)
