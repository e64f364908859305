"""Convolution, pooling and resampling, and their gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorviz.ops import Site, Unsure, Wiring, rule
from tensorviz.ops.families import (
    Composed,
    Family,
    Labelled,
    Reshape,
    Reversed,
    Shape,
    Spans,
    Windows,
)
from tensorviz.ops.rules.aten.helpers import aten, gradient_asked, labelled, name_of
from tensorviz.ops.rules.aten.probing import Probed, aten_op

_FARTHEST = 1e4  # in half-widths of the image
_SMOOTH = (
    "upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d "
    "_upsample_bilinear2d_aa _upsample_bicubic2d_aa"
)


def _convolving(
    shape: Shape, result: Shape, weight: Shape, settings: tuple[Any, ...], transposed: bool
) -> Windows:
    stride, padding, dilation, groups = settings
    size = weight[2:]
    if not transposed:
        return Windows(
            shape,
            result,
            size,
            stride,
            padding,
            dilation,
            weight=weight,
            groups=groups,
            padded_taps=True,
        )
    low = (np.array(size) - 1) * dilation - padding
    return Windows(
        shape, result, size, 1, low.tolist(), dilation,
        weight=weight, groups=groups, spread=stride, flipped=True, transposed=True,
    )  # fmt: skip


@rule("aten.convolution", "aten._convolution", meaning="convolve")
def _convolution(site: Site, x: Any, weight: Any, bias: Any, *rest: Any) -> Wiring:
    stride, padding, dilation, transposed, _, groups = rest[:6]
    settings = (stride, padding, dilation, groups)
    windows = _convolving(site.shape_of(x), site.shape, site.shape_of(weight), settings, transposed)
    wiring = site.wire(windows, x, weight)
    return wiring if bias is None else wiring | labelled(site, range(len(site.shape)), (bias, [1]))


@rule("aten.convolution_backward")
def _convolution_backward(site: Site, gradient: Any, x: Any, weight: Any, *rest: Any) -> Wiring:
    _, stride, padding, dilation, transposed, _, groups, mask = rest
    which, kernel = gradient_asked(site, mask), site.shape_of(weight)
    if which == 0:
        settings = (stride, padding, dilation, groups)
        windows = _convolving(site.shape_of(gradient), site.shape, kernel, settings, not transposed)
        return site.wire(windows, gradient, weight)
    spatial = range(2, len(kernel))
    if which == 2:
        return labelled(site, "o", (gradient, ["n", "o", *spatial]))
    # Each tap of the weight slides one tensor, as a window, over the other.
    window, slid = (x, gradient) if transposed else (gradient, x)
    (batch, channels, *_), size = site.shape_of(slid), site.shape_of(window)[2:]
    taps = Windows(
        site.shape_of(slid), (batch, channels, *kernel[2:]), size, dilation, padding, stride
    )
    grouped = (batch, groups, channels // groups, *kernel[2:])
    result = (groups, kernel[0] // groups, *kernel[1:])
    mixed = Labelled([["n", "g", "c", *spatial]], [grouped], ["g", "o", "c", *spatial], result)
    made = Composed(
        mixed, [Composed(Reshape(taps.shape, grouped), [taps])], Reshape(result, kernel)
    )
    whole = labelled(
        site, ["o", *range(1, len(kernel))], (window, ["n", "o", *(-a for a in spatial)])
    )
    return site.wire(made, slid) | whole if transposed else whole | site.wire(made, slid)


def _pooling(site: Site, shape: Shape, result: Shape, settings: tuple[Any, ...]) -> Windows:
    name, (size, stride, padding, dilation) = name_of(site), (*settings, *[None] * 3)[:4]
    sliding = int(name.partition("pool")[2][0])
    dilation = dilation if name.startswith("max") else None
    size = np.broadcast_to(np.array(size), sliding).tolist()
    return Windows(shape, result, size, stride or size, padding or 0, dilation or 1)


@rule("aten.max_pool2d_with_indices", "aten.max_pool3d_with_indices", meaning="max_pool")
@rule("aten.max_pool1d", meaning="max_pool")
@rule("aten.avg_pool2d", "aten.avg_pool3d", meaning="avg_pool")
def _pool(site: Site, x: Any, *settings: Any) -> Wiring:
    return site.wire(_pooling(site, site.shape_of(x), site.shape, settings), x)


@rule("aten.avg_pool2d_backward", "aten.avg_pool3d_backward", meaning="sum")
def _pool_backward(site: Site, gradient: Any, x: Any, *settings: Any) -> Wiring:
    windows = _pooling(site, site.shape, site.shape_of(gradient), settings)
    return site.wire(Reversed(windows), gradient)


def _adapting(shape: Shape, result: Shape) -> Family:
    family: Family = Reshape(shape, shape)
    for axis, (length, count) in enumerate(zip(shape, result, strict=True)):
        if length != count:
            steps = np.arange(count)
            spans = Spans(
                family.shape, axis, steps * length // count, -(-(steps + 1) * length // count)
            )
            family = Composed(spans, [family])
    return family


@rule("aten._adaptive_avg_pool2d", "aten._adaptive_avg_pool3d", meaning="mean")
@rule("aten.adaptive_max_pool2d", "aten.adaptive_max_pool3d", meaning="max")
def _adaptive_pool(site: Site, x: Any, size: Any) -> Wiring:
    return site.wire(_adapting(site.shape_of(x), site.shape), x)


@rule("aten._adaptive_avg_pool2d_backward", "aten._adaptive_avg_pool3d_backward", meaning="sum")
def _adaptive_pool_backward(site: Site, gradient: Any, x: Any) -> Wiring:
    return site.wire(Reversed(_adapting(site.shape, site.shape_of(gradient))), gradient)


def _resampling(name: str, shape: Shape, result: Shape, settings: tuple[Any, ...]) -> Probed:
    size, op, backward = list(result[2:]), aten_op(name), aten_op(f"{name}_backward")
    return Probed(
        shape,
        result,
        lambda x: op(x, size, *settings),
        lambda gradient: backward(gradient, size, list(shape), *settings),
    )


@rule(*aten(_SMOOTH), meaning="resize")
def _resample(site: Site, x: Any, size: Any, *settings: Any) -> Wiring:
    return site.wire(_resampling(name_of(site), site.shape_of(x), site.shape, settings), x)


@rule(*(f"aten.{name}_backward" for name in _SMOOTH.split()), meaning="sum")
def _resample_backward(site: Site, gradient: Any, size: Any, shape: Any, *settings: Any) -> Wiring:
    name = name_of(site).removesuffix("_backward")
    forward = _resampling(name, site.shape, site.shape_of(gradient), settings)
    return site.wire(Reversed(forward), gradient)


def _sampling(site: Site, image: Any, grid: Any, settings: Sequence[Any]) -> Probed:
    name, shape = name_of(site).removesuffix("_backward"), site.shape_of(image)
    op, backward = aten_op(name), aten_op(f"{name}_backward")
    places = site.array(grid).astype(np.float32)
    # PyTorch's backward kernel crashes on a coordinate that is not finite.
    places = np.where(np.isfinite(places), places, np.float32(0))
    if places.size and np.abs(places).max() > _FARTHEST:
        raise Unsure("The grid lies too far outside the image.")

    def transpose(gradient: Any) -> Any:
        blank = np.zeros(shape, np.float32)
        return backward(gradient, blank, places, *settings, [True, False])

    result = (*shape[:2], *places.shape[1:-1])
    return Probed(shape, result, lambda x: op(x, places, *settings), transpose)


@rule("aten.grid_sampler_2d", "aten.grid_sampler_3d", meaning="resize", reads=True)
def _grid_sample(site: Site, x: Any, grid: Any, *settings: Any) -> Wiring:
    axes = range(len(site.shape))
    placed = labelled(site, axes, (grid, [0, *axes[2:], "coordinate"]))
    return placed | site.wire(_sampling(site, x, grid, settings), x)


@rule("aten.grid_sampler_2d_backward", "aten.grid_sampler_3d_backward", reads=True)
def _grid_sample_backward(site: Site, gradient: Any, x: Any, grid: Any, *rest: Any) -> Wiring:
    sampled, axes = _sampling(site, x, grid, rest[:3]), range(len(site.shape))
    if gradient_asked(site, rest[3]) == 0:
        anywhere = labelled(site, axes, (grid, [0, *range(-len(axes) + 1, 0)]))
        return site.wire(Reversed(sampled), gradient) | anywhere
    result = [0, *axes[2:], "coordinate"]
    channels = Labelled([axes], [sampled.shape], result, site.shape)
    own = labelled(site, result, (gradient, axes), (grid, [*result[:-1], "any"]))
    return own | site.wire(Composed(channels, [sampled]), x)
