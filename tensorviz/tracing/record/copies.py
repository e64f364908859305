"""Copy large arrays cheaply, and compare an array with its copy."""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = ["Copier", "matches"]

_SLAB = 2**24
_BEFORE_SLABS = 2**20  # bytes copied before slabs are used, so that a short trace has none
_IN_CACHE = 2**17
_LINE = 64


class Copier:
    """Copies into slabs, which get huge pages: a page fault costs more than copying the page."""

    def __init__(self, memory: int) -> None:
        self._size = _SLAB if memory >= 8 * _SLAB else 0
        self._free = np.empty(0, np.uint8)
        self._copied = 0
        self.spare: list[NDArray[np.uint8]] = []

    def __call__(self, x: NDArray[Any]) -> bytes | memoryview:
        """Give the array's bytes in C order."""
        size = x.nbytes
        self._copied += size
        if not self._size or self._copied < _BEFORE_SLABS:
            return x.tobytes()
        if size > self._size // 4:
            self.spare.clear()
            room = np.empty(size, np.uint8)
        else:
            if size > self._free.size:
                self._free = self._slab()
            room, self._free = self._free[:size], self._free[size + -size % _LINE :]
        np.ndarray(x.shape, x.dtype, room)[...] = x
        return room.data

    def _slab(self) -> NDArray[np.uint8]:
        """Reuse a slab whose copies are gone. If freed, malloc would split it up."""
        memory = self.spare.pop() if self.spare else np.empty(self._size, np.uint8)
        slab = np.frombuffer(memory.data, np.uint8)
        weakref.finalize(slab, self.spare.append, memory).atexit = False
        return slab


def matches(copy: bytes | memoryview, x: NDArray[Any]) -> bool:
    """Tell whether an array has these very bytes, in C order."""
    if len(copy) != x.nbytes:
        return False
    if len(copy) <= _IN_CACHE and isinstance(copy, memoryview):
        return x.tobytes().startswith(copy)
    if isinstance(copy, memoryview) and x.itemsize in (1, 2, 4, 8):
        words = x.view(f"u{x.itemsize}")
        return bool((np.ndarray(x.shape, words.dtype, copy) == words).all())
    # `startswith` compares with a buffer at memory speed, and copies nothing.
    buffer: Any = x if x.flags.c_contiguous else x.tobytes()
    return bytes(copy).startswith(buffer)
