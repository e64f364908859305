"""Which elements of two arrays are the same memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tensorviz.ops.call import Index, Indices, Mask, Relation

__all__ = ["Alias", "ComplexAlias", "Layout"]


class Layout(NamedTuple):
    """Where an array's elements lie. The address and the strides are in bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Layout":
        return cls(array.__array_interface__["data"][0], array.shape, array.strides, array.itemsize)

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest and the highest address of an element."""
        reaches = [max(n - 1, 0) * s for n, s in zip(self.shape, self.strides, strict=True)]
        return (
            self.address + sum(reach for reach in reaches if reach < 0),
            self.address + sum(reach for reach in reaches if reach > 0),
        )

    def locate(self, index: Index) -> int:
        """Give an element's address."""
        return self.address + sum(i * s for i, s in zip(index, self.strides, strict=True))

    def find(self, address: int) -> Index | None:
        """Give the index of an element at an address, if there is one."""
        rest = address - self.bounds[0]
        if rest < 0 or 0 in self.shape:
            return None
        index = [0] * len(self.shape)
        for axis in sorted(range(len(index)), key=lambda axis: -abs(self.strides[axis])):
            if stride := self.strides[axis]:
                steps = min(rest // abs(stride), self.shape[axis] - 1)
                rest -= steps * abs(stride)
                index[axis] = steps if stride > 0 else self.shape[axis] - 1 - steps
        return None if rest else tuple(index)


@dataclass(frozen=True)
class Alias(Relation):
    """Lay the inputs into memory, each over the one before, and read the output from there.

    With one input this is taking a view. With two it is writing through one.
    """

    layers: Sequence[Layout]
    target: Layout

    @property
    def aligned(self) -> bool:
        """Whether no two elements overlap in part, which all the other methods assume."""
        size, start = self.target.itemsize, self.target.address
        return all(
            layout.itemsize == size
            and not any(n % size for n in (layout.address - start, *layout.strides))
            for layout in (*self.layers, self.target)
        )

    def sources(self, index: Index) -> list[Indices]:
        address = self.target.locate(index)
        sources = [np.empty((0, len(layer.shape)), np.int64) for layer in self.layers]
        for position in reversed(range(len(sources))):
            if (found := self.layers[position].find(address)) is not None:
                sources[position] = np.array([found], np.int64)
                break
        return sources

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        return self.carry([False if mask is None else mask for mask in marked], np.dtype(np.bool_))

    def backward(self, marked: Mask) -> list[Mask | None]:
        *layers, target = self._views(np.dtype(np.bool_))
        target[marked] = True
        masks: list[Mask | None] = []
        for layer in reversed(layers):
            masks.insert(0, layer.copy())
            layer[...] = False
        return masks

    def carry(self, arrays: Sequence[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Compute the output from the inputs' values."""
        *layers, target = self._views(dtype)
        for layer, array in zip(layers, arrays, strict=True):
            layer[...] = array
        return target.copy()

    def _views(self, dtype: np.dtype[Any]) -> list[NDArray[Any]]:
        layouts, size = (*self.layers, self.target), self.target.itemsize
        low = min(layout.bounds[0] for layout in layouts)
        high = max(layout.bounds[1] for layout in layouts)
        memory = np.zeros((high - low) // size + 1, f"V{dtype.itemsize}")
        return [
            as_strided(
                memory[(layout.address - low) // size :],
                layout.shape,
                [stride // size * dtype.itemsize for stride in layout.strides],
            ).view(dtype)
            for layout in layouts
        ]


class ComplexAlias(Relation):
    """An `Alias` between complex numbers and their real and imaginary parts.

    It takes each tensor's layout and whether it is complex, the output's last. Each gets one more
    axis, of two parts or one.
    """

    def __init__(self, tensors: Sequence[tuple[Layout, bool]]) -> None:
        layouts = []
        for (address, shape, strides, size), is_complex in tensors:
            part = size // 2 if is_complex else size
            layouts.append(Layout(address, (*shape, size // part), (*strides, part), part))
        self._parts, self._shape = Alias(layouts[:-1], layouts[-1]), layouts[-1].shape

    def sources(self, index: Index) -> list[Indices]:
        found = [self._parts.sources((*index, part)) for part in range(self._shape[-1])]
        return [np.unique(np.vstack(each)[:, :-1], axis=0) for each in zip(*found, strict=True)]

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        parts = [None if mask is None else mask[..., None] for mask in marked]
        return np.asarray(self._parts.forward(parts).any(axis=-1))

    def backward(self, marked: Mask) -> list[Mask | None]:
        parts = self._parts.backward(np.broadcast_to(marked[..., None], self._shape))
        return [None if mask is None else np.asarray(mask.any(axis=-1)) for mask in parts]
