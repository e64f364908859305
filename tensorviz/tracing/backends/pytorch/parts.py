"""Views between complex numbers and their real and imaginary parts."""

from collections.abc import Sequence

import numpy as np

from tensorviz.ops.call import Index, Indices, Mask, Relation
from tensorviz.tracing.backends.pytorch.values import TorchValue
from tensorviz.tracing.model.aliasing import Alias, Layout

__all__ = ["PartsAlias"]


class PartsAlias(Relation):
    """An `Alias` in which each tensor has one more axis: two parts if complex, or else one."""

    def __init__(self, layers: Sequence[TorchValue], target: TorchValue) -> None:
        *self._layers, self._target = map(_in_parts, (*layers, target))
        self._parts = Alias(self._layers, self._target)

    def sources(self, index: Index) -> list[Indices]:
        found = [self._parts.sources((*index, part)) for part in range(self._target.shape[-1])]
        return [np.unique(np.vstack(each)[:, :-1], axis=0) for each in zip(*found, strict=True)]

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        parts = [None if mask is None else mask[..., None] for mask in marked]
        return np.asarray(self._parts.forward(parts).any(axis=-1))

    def backward(self, marked: Mask) -> list[Mask | None]:
        parts = self._parts.backward(np.broadcast_to(marked[..., None], self._target.shape))
        return [None if mask is None else np.asarray(mask.any(axis=-1)) for mask in parts]


def _in_parts(value: TorchValue) -> Layout:
    address, shape, strides, size = value.layout
    count = 2 if value.dtype.kind == "c" else 1
    return Layout(address, (*shape, count), (*strides, size // count), size // count)
