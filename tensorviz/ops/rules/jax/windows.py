"""Convolution, pooling and the gradients of pooling."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.ops import Site, Unsure, Wiring
from tensorviz.ops.families import (
    Composed,
    Family,
    Lanes,
    Masked,
    Movement,
    Scatter,
    Shape,
    Transpose,
    Windows,
)
from tensorviz.ops.rules.decorators import primitive
from tensorviz.ops.rules.jax.lanes import plain_reduction

Axes = Sequence[int]

_CONVOLVING = """
    dimension_numbers window_strides padding lhs_dilation rhs_dilation feature_group_count
    batch_group_count
"""
_POOLING = "window_dimensions window_strides padding base_dilation window_dilation select_prim"


def _laid_out(shape: Shape, axes: Axes) -> tuple[Shape, Family | None]:
    """Give a tensor's shape with its axes in this order, and the move that puts them so."""
    turned = Transpose(shape, axes)
    return turned.shape, None if list(axes) == sorted(axes) else turned


@primitive("conv_general_dilated:convolve", knows=_CONVOLVING)
def _convolve(site: Site, x: Any, w: Any, **options: Any) -> Wiring:
    x_axes, w_axes, result_axes = options["dimension_numbers"]
    shape, x_move = _laid_out(site.shape_of(x), x_axes)
    weight, w_move = _laid_out(site.shape_of(w), w_axes)
    result = Transpose(site.shape, result_axes).shape
    _, after = _laid_out(result, np.argsort(result_axes).tolist())
    if (batches := options["batch_group_count"]) > 1:
        # Groups of the batch are the same as groups of channels, side by side.
        x_move = Movement(
            [site.shape_of(x)], lambda x: np.concatenate(np.split(x.transpose(x_axes), batches), 1)
        )
        shape = x_move.shape
    sliding = partial(
        Windows,
        result=result,
        size=weight[2:],
        stride=options["window_strides"],
        padding=[low for low, _ in options["padding"]],
        dilation=options["rhs_dilation"],
        spread=options["lhs_dilation"],
    )
    groups = options["feature_group_count"] * batches
    windows = sliding(shape, weight=weight, groups=groups, padded_taps=True)
    moved = x_move or w_move or after
    wiring = site.wire(Composed(windows, [x_move, w_move], after) if moved else windows, x, w)
    if groups == 1 or not (bad := site.where(x, "nan") | site.where(x, "inf")).any():
        return wiring
    # XLA may compute groups as one convolution whose other weights are 0, and 0 * NaN is NaN.
    reached = wiring.forward([tensor.where("nan") for tensor in site.call.inputs])
    mixed = Lanes(shape, 1, (*result[:2], *shape[2:]))
    leak = Composed(sliding(mixed.shape), [Composed(mixed, [x_move])], after)
    affected = site.call.outputs[0].where("nan") & ~reached
    return wiring | site.wire(Masked(leak, [bad], affected), x)


@primitive("reduce_window_sum:sum reduce_window_max:max_pool reduce_window_min:min", knows=_POOLING)
@primitive("reduce_window", knows=f"{_POOLING} jaxpr consts")
def _pool(site: Site, x: Any, *start: Any, **options: Any) -> Wiring:
    if start:
        plain_reduction((x, *start), options["jaxpr"])
    windows = Windows(
        site.shape_of(x),
        site.shape,
        options["window_dimensions"],
        options["window_strides"],
        [low for low, _ in options["padding"]],
        options["window_dilation"],
        spread=options["base_dilation"],
    )
    return site.wire(windows, x) | site.elementwise(*start) if start else site.wire(windows, x)


def _winners(x: NDArray[Any], options: dict[str, Any]) -> NDArray[np.int64]:
    """Give the flat position that each window picks, or -1 for its padding."""
    if {*options.get("base_dilation", ()), *options.get("window_dilation", ())} - {1}:
        raise Unsure("The windows are dilated.")
    sign = 1 if options["select_prim"].name == "ge" else -1
    size, padding = options["window_dimensions"], options["padding"]
    strides = tuple(slice(None, None, stride) for stride in options["window_strides"])
    values, places = (
        np.lib.stride_tricks.sliding_window_view(np.pad(each, padding, constant_values=fill), size)[
            strides
        ]
        for each, fill in (
            (sign * x.astype(np.float64), -np.inf),
            (np.arange(x.size).reshape(x.shape), -1),
        )
    )
    first, *taps = [(..., *tap) for tap in np.ndindex(*size)]
    best, winners = values[first], places[first]
    for tap in taps:
        stays = best >= values[tap]
        best, winners = np.where(stays, best, values[tap]), np.where(stays, winners, places[tap])
    return np.asarray(winners, np.int64)


@primitive("select_and_scatter_add:sum", knows=_POOLING, reads=True)
def _unpool(site: Site, gradient: Any, x: Any, **options: Any) -> Wiring:
    return site.wire(Scatter(_winners(site.array(x), options), site.shape), gradient)


@primitive("select_and_gather_add", knows=_POOLING, reads=True)
def _pool_alike(site: Site, tangent: Any, x: Any, **options: Any) -> Wiring:
    winners = _winners(site.array(x), options)
    return site.move(lambda tangent: np.append(tangent, 0)[winners], tangent)
