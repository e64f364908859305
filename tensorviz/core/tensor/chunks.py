"""Compute an array of any layout in flat, contiguous runs, on every CPU."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensorviz.core.blocks import flatten, ravel, split
from tensorviz.core.pool import imap

__all__ = ["Chunk", "write_runs"]


_RUN = 2**20


@dataclass(frozen=True)
class Chunk:
    """Consecutive elements, in C order from position `start`, that `index` selects."""

    start: int
    index: tuple[Any, ...]

    def read(self, array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
        """Give these elements flat, contiguous and read-only, so that a kernel compiles once."""
        return flatten(array[self.index].astype(dtype, copy=False))


def write_runs[Result](
    out: NDArray[Any], dtype: DTypeLike, write: Callable[[NDArray[Any], Chunk], Result]
) -> list[Result]:
    """Have `write` fill each run of `out`, which it sees as a flat array of `dtype`."""

    def task(run: Chunk) -> Result:
        block = out[run.index]
        if block.dtype == dtype and block.flags.c_contiguous and block.flags.aligned:
            return write(block.reshape(-1), run)
        flat = np.empty(block.size, dtype)
        result = write(flat, run)
        with np.errstate(over="ignore"):  # as a kernel's own conversions do
            block[...] = flat.reshape(block.shape)
        return result

    return list(imap(task, _runs(out.shape)))


def _runs(shape: tuple[int, ...]) -> Iterator[Chunk]:
    for box in split(shape, _RUN):
        corner = np.array([side.start for side in box], np.int64)
        yield Chunk(int(ravel(corner, shape)), (*box, ...))
