"""Tensors on a GPU. Their blocks are reduced where they are, and only results are copied.

The functions that visit blocks take a `DeviceBlock` in place of an array. They work on it with the
framework's own namespace, a block at a time, so that no temporary has the size of the tensor.
"""

import contextlib
import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tensorviz.core.blocks import Box, Shape, split, unravel
from tensorviz.core.dtypes import Array, plain_dtype
from tensorviz.core.kinds import Kind
from tensorviz.core.sources.source import Source, Visit

__all__ = ["Device", "DeviceBlock", "DeviceSource", "on_device"]


# A block's temporaries take up to about 32 bytes for each element.
_FEWEST_BLOCKS = 32
_SMALLEST_BLOCK = 2**16
_LARGEST_BLOCK = 2**22


@dataclass(frozen=True)
class Device:
    """A framework's way of computing on a device.

    Attributes
    ----------
    place
        The framework's name for the device. Tensors in equal places can meet in one op.
    xp
        Its functions, spelled as NumPy's are, and taking NumPy's dtypes.
    to_host
        Copies an array into NumPy.
    scope
        The context in which to compute.
    """

    place: Any
    xp: Any
    to_host: Callable[[Any], Array]
    scope: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext


@dataclass(frozen=True, eq=False)
class DeviceBlock:
    """A block on a device, whose elements have the NumPy dtype `dtype`."""

    values: Any
    dtype: np.dtype[Any]
    device: Device

    @property
    def shape(self) -> Shape:
        return tuple(self.values.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, index: tuple[Any, ...]) -> "DeviceBlock":
        """Drop and reverse axes, as `Source.select` does. PyTorch has no negative steps."""
        values = self.values[tuple(e if isinstance(e, int) else slice(None) for e in index[:-1])]
        kept = [entry for entry in index if isinstance(entry, slice)]
        if backward := tuple(axis for axis, entry in enumerate(kept) if entry.step < 0):
            values = self.device.xp.flip(values, backward)
        return replace(self, values=values)

    def real(self) -> Any:
        """Do on the device what `dtypes.real` does."""
        xp, dtype = self.device.xp, plain_dtype(self.dtype)
        if dtype.kind != "c":
            return xp.asarray(self.values, dtype=dtype)
        values = xp.asarray(self.values, dtype=np.dtype(complex))
        size = xp.abs(values)
        size = xp.where(xp.isfinite(values) & xp.isinf(size), float(np.finfo(float).max), size)
        return xp.where(xp.isnan(values), math.nan, size)

    def mask(self, kind: Kind) -> Any:
        """Mark the elements of a kind."""
        xp, values = self.device.xp, self.real()
        is_float = plain_dtype(self.dtype).kind in "fc"
        if kind == "zero":
            # Test the bits, since XLA may compare subnormals equal to zero.
            return (_bits(values, xp) << 1 if is_float else values) == 0
        if kind == "masked" or not is_float:
            return xp.zeros_like(values, dtype=xp.bool)
        if kind in ("posinf", "neginf"):
            return values == (math.inf if kind == "posinf" else -math.inf)
        if kind == "nonfinite":
            return ~xp.isfinite(values)
        return xp.isnan(values) if kind == "nan" else xp.isinf(values)

    def count(self, kind: Kind) -> int:
        """Count the elements of a kind."""
        return int(self.device.xp.count_nonzero(self.mask(kind)))

    def offsets(self, mask: Any) -> Any:
        """Give the positions in this block, in C order, at which a mask is true."""
        return self.device.xp.flatnonzero(mask)

    def take(self, offsets: Array) -> Array:
        """Copy the elements at some positions in C order."""
        index = tuple(unravel(offsets, self.shape).T)
        return self.device.to_host(self.values[index]).reshape(-1)

    def to_host(self) -> Array:
        """Copy the whole block."""
        return self.device.to_host(self.values)

    def bits(self) -> Any:
        """View the elements as integers."""
        return _bits(self.values, self.device.xp)

    def checksum(self) -> int:
        """Give a number that changes when a value changes or moves."""
        xp, flat = self.device.xp, self.values.reshape(-1)
        words = xp.asarray(_bits(flat, xp), dtype=np.dtype(np.int64))
        mixed = (words ^ (words >> 32)) * (2 * xp.cumsum(xp.ones_like(words), 0) + 0x5851F42D)
        return int((mixed ^ (mixed >> 29)).sum())


def _bits(values: Any, xp: Any) -> Any:
    return values.view(getattr(xp, f"int{8 * min(values.itemsize, 8)}"))


@dataclass(eq=False, repr=False)
class DeviceSource(Source):
    """A tensor on a device. `blocks` is the same tensor, but `fetch` gives a `DeviceBlock`."""

    blocks: Source = field(kw_only=True)
    device: Device = field(kw_only=True)

    def _sliced(self, index: list[int | slice], **fields: Any) -> Source:
        return replace(self, blocks=self.blocks.select(tuple(index)), **fields)

    def _is_one_block(self) -> bool:
        return False

    def _visits[Partial](
        self, function: Callable[..., Partial], sources: Sequence[Source]
    ) -> Generator[Visit[Partial] | None]:
        place = self.device.place
        here = [
            s.blocks for s in sources if isinstance(s, DeviceSource) and s.device.place == place
        ]
        if len(here) < len(sources):  # Tensors on different devices are both copied to the host.
            yield from super()._visits(function, sources)
            return
        most = min(max(self.size // _FEWEST_BLOCKS, _SMALLEST_BLOCK), _LARGEST_BLOCK)
        # In the caller's thread, so that this work queues behind the caller's, on its stream.
        for number, box in enumerate(split(self.shape, most, self.order)):
            with self.device.scope():
                blocks = [source.fetch(box) for source in here]
                result = function(tuple(part.start for part in box), *blocks)
            yield Visit(number, blocks[0].size, result)


def on_device(source: Source, take: Callable[[Box], Any], device: Device) -> DeviceSource:
    """Have a source's scans run on a device, where `take` gives a box of it."""

    def fetch(box: Box) -> Any:
        return DeviceBlock(take(box), source.dtype, device)

    return DeviceSource(
        *(source.shape, source.dtype, source.fetch, source.dtype_name),
        order=source.order,
        volatile=source.volatile,
        blocks=Source(source.shape, source.dtype, fetch),
        device=device,
    )
