"""Sliding windows: convolution and pooling in any number of dimensions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorviz.ops.call import Index, Indices, Mask
from tensorviz.ops.families.base import Family, Shape, grid, union

__all__ = ["Windows"]

PerAxis = int | Sequence[int]


class Windows(Family):
    """A window of `size` slides over the last `len(size)` axes.

    Along an axis, tap `t` of output `o` reads `(o * stride + t * dilation - padding) / spread`,
    if that is a whole position inside the input.

    Parameters
    ----------
    shape, result
        The shapes of the input and of the output.
    padding
        The padding on the low side. That on the high side follows from `result`.
    weight
        The shape of a second slot. `(O, C / groups, *size)` mixes the channels, which lie on the
        axis before the sliding ones; `size` alone is one kernel for every leading index.
        Without it, this is pooling.
    spread
        The dilation of the input, as in a transposed convolution.
    flipped
        Whether tap `t` meets the weight counted from the far end, as in a true convolution.
    transposed
        Whether the weight is laid out as `(C, O / groups, *size)`.
    padded_taps
        Whether a weight that lies over padding still feeds, because it multiplies a zero.
    """

    def __init__(
        self,
        shape: Shape,
        result: Shape,
        size: Sequence[int],
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        *,
        weight: Shape | None = None,
        groups: int = 1,
        spread: PerAxis = 1,
        flipped: bool = False,
        transposed: bool = False,
        padded_taps: bool = False,
    ) -> None:
        self.shapes = (shape,) if weight is None else (shape, weight)
        self.shape = result
        self.size = tuple(size)
        self.stride, self.padding, self.dilation, self.spread = (
            tuple(np.broadcast_to(setting, len(size)).tolist())
            for setting in (stride, padding, dilation, spread)
        )
        self.weight = weight
        self.groups = groups
        self.flipped = flipped
        self.transposed = transposed
        self.padded_taps = padded_taps
        self.mixes_channels = weight is not None and len(weight) > len(size)
        self._lead = len(shape) - len(size)

    def terms(self, index: Index) -> list[Indices]:
        """Return, per slot, the factor of each term that reads the input and not its padding."""
        return [grid(choices) for choices in self._choices(index, padded=False)]

    def sources(self, index: Index) -> list[Indices]:
        return [
            grid([np.sort(c) if isinstance(c, np.ndarray) else c for c in choices])
            for choices in self._choices(index, self.padded_taps)
        ]

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        fed = []
        if (mask := marked[0]) is not None:
            mask = self._mix(mask, self.shape)
            fed.append(self._slide(mask, "input", "output", self.shape))
        if self.weight is not None and (mask := marked[1]) is not None:
            if self.mixes_channels:
                mask = np.asarray(self._by_output(mask).any(axis=1))
            fed.append(self._slide(mask, "weight", "output", self.shape))
        return union(fed, self.shape)

    def backward(self, marked: Mask) -> list[Mask | None]:
        shape = self.shapes[0]
        read = self._mix(self._slide(marked, "output", "input", shape), shape)
        if self.weight is None:
            return [read]
        used = np.asarray(marked.any(axis=tuple(range(self._lead - self.mixes_channels))))
        used = self._slide(used, "output", "weight", self.size)
        if self.mixes_channels and self.transposed:
            grouped = used.reshape(self.groups, -1, *self.size)
            used = grouped.repeat(self.weight[0] // self.groups, axis=0)
        elif self.mixes_channels:
            used = used[:, None].repeat(self.weight[1], axis=1)
        return [read, used]

    def _reads(self, axis: int, outputs: Any, taps: Any) -> tuple[Indices, Mask]:
        """Return the input positions under these taps, and which of them exist."""
        at = outputs * self.stride[axis] + taps * self.dilation[axis] - self.padding[axis]
        at, between = np.divmod(at, self.spread[axis])
        return at, (between == 0) & (at >= 0) & (at < self.shapes[0][self._lead + axis])

    def _choices(self, index: Index, padded: bool) -> list[list[Any]]:
        """Return, per slot and axis, the positions that one output element uses."""
        read: list[Any] = list(index[: self._lead])
        used: list[Any] = []
        if self.mixes_channels:
            within = np.arange(self.shapes[0][self._lead - 1] // self.groups)
            group, member = divmod(read[-1], self.shape[self._lead - 1] // self.groups)
            channels = group * len(within) + within
            used = [channels, member] if self.transposed else [read[-1], within]
            read[-1] = channels
        for axis, size in enumerate(self.size):
            taps = np.arange(size)
            at, inside = self._reads(axis, index[self._lead + axis], taps)
            read.append(at[inside])
            used.append((taps[::-1] if self.flipped else taps)[inside | padded])
        return [read, used][: len(self.shapes)]

    def _slide(self, mask: Mask, start: str, end: str, shape: Shape) -> Mask:
        """Carry a mask between the input, the weight and the output, one axis at a time."""
        for axis, size in enumerate(self.size):
            back = axis - len(self.size)
            lanes = np.moveaxis(mask, back, 0)
            moved = np.zeros((shape[back], *lanes.shape[1:]), bool)
            outputs = np.arange(self.shape[back])
            for tap in range(size):
                at, inside = self._reads(axis, outputs, tap)
                inside |= self.padded_taps and "weight" in (start, end)
                places: dict[str, Any] = {
                    "input": at[inside],
                    "output": outputs[inside],
                    "weight": size - 1 - tap if self.flipped else tap,
                }
                carried = lanes[places[start]]
                moved[places[end]] |= carried.any(axis=0) if end == "weight" else carried
            mask = np.moveaxis(moved, 0, back)
        return mask

    def _mix(self, mask: Mask, shape: Shape) -> Mask:
        """Let each group of channels mark that whole group among the channels of `shape`."""
        if not self.mixes_channels:
            return mask
        axis = self._lead - 1
        members = mask.shape[axis] // self.groups
        grouped = mask.reshape(*mask.shape[:axis], self.groups, members, *mask.shape[axis + 1 :])
        return np.repeat(grouped.any(axis=axis + 1), shape[axis] // self.groups, axis)

    def _by_output(self, weight: Mask) -> Mask:
        """Lay a mask of the weight out as `(O, C / groups, *size)`."""
        if not self.transposed:
            return weight
        grouped = weight.reshape(self.groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        return grouped.reshape(-1, *grouped.shape[2:])
