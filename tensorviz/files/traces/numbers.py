"""The numbers of a trace's values, in chunks of bytes. Memory that is shared is kept once."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tensorviz.core.errors import NotKeptError
from tensorviz.tracing.model import Value

__all__ = ["Chunks", "Position"]

_SMALL = 2**14  # bytes: smaller values share a chunk, so that the zip has few members
_CHUNK = 2**20
_ALIGNMENT = 16


class Position(NamedTuple):
    """Where a value's first element lies. Without `strides`, the rest follow in C order."""

    chunk: int
    start: int
    strides: tuple[int, ...] | None = None


class Chunks:
    """A large value's chunk is a view of its memory, and not a copy."""

    def __init__(self, values: Iterable[Value]) -> None:
        self.chunks: list[Any] = []
        self.positions: dict[Value, Position] = {}
        self._open = -1  # the chunk that small values are added to
        large = []
        for value in values:
            if (copy := value.copy) is not None and len(copy) <= _SMALL and value.order == "C":
                self._add_small(value, copy)
                continue
            try:
                array = value.load()
            except NotKeptError:  # PyTorch freed its storage.
                continue
            if array.nbytes <= _SMALL:
                self._add_small(value, array.tobytes())
            else:
                large.append((byte_bounds(array), value, array))
        self._add_large(large)

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.chunks))

    def _add_small(self, value: Value, data: bytes | memoryview) -> None:
        if self._open < 0 or len(self.chunks[self._open]) > _CHUNK:
            self._open = len(self.chunks)
            self.chunks.append(bytearray())
        chunk = self.chunks[self._open]
        chunk += bytes(-len(chunk) % min(value.dtype.itemsize, _ALIGNMENT))
        self.positions[value] = Position(self._open, len(chunk))
        chunk += data

    def _add_large(self, large: list[tuple[tuple[int, int], Value, NDArray[Any]]]) -> None:
        """In order of address, each array either lies within the last dense one or starts anew."""
        low = high = chunk = 0
        for (start, stop), value, array in sorted(large, key=lambda x: (x[0][0], -x[0][1])):
            if stop > high or not high:
                once = array[tuple(slice(None if stride else 1) for stride in array.strides)]
                dense = once.transpose(np.argsort(once.strides)[::-1])
                if not dense.flags.c_contiguous:  # Its gaps are no part of the trace.
                    self.positions[value] = Position(len(self.chunks), 0)
                    self.chunks.append(_bytes_of(np.ascontiguousarray(array)))
                    continue
                low, high, chunk = start, stop, len(self.chunks)
                self.chunks.append(_bytes_of(dense))
            first = array.__array_interface__["data"][0]
            self.positions[value] = Position(chunk, first - low, array.strides)


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)
