"""The one interface through which every tensor is read."""

import contextlib
import functools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tensorviz.core.blocks import Box, Shape, crop, pieces, split
from tensorviz.core.dtypes import Array, check_dtype
from tensorviz.core.indexing import as_slice, full_index
from tensorviz.core.pool import imap
from tensorviz.core.progress import progress

__all__ = ["Source", "Visit"]


# Blocks depend on the size alone, so that sums do not vary with the number of threads.
_SMALLEST_BLOCK = 2**20
_LARGEST_COPY = 2**21
_LARGEST_VIEW = 2**23
_FEWEST_BLOCKS = 8
# However many CPUs there are, the blocks that have been copied at one time hold about this much.
_BYTES_UNDER_WAY = 2**27


class Visit[Partial](NamedTuple):
    """The result for one block, with the block's place in a fixed order and its size."""

    number: int
    size: int
    result: Partial


@dataclass(eq=False, repr=False)
class Source:
    """A tensor of any framework, as a shape, a dtype and a way to read boxes of it into NumPy.

    Attributes
    ----------
    fetch
        Reads a box: one slice for each axis, within bounds and with a positive step. It may return
        a view. It returns a masked array where entries are missing.
    order
        The axes from the slowest in memory to the fastest, if that is not C order.
    grain
        The shape of the chunks that the tensor is stored in, if any.
    volatile
        Whether it lives in memory that the user's program can write to.
    views
        Whether `fetch` copies nothing, so that blocks may be larger.
    unrounded
        The columns of a table whose integers `dtype` cannot hold, by position, as they are stored.
    """

    shape: Shape
    dtype: np.dtype[Any]
    fetch: Callable[[Box], Array]
    dtype_name: str = ""
    names: tuple[str | None, ...] = ()
    labels: tuple[Any, ...] = ()
    order: Sequence[int] | None = None
    grain: Shape | None = None
    volatile: bool = False
    views: bool = False
    unrounded: tuple[tuple[int, "Source"], ...] = ()
    remote: ClassVar[bool] = False
    """Whether functions are sent to its blocks, so that it must drive a `map` of several."""

    def __post_init__(self) -> None:
        check_dtype(self.dtype)
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        self.dtype_name = self.dtype_name or _name(self.dtype)
        self.names = self.names or (None,) * self.ndim
        self.labels = self.labels or (None,) * self.ndim

    def __repr__(self) -> str:
        return f"<tensor {self.dtype_name} {self.shape}>"

    def label(self, axis: int, position: int) -> str | None:
        """Give the pandas or xarray label of a position, if the axis has labels."""
        labels = self.labels[axis]
        return None if labels is None else str(labels[position])

    def read(self, index: Any = ()) -> Array:
        """Read a basic slice. The result may be a view: do not write to it or keep it."""
        return self._read(self._positions(index))

    def gather(self) -> Array:
        """Read the whole of a tensor that has no gaps, with no other temporary of its size."""
        whole = np.empty(self.shape, self.dtype)
        for _, _, (origin, block) in self.visit(lambda *both: both):
            crop(whole, tuple(map(slice, origin, np.add(origin, block.shape))))[...] = block
        return whole

    def select(self, index: Any) -> "Source":
        """Take a basic slice without reading it."""
        positions = self._positions(index)
        ranges = {axis: taken for axis, taken in enumerate(positions) if isinstance(taken, range)}
        kept = list(ranges)

        def fetch(box: Box) -> Array:
            inner = {axis: ranges[axis][part] for axis, part in zip(kept, box, strict=True)}
            return self._read([inner.get(axis, taken) for axis, taken in enumerate(positions)])

        return self._sliced(
            [as_slice(taken) if isinstance(taken, range) else taken for taken in positions],
            shape=tuple(map(len, ranges.values())),
            fetch=fetch,
            names=tuple(self.names[axis] for axis in kept),
            labels=tuple(_take(self.labels[axis], taken) for axis, taken in ranges.items()),
            order=self.order and [kept.index(axis) for axis in self.order if axis in ranges],
            grain=self.grain and tuple(self.grain[axis] for axis in kept),
            unrounded=(),
        )

    def _sliced(self, index: list[int | slice], **fields: Any) -> "Source":
        """Build the result of `select`. A subclass slices its own fields here too."""
        return replace(self, **fields)

    def map[Partial](
        self, function: Callable[..., Partial], *others: "Source"
    ) -> Iterator[Partial]:
        """Yield `function(origin, block, *blocks of others)` for each block, in a fixed order.

        `origin` is the index of the block's first element, and no block is empty. The function and
        its result must be picklable, because they may travel to where the block is.
        """
        sources = (self, *others)
        if (leader := _leader(sources))._is_one_block():
            whole = tuple(slice(0, length) for length in self.shape)
            return iter([function((0,) * self.ndim, *[source.fetch(whole) for source in sources])])
        visits = self.visit(function, *others)
        in_order = sorted(visits) if leader.remote else visits
        return (visit.result for visit in in_order)

    def visit[Partial](
        self, function: Callable[..., Partial], *others: "Source"
    ) -> Iterator[Visit[Partial]]:
        """Do what `map` does, but yield each result as soon as it is there, in any order."""
        sources = (self, *others)
        if (leader := _leader(sources))._is_one_block():
            yield Visit(0, self.size, next(self.map(function, *others)))
            return
        visits = leader._visits(function, sources)
        with progress(self.nbytes) as advance, contextlib.closing(visits):
            for visit in visits:
                advance(visit.size * self.dtype.itemsize if visit else 0)
                if visit:
                    yield visit

    def apply(self, function: Callable[..., Array], *others: "Source") -> "Source":
        """Give `function(self, *others)`, an elementwise function, computed as it is read."""
        sources = (self, *others)
        dtype = function(*(np.empty(0, source.dtype) for source in sources)).dtype
        in_pieces = functools.partial(_in_pieces, function, dtype)
        names = zip(*(source.names for source in sources), strict=True)
        return replace(
            _leader(sources)._applied(in_pieces, sources, dtype),
            names=tuple(next(filter(None, given), None) for given in names),
            labels=self.labels,
            volatile=any(source.volatile for source in sources),
        )

    def _applied(
        self, function: Callable[..., Array], sources: Sequence["Source"], dtype: np.dtype[Any]
    ) -> "Source":
        def fetch(box: Box) -> Array:
            return function(*(source.fetch(box) for source in sources))

        return Source(self.shape, dtype, fetch, order=self.order, grain=self.grain)

    def _is_one_block(self) -> bool:
        return 0 < self.size <= _SMALLEST_BLOCK and not self.remote

    def _visits[Partial](
        self, function: Callable[..., Partial], sources: Sequence["Source"]
    ) -> Generator[Visit[Partial] | None]:
        """Visit the sources in this one's blocks. None is yielded while waiting."""

        def visit(numbered: tuple[int, Box]) -> Visit[Partial]:
            number, box = numbered
            blocks = [source.fetch(box) for source in sources]
            return Visit(number, blocks[0].size, function(tuple(s.start for s in box), *blocks))

        copied = sum(source.dtype.itemsize for source in sources if not source.views)
        largest = _LARGEST_COPY if copied else _LARGEST_VIEW
        most = min(max(self.size // _FEWEST_BLOCKS, _SMALLEST_BLOCK), largest)
        at_once = _BYTES_UNDER_WAY // max(copied * max(most, math.prod(self.grain or ())), 1)
        return imap(visit, enumerate(split(self.shape, most, self.order, self.grain)), at_once)

    def _positions(self, index: Any) -> list[int | range]:
        entries = zip(self.shape, full_index(index, self.shape), strict=True)
        return [range(length)[entry] for length, entry in entries]

    def _read(self, positions: list[int | range]) -> Array:
        box: list[slice] = []
        after: list[Any] = []
        for taken in positions:
            if isinstance(taken, int):
                box.append(slice(taken, taken + 1))
                after.append(0)
            else:
                direction = 1 if taken.step > 0 else -1
                box.append(as_slice(taken[::direction]))
                after.append(slice(None, None, direction))
        return self.fetch(tuple(box))[*after, ...]


def _leader(sources: Sequence[Source]) -> Source:
    for source in sources:
        if source.remote:
            return source
    return sources[0]


def _in_pieces(function: Callable[..., Array], dtype: np.dtype[Any], *blocks: Array) -> Array:
    """Working a piece at a time keeps the temporaries small and in the cache."""
    parts = [function(*some).ravel() for some in zip(*map(pieces, blocks), strict=True)]
    join = np.concatenate if all(type(part) is np.ndarray for part in parts) else np.ma.concatenate
    return np.asanyarray(join(parts or [np.empty(0, dtype)])).reshape(blocks[0].shape)


def _take(labels: Any, positions: range) -> Any:
    return None if labels is None else labels[as_slice(positions)]


# NumPy builds `dtype.name` in Python each time, which shows on small tensors.
@functools.cache
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name
