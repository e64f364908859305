"""Dask arrays. Work goes to the chunks, on the user's scheduler, and only partials come back."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import dask

from tensorviz.core import adapters
from tensorviz.core.blocks import Box, Shape
from tensorviz.core.dtypes import Array
from tensorviz.core.source import Source

__all__ = ["adapt"]

Partial = TypeVar("Partial")


@dataclass(eq=False, repr=False)
class DaskSource(Source):
    """A tensor whose blocks are the chunks of a Dask array."""

    array: Any = field(kw_only=True)
    remote = True

    def _sliced(self, index: list[int | slice], **fields: Any) -> Source:
        return replace(self, array=self.array[tuple(index)], **fields)

    def _map(
        self, function: Callable[..., Partial], sources: Sequence[Source]
    ) -> Iterator[Partial]:
        spans = [
            itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sides, initial=0)))
            for sides in self.array.chunks
        ]
        boxes = list(itertools.product(*spans))
        chunks = [self._chunks_of(source, boxes) for source in sources]
        tasks = [
            dask.delayed(_visit)(function, tuple(part.start for part in box), *blocks)
            for box, *blocks in zip(boxes, *chunks, strict=True)
            if all(part.stop > part.start for part in box)
        ]
        yield from dask.compute(*tasks)

    def _chunks_of(self, source: Source, boxes: list[Box]) -> list[Any]:
        if isinstance(source, DaskSource):
            return list(source.array.rechunk(self.array.chunks).to_delayed().ravel())
        fetch = dask.delayed(source.fetch)
        return [fetch(box) for box in boxes]


def _visit(function: Callable[..., Partial], origin: Shape, *chunks: Any) -> Partial:
    return function(origin, *(adapters.adapt(chunk).read() for chunk in chunks))


def adapt(x: Any) -> Source:
    """Read an array lazily. One whose shape is unknown is computed once to learn it."""
    x = x.copy()  # Dask arrays can be assigned to, and finding the shape works in place.
    if any(map(math.isnan, x.shape)):
        x.compute_chunk_sizes()

    def fetch(box: Box) -> Array:
        return adapters.adapt(x[box].compute()).read()

    return DaskSource(tuple(map(int, x.shape)), x.dtype, fetch, array=x)
