"""Batch, layer, group and weight normalisation, and their gradients."""

from math import prod
from typing import Any

from tensorviz.ops import Site, Wiring, rule
from tensorviz.ops.families import Lanes
from tensorviz.ops.rules.aten.helpers import Slot, gradient_asked, labelled


def _by_channel(site: Site, x: Any) -> tuple[list[Any], list[Any]]:
    """Label a tensor's axes twice: for each element by itself, and for whole channels."""
    own: list[Any] = ["c" if axis == 1 else axis for axis in range(len(site.shape_of(x)))]
    return own, ["c" if axis == "c" else ~axis for axis in own]


@rule(
    "aten.native_batch_norm",
    "aten.cudnn_batch_norm",
    "aten.miopen_batch_norm",
    meaning="batch_norm",
)
@rule("aten._native_batch_norm_legit", meaning="batch_norm")
def _batch_norm(site: Site, x: Any, weight: Any, bias: Any, *rest: Any) -> Wiring:
    """After the result come the batch's statistics, and last the updated running ones."""
    mean, variance, training = (None, None, rest[0]) if len(rest) == 3 else rest[:3]
    own, channel = _by_channel(site, x)
    if site.output == 0:
        running = () if training else ((mean, "c"), (variance, "c"))
        return labelled(
            site, own, (x, channel if training else own), *running, (weight, "c"), (bias, "c")
        )
    if not training or site.shape != site.shape_of(x)[1:2]:
        return site.nothing()
    from_end = len(site.call.outputs) - site.output
    old = {2: mean, 1: variance}.get(from_end) if site.output > 2 else None
    return labelled(site, "c", (x, channel), (old, "c"))


@rule("aten._native_batch_norm_legit_no_training", meaning="batch_norm")
def _batch_norm_inference(
    site: Site, x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any
) -> Wiring:
    return _batch_norm(site, x, weight, bias, mean, variance, False, *rest)


@rule("aten.native_batch_norm_backward", meaning="normalize_backward")
def _batch_norm_backward(site: Site, gradient: Any, x: Any, weight: Any, *rest: Any) -> Wiring:
    training, mask = rest[4], rest[6]
    mean, spread = rest[2:4] if training else rest[:2]
    which, (own, channel) = gradient_asked(site, mask), _by_channel(site, x)
    if which == 2:
        return labelled(site, "c", (gradient, channel))
    whole = ((gradient, channel), (x, channel), (mean, "c"), (spread, "c"))
    if which == 1:
        return labelled(site, "c", *whole)
    return labelled(
        site, own, *(whole if training else ((gradient, own), (spread, "c"))), (weight, "c")
    )


@rule(
    "aten.cudnn_batch_norm_backward",
    "aten.miopen_batch_norm_backward",
    meaning="normalize_backward",
)
def _library_batch_norm_backward(site: Site, x: Any, gradient: Any, *rest: Any) -> Wiring:
    return _batch_norm_backward(site, gradient, x, *rest[:5], True, None, [True] * 3)


def _rows(site: Site, x: Any, size: Any) -> tuple[int, int]:
    return prod(site.shape_of(x)[: len(site.shape_of(x)) - len(size)]), prod(size)


@rule("aten.native_layer_norm", meaning="normalize")
def _layer_norm(site: Site, x: Any, size: Any, weight: Any, bias: Any, *_: Any) -> Wiring:
    shape = site.shape_of(x)
    wiring = site.wire(Lanes(shape, tuple(range(-len(size), 0)), site.shape), x)
    scales = [each for each in (weight, bias) if each is not None]
    return wiring | site.elementwise(*scales) if scales and not site.output else wiring


@rule("aten._fused_rms_norm", meaning="normalize")
def _rms_norm(site: Site, x: Any, size: Any, weight: Any, *_: Any) -> Wiring:
    return _layer_norm(site, x, size, weight, None)


@rule("aten.native_layer_norm_backward", meaning="normalize_backward")
def _layer_norm_backward(
    site: Site,
    gradient: Any,
    x: Any,
    size: Any,
    mean: Any,
    scale: Any,
    weight: Any,
    bias: Any,
    mask: Any,
) -> Wiring:
    which, table = gradient_asked(site, mask), _rows(site, x, size)
    slots: list[Slot] = [(gradient, "rk", table), (x, "rk", table)]
    slots += [(each, "r", table[:1]) for each in (mean, scale)]
    if which == 0:
        return labelled(site, "rj", *slots, (weight, "k", table[1:]), shape=table)
    return labelled(site, "k", *(slots if which == 1 else slots[:1]), shape=table[1:])


@rule("aten.native_group_norm", meaning="normalize")
def _group_norm(site: Site, x: Any, weight: Any, bias: Any, *sizes: Any) -> Wiring:
    batch, channels, area, groups = sizes[:4]
    shape = (batch, groups, channels // groups, area)
    if site.output:
        return labelled(site, "ng", (x, "ngks", shape))
    scales = [(each, "gc", shape[1:3]) for each in (weight, bias)]
    return labelled(site, "ngca", (x, "ngks", shape), *scales, shape=shape)


@rule("aten.native_group_norm_backward", meaning="normalize_backward")
def _group_norm_backward(
    site: Site, gradient: Any, x: Any, mean: Any, scale: Any, weight: Any, *rest: Any
) -> Wiring:
    batch, channels, area, groups, mask = rest
    which, shape = gradient_asked(site, mask), (batch, groups, channels // groups, area)
    slots = [
        (gradient, "ngks", shape),
        (x, "ngks", shape),
        (mean, "ng", shape[:2]),
        (scale, "ng", shape[:2]),
    ]
    if which == 0:
        return labelled(site, "ngca", *slots, (weight, "gk", shape[1:3]), shape=shape)
    return labelled(site, "gk", *(slots if which == 1 else slots[:1]), shape=shape[1:3])


def _by_slice(site: Site, x: Any, dim: int) -> tuple[list[Any], list[Any], tuple[int]]:
    shape = site.shape_of(x)
    axes = list(range(len(shape)))
    return axes, [axis if axis == dim else ~axis for axis in axes], (shape[dim],)


@rule("aten._weight_norm_interface", meaning="weight_norm")
def _weight_norm(site: Site, direction: Any, length: Any, dim: int = 0) -> Wiring:
    own, whole, flat = _by_slice(site, direction, dim)
    if site.output:
        return labelled(site, [dim], (direction, whole), shape=flat)
    return labelled(site, own, (direction, whole), (length, [dim], flat))


@rule("aten._weight_norm_interface_backward", meaning="normalize_backward")
def _weight_norm_backward(
    site: Site, gradient: Any, direction: Any, length: Any, norms: Any, dim: int
) -> Wiring:
    own, whole, flat = _by_slice(site, direction, dim)
    slots = ((gradient, whole), (direction, whole), (norms, [dim], flat))
    if site.output:
        return labelled(site, [dim], *slots, shape=flat)
    return labelled(site, own, *slots, (length, [dim], flat))


@rule("aten.renorm", "aten.renorm_", "aten.embedding_renorm_", meaning="renorm")
def _renorm(site: Site, x: Any, *_: Any) -> Wiring:
    """A slice whose norm is NaN is left as it is."""
    return site.elementwise(x)
