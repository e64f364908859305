"""Primitives that move elements by a fixed plan."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorviz.ops import Site, Wiring
from tensorviz.ops.families import Composed, Indexing, Labelled, Reshape, Transpose
from tensorviz.ops.rules.decorators import primitive

Axes = Sequence[int]


def _index(site: Site, x: Any, axis: int, key: int | slice) -> Wiring:
    return site.wire(Indexing(site.shape_of(x), (*[slice(None)] * axis, key)), x)


@primitive("broadcast_in_dim:broadcast_to", knows="shape")
def _broadcast(site: Site, x: Any, *, broadcast_dimensions: Axes, **_: Any) -> Wiring:
    axes = range(len(site.shape))
    return site.wire(Labelled([broadcast_dimensions], [site.shape_of(x)], axes, site.shape), x)


@primitive("reshape", knows="new_sizes")
def _reshape(site: Site, x: Any, *, dimensions: Axes | None, **_: Any) -> Wiring:
    if dimensions is None:
        return site.wire(Reshape(site.shape_of(x), site.shape), x)
    turned = Transpose(site.shape_of(x), dimensions)
    return site.wire(Composed(Reshape(turned.shape, site.shape), [turned]), x)


@primitive("squeeze", knows="dimensions")
def _squeeze(site: Site, x: Any, **_: Any) -> Wiring:
    return site.wire(Reshape(site.shape_of(x), site.shape), x)


@primitive("transpose")
def _transpose(site: Site, x: Any, *, permutation: Axes) -> Wiring:
    return site.wire(Transpose(site.shape_of(x), permutation), x)


@primitive("rev:flip")
def _reverse(site: Site, x: Any, *, dimensions: Axes) -> Wiring:
    return site.move(lambda x: np.flip(x, tuple(dimensions)), x)


@primitive("tile")
def _tile(site: Site, x: Any, *, reps: Axes) -> Wiring:
    return site.move(lambda x: np.tile(x, reps), x)


@primitive("slice")
def _slice(
    site: Site, x: Any, *, start_indices: Axes, limit_indices: Axes, strides: Axes | None
) -> Wiring:
    key = tuple(map(slice, start_indices, limit_indices, strides or [1] * len(start_indices)))
    return site.wire(Indexing(site.shape_of(x), key), x)


@primitive("concatenate")
def _concatenate(site: Site, *parts: Any, dimension: int) -> Wiring:
    return site.move(lambda *parts: np.concatenate(parts, dimension), *parts)


@primitive("stack")
def _stack(site: Site, *parts: Any, axis: int) -> Wiring:
    return site.move(lambda *parts: np.stack(parts, axis), *parts)


@primitive("unstack")
def _unstack(site: Site, x: Any, *, axis: int) -> Wiring:
    return _index(site, x, axis, site.output)


@primitive("split")
def _split(site: Site, x: Any, *, sizes: Axes, axis: int) -> Wiring:
    start = sum(sizes[: site.output])
    return _index(site, x, axis, slice(start, start + sizes[site.output]))


@primitive("pad")
def _pad(site: Site, x: Any, fill: Any, *, padding_config: Sequence[Axes]) -> Wiring:
    def pad(x: Any, fill: Any) -> Any:
        # Padding may be negative, so some elements fall outside.
        places = [
            low + np.arange(size) * (between + 1)
            for size, (low, _, between) in zip(x.shape, padding_config, strict=True)
        ]
        inside = [(at >= 0) & (at < size) for at, size in zip(places, site.shape, strict=True)]
        padded = np.full(site.shape, fill)
        padded[np.ix_(*map(np.extract, inside, places))] = x[np.ix_(*inside)]
        return padded

    return site.move(pad, x, fill)
