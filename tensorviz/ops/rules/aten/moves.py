"""ATen's ops that only move elements, written in NumPy so that a saved trace needs no PyTorch.

Each takes the arguments of its op's schema. It is run on arrays of positions, in which 0 stands
for no element.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorviz.ops import Site, Unsure, Wiring
from tensorviz.ops.arguments import map_leaves
from tensorviz.ops.call import Indices, Operand
from tensorviz.ops.rules.aten.helpers import name_of

__all__ = ["MOVES", "gather", "moved"]

Sizes = Sequence[int]


def moved(site: Site, *slots: int) -> Wiring:
    """Wire an op that only moves the arguments at these positions. A constant may be one."""
    args = site.call.args
    slots = tuple([slot for slot in slots if slot < len(args)])

    def move(*positions: Any) -> Any:
        given = dict(zip(slots, positions, strict=True))
        load = partial(map_leaves, lambda x: site.array(x) if isinstance(x, Operand) else x)
        filled = [given[i] if i in given else load(x) for i, x in enumerate(args)]
        return np.reshape(MOVES[name_of(site)](*filled, **site.call.kwargs), site.shape)

    return site.move(move, *(args[slot] for slot in slots))


def gather(x: Indices, dim: int, index: Indices, sparse_grad: bool = False) -> Indices:
    if not index.size:
        return np.zeros(index.shape, np.int64)
    key: list[Any] = list(np.indices(index.shape or (1,), sparse=True))
    key[dim] = index
    return np.reshape(np.atleast_1d(x)[tuple(key)], index.shape)


def _written(x: Indices, places: Indices, part: Any) -> Indices:
    """Give a copy of `x` with `part` at some flat positions."""
    x = np.array(x, order="C")
    x.reshape(-1)[places] = part
    return x


def _places(x: Indices) -> Indices:
    return np.arange(x.size).reshape(x.shape)


def _scatter(x: Indices, dim: int, index: Indices, part: Indices) -> Indices:
    part = (
        part[tuple(map(slice, index.shape or (1,)))] if part.ndim and index.size else part.flat[:1]
    )
    return _written(x, gather(_places(x), dim, np.atleast_1d(index)), part)


def _index_copy(x: Indices, dim: int, index: Indices, part: Indices) -> Indices:
    return _written(x, _places(np.atleast_1d(x)).take(index.ravel(), dim), part)


def _masked_scatter(x: Indices, mask: Indices, part: Indices) -> Indices:
    x, mask = np.broadcast_arrays(x, mask)
    return _written(x, places := np.flatnonzero(mask), part.ravel()[: len(places)])


def _masked_select(x: Indices, mask: Indices) -> Indices:
    return np.extract(*np.broadcast_arrays(mask, x))


def _masked_scatter_backward(gradient: Indices, mask: Indices, shape: Sizes) -> Indices:
    chosen = _masked_select(gradient, mask)
    return _written(np.zeros(shape, np.int64), np.arange(len(chosen)), chosen)


def _diagonal_scatter(x: Indices, part: Indices, *diagonal: int) -> Indices:
    return _written(x, _places(x).diagonal(*diagonal), part)


def _diag_embed(x: Indices, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Indices:
    side = x.shape[-1] + abs(offset)
    blank = np.moveaxis(np.zeros((*x.shape[:-1], side, side), np.int64), (-2, -1), (dim1, dim2))
    return _diagonal_scatter(blank, x, offset, dim1, dim2)


def _block_diag(parts: Sequence[Indices]) -> Indices:
    blocks = [np.atleast_2d(part) for part in parts]
    ends = np.cumsum([block.shape[1] for block in blocks])
    rows = zip(blocks, ends, strict=True)
    return np.vstack([np.pad(b, [(0, 0), (end - b.shape[1], ends[-1] - end)]) for b, end in rows])


def _unfold(x: Indices, dim: int, size: int, step: int) -> Indices:
    if not x.ndim:
        return x.reshape(1)[:size]
    windows = sliding_window_view(x, size, dim % x.ndim)
    return windows.take(range(0, windows.shape[dim % x.ndim], step), dim % x.ndim)


def _im2col(x: Indices, size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Indices:
    x = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(p, p) for p in padding])
    reach = tuple((n - 1) * d + 1 for n, d in zip(size, dilation, strict=True))
    every: Any = (..., *(slice(None, None, n) for n in (*stride, *dilation)))
    windows = np.moveaxis(sliding_window_view(x, reach, (-2, -1))[every], (-2, -1), (-4, -3))
    return np.reshape(windows, (*x.shape[:-3], x.shape[-3] * size[0] * size[1], -1))


def _pad(mode: Any, x: Indices, padding: Sizes, fill: Any = 0) -> Indices:
    """The widths start at the last axis, and a negative one crops."""
    widths = np.reshape([*padding, *[0] * (2 * x.ndim - len(padding))], (-1, 2))[::-1]
    options: Any = {"constant_values": fill} if mode == "constant" else {}
    x = np.pad(x, np.maximum(widths, 0), mode, **options) if x.ndim else x
    crops = zip(np.minimum(widths, 0), x.shape, strict=True)
    return x[tuple(slice(-low, length + high) for (low, high), length in crops)]


def _nearest(offset: float, x: Indices, size: Sizes, *scales: float | None) -> Indices:
    for axis, (count, scale) in enumerate(zip(size, (*scales, None, None, None), strict=False), 2):
        length = x.shape[axis]
        step = np.float32(1 / scale) if scale else np.float32(length) / np.float32(count)
        found = (np.arange(count, dtype=np.float32) + np.float32(offset)) * step
        places = np.minimum(found.astype(np.int64), length - 1)
        # Some kernels ignore the scale if the length stays or doubles, and others do not.
        special = not offset and count in (length, 2 * length)
        if special and (places != np.arange(count) * length // count).any():
            raise Unsure("The result depends on which kernel ran.")
        x = x.take(places, axis)
    return x


def _unpool(x: Indices, indices: Indices, size: Sizes, *_: Any) -> Indices:
    planes = np.zeros((*x.shape[: -len(size)], np.prod(size)), np.int64)
    flat = (*planes.shape[:-1], -1)
    np.put_along_axis(planes, indices.reshape(flat), x.reshape(flat), -1)
    return planes


def _pack(x: Indices, lengths: Indices, batch_first: bool) -> Indices:
    x = x.swapaxes(0, 1) if batch_first else x
    return x[np.arange(len(x))[:, None] < lengths]


def _regrouped(x: Indices, shape: Sizes, *order: int) -> Indices:
    return x.reshape(shape).transpose(order)


# The result is reshaped afterwards, so only the order of its elements matters.
MOVES: dict[str, Callable[..., Any]] = {
    "stack": lambda xs, dim=0: np.stack(xs, dim),
    "cat": lambda xs, dim=0: (
        np.concatenate(kept, dim) if (kept := [x for x in xs if x.size]) else []
    ),
    "repeat": np.tile,
    "flip": lambda x, dims: np.flip(x, tuple(dims)) if x.ndim else x,
    "roll": lambda x, shifts, dims=(): np.roll(x, shifts, tuple(dims) or None),
    "rot90": np.rot90,
    "tril": np.tril,
    "triu": np.triu,
    **dict.fromkeys(("diagonal", "diagonal_copy"), np.diagonal),
    "diag_embed": _diag_embed,
    "diagonal_backward": lambda x, shape, *at: _diagonal_scatter(np.zeros(shape, int), x, *at),
    "diagonal_scatter": _diagonal_scatter,
    "block_diag": _block_diag,
    **dict.fromkeys(("unfold", "unfold_copy"), _unfold),
    "im2col": _im2col,
    "narrow_copy": lambda x, dim, start, n: x.take(range(start, start + n), dim),
    "pixel_shuffle": lambda x, r: _regrouped(x, (-1, r, r, *x.shape[-2:]), 0, 3, 1, 4, 2),
    "pixel_unshuffle": lambda x, r: _regrouped(
        x, (-1, x.shape[-2] // r, r, x.shape[-1] // r, r), 0, 2, 4, 1, 3
    ),
    "channel_shuffle": lambda x, n: _regrouped(x, (len(x), n, x.shape[1] // n, -1), 0, 2, 1, 3),
    "constant_pad_nd": partial(_pad, "constant"),
    **{f"reflection_pad{n}d": partial(_pad, "reflect") for n in (1, 2, 3)},
    **{f"replication_pad{n}d": partial(_pad, "edge") for n in (1, 2, 3)},
    **{f"upsample_nearest{n}d": partial(_nearest, 0) for n in (1, 2, 3)},
    **{f"_upsample_nearest_exact{n}d": partial(_nearest, 0.5) for n in (1, 2, 3)},
    "gather": gather,
    "take": np.take,
    "masked_select": _masked_select,
    **dict.fromkeys(("index_copy", "index_fill"), _index_copy),
    "masked_scatter": _masked_scatter,
    "masked_scatter_backward": _masked_scatter_backward,
    "put": lambda x, index, part, *_: _written(x, index.ravel(), part.ravel()),
    "scatter": _scatter,
    **dict.fromkeys(("max_unpool2d", "max_unpool3d"), _unpool),
    "_pack_padded_sequence": _pack,
}
