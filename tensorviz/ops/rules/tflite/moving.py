"""Builtins that only move elements."""

from typing import Any

import numpy as np

from tensorviz.ops import Site, Wiring
from tensorviz.ops.families import Assignment, Indexing, Reshape, Transpose
from tensorviz.ops.rules.decorators import builtin
from tensorviz.ops.rules.jax.indexing import fitted_box


def _numbers(site: Site, argument: Any) -> list[int]:
    numbers: list[int] = site.array(argument).ravel().tolist()
    return numbers


def _index(site: Site, x: Any, axis: int, key: Any) -> Wiring:
    shape = site.shape_of(x)
    return site.wire(Indexing(shape, (*[slice(None)] * (axis % len(shape)), key)), x)


@builtin("RESHAPE SQUEEZE EXPAND_DIMS")
def _reshape(site: Site, x: Any, *shape: Any, **_: Any) -> Wiring:
    return site.wire(Reshape(site.shape_of(x), site.shape), x)


@builtin("TRANSPOSE")
def _transpose(site: Site, x: Any, axes: Any, **_: Any) -> Wiring:
    return site.wire(Transpose(site.shape_of(x), _numbers(site, axes)), x)


@builtin("BROADCAST_TO")
def _broadcast(site: Site, x: Any, shape: Any, **_: Any) -> Wiring:
    return site.elementwise(x)


@builtin("FILL:full")
def _fill(site: Site, shape: Any, value: Any, **_: Any) -> Wiring:
    return site.elementwise(value)


@builtin("TILE")
def _tile(site: Site, x: Any, counts: Any, **_: Any) -> Wiring:
    return site.move(lambda x: np.tile(x, _numbers(site, counts)), x)


@builtin("REVERSE_V2:flip")
def _reverse(site: Site, x: Any, axes: Any, **_: Any) -> Wiring:
    return site.move(lambda x: np.flip(x, tuple(_numbers(site, axes))), x)


@builtin("CONCATENATION:concatenate")
def _concatenate(site: Site, *parts: Any, axis: int = 0, **_: Any) -> Wiring:
    return site.move(lambda *parts: np.concatenate(parts, axis), *parts)


@builtin("PACK:stack")
def _pack(site: Site, *parts: Any, axis: int = 0, **_: Any) -> Wiring:
    return site.move(lambda *parts: np.stack(parts, axis), *parts)


@builtin("UNPACK:unstack")
def _unpack(site: Site, x: Any, axis: int = 0, **_: Any) -> Wiring:
    return _index(site, x, axis, site.output)


@builtin("SPLIT SPLIT_V:split")
def _split(site: Site, *operands: Any, **_: Any) -> Wiring:
    x, axis = operands[::-1] if len(operands) == 2 else operands[::2]
    (along,) = _numbers(site, axis)
    start = sum(part.shape[along] for part in site.call.outputs[: site.output])
    return _index(site, x, along, slice(start, start + site.shape[along]))


@builtin("SLICE")
def _slice(site: Site, x: Any, begin: Any, size: Any, **_: Any) -> Wiring:
    starts = _numbers(site, begin)
    key = tuple(slice(start, start + n) for start, n in zip(starts, site.shape, strict=True))
    return site.wire(Indexing(site.shape_of(x), key), x)


@builtin("STRIDED_SLICE:slice")
def _strided_slice(site: Site, x: Any, *bounds: Any, offset: bool = False, **masks: Any) -> Wiring:
    key: list[Any] = []
    for axis, (start, stop, step) in enumerate(
        zip(*(_numbers(site, b) for b in bounds), strict=True)
    ):
        on = {name for name, mask in masks.items() if "Mask" in name and mask >> axis & 1}
        if on & {"ellipsisMask", "newAxisMask"}:
            key.append(... if "ellipsisMask" in on else None)
        elif "shrinkAxisMask" in on:
            key.append(0 if "beginMask" in on else start)
        else:
            stop += start * offset
            key.append(
                slice(None if "beginMask" in on else start, None if "endMask" in on else stop, step)
            )
    return site.wire(Indexing(site.shape_of(x), tuple(key)), x)


