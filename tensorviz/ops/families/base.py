"""What every family of relations shares."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensorviz.ops.call import Index, Indices, Mask, Relation

__all__ = ["Family", "Shape", "axes_of", "grid", "none", "one", "unbroadcast", "union"]

Shape = tuple[int, ...]


class Family(Relation):
    """A relation between slots of known shapes and one output, whatever the framework.

    Attributes
    ----------
    shapes
        The shape of each slot.
    shape
        The shape of the output.
    """

    shapes: tuple[Shape, ...]
    shape: Shape

    def sources(self, index: Index) -> list[Indices]:
        marked = np.zeros(self.shape, bool)
        marked[index] = True
        return self.feeding(marked)

    def feeding(self, marked: Mask) -> list[Indices]:
        """Return, per slot, the indices of the elements that feed any marked output element."""
        return [
            none(len(shape)) if mask is None else np.argwhere(mask)
            for shape, mask in zip(self.shapes, self.backward(marked), strict=True)
        ]


def none(ndim: int) -> Indices:
    """Return no indices."""
    return np.empty((0, ndim), np.int64)


def one(index: Sequence[int]) -> Indices:
    """Return a single index as a `(1, ndim)` array."""
    return np.array([index], np.int64)


def grid(choices: Sequence[Any]) -> Indices:
    """Return, in C order, every index that takes one of each axis's choices (ints or arrays)."""
    free = [axis for axis, choice in enumerate(choices) if isinstance(choice, np.ndarray)]
    indices = np.empty((*(len(choices[axis]) for axis in free), len(choices)), np.int64)
    for axis, choice in enumerate(choices):
        trailing = len(free) - 1 - free.index(axis) if axis in free else 0
        indices[..., axis] = choice.reshape(-1, *[1] * trailing) if trailing else choice
    return indices.reshape(prod(indices.shape[:-1]), len(choices))


def union(masks: Iterable[Mask | None], shape: Shape) -> Mask:
    """Return a new mask of `shape` that is true where any of the masks, broadcast, is."""
    result = np.zeros(shape, bool)
    for mask in masks:
        if mask is not None:
            result |= mask
    return result


def unbroadcast(mask: Mask, shape: Shape) -> Mask:
    """Fold a mask back onto a shape that was broadcast to it."""
    extra = mask.ndim - len(shape)
    stretched = [extra + axis for axis, size in enumerate(shape) if size == 1]
    return np.asarray(mask.any(axis=(*range(extra), *stretched))).reshape(shape)


def axes_of(axes: Any, ndim: int) -> tuple[int, ...]:
    """Return axes sorted and counted from the front. `None` is all of them."""
    if axes is None or ndim == 0:
        return tuple(range(ndim))
    return tuple(sorted(normalize_axis_tuple(axes, ndim)))
