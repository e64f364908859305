"""Views, and ops that rearrange, join or pad."""

from typing import Any

from tensorviz.ops import Site, Unsure, Wiring, rule
from tensorviz.ops.families import Assignment, Indexing, Movement, Reshape, Reversed, Transpose
from tensorviz.ops.rules.aten.helpers import aten, labelled, name_of
from tensorviz.ops.rules.aten.moves import MOVES, moved

_MOVES = """
    stack flip roll rot90 tril triu diagonal diagonal_copy diag_embed diagonal_backward unfold
    im2col pixel_shuffle pixel_unshuffle channel_shuffle block_diag narrow_copy unfold_copy
"""
_PADS = " ".join(f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in (1, 2, 3))
_NEAREST = " ".join(
    f"{name}{n}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3)
)


def _key(site: Site, x: Any, dim: int, entry: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (dim % len(site.shape_of(x))), entry)


@rule(
    *aten("view _unsafe_view _reshape_alias view_copy alias alias_copy detach"), meaning="reshape"
)
@rule(*aten("squeeze squeeze_copy"), meaning="squeeze")
@rule(*aten("unsqueeze unsqueeze_copy"), meaning="expand_dims")
def _reshape(site: Site, x: Any, *_: Any) -> Wiring:
    if site.call.inputs[x.position].dtype != site.dtype:
        raise Unsure("The bits are read as another type.")
    return site.wire(Reshape(site.shape_of(x), site.shape), x)


@rule(*aten("permute permute_copy"), meaning="transpose")
def _permute(site: Site, x: Any, dims: Any) -> Wiring:
    return site.wire(Transpose(site.shape_of(x), dims), x)


@rule(*aten("t t_copy transpose transpose_copy"), meaning="transpose")
def _swap(site: Site, x: Any, first: int = 0, second: int = -1) -> Wiring:
    axes = list(range(len(site.shape)))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return _permute(site, x, axes)


@rule(*aten("expand expand_copy"), meaning="broadcast_to")
def _expand(site: Site, x: Any, *_: Any, **__: Any) -> Wiring:
    return site.elementwise(x)


@rule("aten.select")
def _select(site: Site, x: Any, dim: int, index: Any) -> Wiring:
    return site.wire(Indexing(site.shape_of(x), _key(site, x, dim, index)), x)


@rule("aten.slice")
def _slice(
    site: Site, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Wiring:
    return _select(site, x, dim, slice(start, end, step))


@rule("aten.unbind", "aten.unbind_copy", meaning="unstack")
def _unbind(site: Site, x: Any, dim: int = 0) -> Wiring:
    return _select(site, x, dim, site.output)


@rule("aten.split_with_sizes_copy", meaning="split")
@rule(*aten("split split_with_sizes unsafe_split unsafe_split_with_sizes"), meaning="split")
def _split(site: Site, x: Any, sizes: Any, dim: int = 0) -> Wiring:
    start = sum(sizes[: site.output]) if isinstance(sizes, list) else sizes * site.output
    return _slice(site, x, dim, start, start + site.shape[dim])


@rule("aten.select_scatter", meaning="assign")
def _select_scatter(site: Site, x: Any, part: Any, dim: int, index: Any) -> Wiring:
    written = Assignment(site.shape, _key(site, x, dim, index), site.shape_of(part))
    return site.wire(written, x, part)


@rule("aten.slice_scatter", meaning="assign")
def _slice_scatter(
    site: Site, x: Any, part: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Wiring:
    return _select_scatter(site, x, part, dim, slice(start, end, step))


@rule("aten.select_backward", meaning="pad")
def _select_backward(site: Site, gradient: Any, shape: Any, dim: int, index: Any) -> Wiring:
    key = (*[slice(None)] * (dim % len(shape)), index)
    return site.wire(Reversed(Indexing(site.shape, key)), gradient)


@rule("aten.slice_backward", meaning="pad")
def _slice_backward(site: Site, gradient: Any, shape: Any, dim: int, *bounds: Any) -> Wiring:
    return _select_backward(site, gradient, shape, dim, slice(*bounds))


def _moves(site: Site, *_: Any, **__: Any) -> Wiring:
    return moved(site, 0)


for _name in _MOVES.split():
    rule(*aten(_name), meaning=_name)(_moves)
rule("aten.cat", meaning="concatenate")(_moves)
rule("aten.repeat", meaning="tile")(_moves)
rule(*aten(_PADS), meaning="pad")(_moves)
rule(*aten(_NEAREST), meaning="resize")(_moves)


@rule("aten.constant_pad_nd", meaning="pad")
def _pad(site: Site, *_: Any) -> Wiring:
    return moved(site, 0, 2)


@rule("aten.diagonal_scatter", meaning="assign")
def _diagonal_scatter(site: Site, *_: Any) -> Wiring:
    return moved(site, 0, 1)


def _undo(site: Site, gradient: Any, name: str, *settings: Any) -> Wiring:
    """Wire the gradient of a movement, whose input had the shape of this output."""
    forward = Movement([site.shape], lambda p: MOVES[name](p, *settings))
    if forward.shape != site.shape_of(gradient):
        raise Unsure("The gradient does not have the shape of the result.")
    return site.wire(Reversed(forward), gradient)


@rule(*(f"aten.{name}_backward" for name in _PADS.split()), meaning="sum")
def _pad_backward(site: Site, gradient: Any, x: Any, padding: Any) -> Wiring:
    return _undo(site, gradient, name_of(site).removesuffix("_backward"), padding)


@rule(*(f"aten.{name}_backward" for name in _NEAREST.split()), meaning="sum")
def _nearest_backward(site: Site, gradient: Any, size: Any, shape: Any, *scales: Any) -> Wiring:
    return _undo(site, gradient, name_of(site).removesuffix("_backward"), size, *scales)


@rule("aten.unfold_backward", meaning="sum")
def _unfold_backward(site: Site, gradient: Any, shape: Any, *settings: Any) -> Wiring:
    return _undo(site, gradient, "unfold", *settings)


@rule("aten.col2im", meaning="sum")
def _fold(site: Site, columns: Any, size: Any, *settings: Any) -> Wiring:
    return _undo(site, columns, "im2col", *settings)


@rule("aten.glu")
def _glu(site: Site, x: Any, dim: int = -1) -> Wiring:
    axes, at = list(range(len(site.shape))), dim % len(site.shape)
    halves = (*site.shape[:at], 2, *site.shape[at:])
    return labelled(site, axes, (x, [*axes[:at], "half", *axes[at:]], halves))


@rule("aten.glu_backward")
def _glu_backward(site: Site, gradient: Any, x: Any, dim: int) -> Wiring:
    shape = site.shape_of(gradient)
    axes, at = list(range(len(shape))), dim % len(shape)
    halves = (*shape[:at], 2, *shape[at:])
    result, given = [*axes[:at], "made", *axes[at:]], [*axes[:at], "read", *axes[at:]]
    return labelled(site, result, (gradient, axes), (x, given, halves), shape=halves)