@builtin("PAD PADV2:pad")
def _pad(site: Site, x: Any, widths: Any, fill: Any = 0, **_: Any) -> Wiring:
    margins = site.array(widths)
    return site.move(lambda x, fill: np.pad(x, margins, constant_values=fill.item()), x, fill)


@builtin("MIRROR_PAD:pad")
def _mirror(site: Site, x: Any, widths: Any, mode: int = 0, **_: Any) -> Wiring:
    return site.move(lambda x: np.pad(x, site.array(widths), "symmetric" if mode else "reflect"), x)


@builtin("GATHER:getitem")
def _gather(site: Site, x: Any, at: Any, axis: int = 0, batchDims: int = 0, **_: Any) -> Wiring:
    shape, indices = site.shape_of(x), site.array(at)
    if not batchDims:
        return _index(site, x, axis, indices)
    batch = indices.shape[:batchDims]

    def gather(x: Any) -> Any:
        along = axis % len(shape) - len(batch)
        taken = [np.take(x[member], indices[member], along) for member in np.ndindex(batch)]
        return np.reshape(taken, site.shape)

    return site.move(gather, x)


@builtin("DYNAMIC_UPDATE_SLICE:assign")
def _update(site: Site, x: Any, update: Any, starts: Any, **_: Any) -> Wiring:
    sizes = site.shape_of(update)
    key = fitted_box(site.shape, _numbers(site, starts), sizes)
    return site.wire(Assignment(site.shape, key, sizes), x, update)


@builtin("EMBEDDING_LOOKUP:getitem")
def _look_up(site: Site, at: Any, table: Any, **_: Any) -> Wiring:
    return _index(site, table, 0, site.array(at))


@builtin("GATHER_ND:getitem")
def _gather_points(site: Site, x: Any, at: Any, **_: Any) -> Wiring:
    return site.wire(Indexing(site.shape_of(x), tuple(np.moveaxis(site.array(at), -1, 0))), x)


@builtin("TOPK_V2:top_k", reads=True)
def _top(site: Site, x: Any, count: Any, **_: Any) -> Wiring:
    order = site.call.outputs[1].load()
    return site.move(lambda x: np.take_along_axis(x, order, -1), x)


@builtin("DEPTH_TO_SPACE SPACE_TO_DEPTH")
def _shuffle(site: Site, x: Any, blockSize: int, **_: Any) -> Wiring:
    n, height, width, _channels = site.shape_of(x)
    split = (height // blockSize, blockSize, width // blockSize, blockSize)
    if "DEPTH_TO" in site.call.op:
        split = (height, width, blockSize, blockSize)
    return site.move(lambda x: x.reshape(n, *split, -1).swapaxes(2, 3).reshape(site.shape), x)


@builtin("SPACE_TO_BATCH_ND")
def _to_batch(site: Site, x: Any, block: Any, widths: Any, **_: Any) -> Wiring:
    steps, margins = _numbers(site, block), [(0, 0), *site.array(widths), (0, 0)]

    def deal(x: Any, fill: Any) -> Any:
        padded = np.pad(x, margins, constant_values=fill.item())
        return np.concatenate([padded[key] for key in _phases(steps)])

    return site.move(deal, x, 0)


@builtin("BATCH_TO_SPACE_ND")
def _to_space(site: Site, x: Any, block: Any, crops: Any, **_: Any) -> Wiring:
    steps, starts = _numbers(site, block), site.array(crops)[:, 0]

    def weave(x: Any) -> Any:
        keys = _phases(steps)
        whole = np.empty((site.shape[0], *np.multiply(x.shape[1:-1], steps), x.shape[-1]), x.dtype)
        for key, part in zip(keys, np.split(x, len(keys)), strict=True):
            whole[key] = part
        return whole[:, *map(slice, starts, starts + site.shape[1:-1])]

    return site.move(weave, x)


def _phases(steps: list[int]) -> list[tuple[slice, ...]]:
    """Give the keys that take every `steps`-th pixel of a batch, from each possible start."""
    return [
        (slice(None), *(slice(start, None, step) for start, step in zip(at, steps, strict=True)))
        for at in np.ndindex(*steps)
    ]
