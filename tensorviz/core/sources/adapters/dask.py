"""Dask arrays. Work goes to the chunks, on the user's scheduler, and only partials come back."""

import contextlib
import contextvars
import functools
import math
import queue
import sys
import threading
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from typing import Any

import dask
import dask.array
import numpy as np
from dask.callbacks import Callback

from tensorviz.core.blocks import Box
from tensorviz.core.dtypes import Array
from tensorviz.core.progress import in_background
from tensorviz.core.sources.source import Source, Visit

__all__ = ["adapt"]

Adapt = Callable[[Any], Source]
Deliver = Callable[[Any], None]

_HEARTBEAT_SECONDS = 0.1


@dataclass(eq=False, repr=False)
class DaskSource(Source):
    """A tensor whose blocks are the chunks of a Dask array."""

    array: Any = field(kw_only=True)
    adapt_chunk: Adapt = field(kw_only=True)
    remote = True

    def _sliced(self, index: list[int | slice], **fields: Any) -> Source:
        return replace(self, array=self.array[tuple(index)], **fields)

    def _applied(
        self, function: Callable[..., Array], sources: Sequence[Source], dtype: np.dtype[Any]
    ) -> Source:
        task = functools.partial(_apply, self.adapt_chunk, function)
        return adapt(self._over_chunks(task, sources, dtype), self.adapt_chunk)

    def _visits[Partial](
        self, function: Callable[..., Partial], sources: Sequence[Source]
    ) -> Generator[Visit[Partial] | None]:
        if not self.size:
            return
        ones = tuple((1,) * count for count in self.array.numblocks)
        task = functools.partial(_visit, self.adapt_chunk, function)
        boxed = self._over_chunks(task, sources, object, chunks=ones)
        seen = set()
        with contextlib.closing(_stream(boxed)) as results:
            for result in results:
                if result is None:
                    yield None
                elif (visit := result.visit) and visit.number not in seen:
                    seen.add(visit.number)
                    yield visit

    def _over_chunks(
        self, task: Callable[..., Any], sources: Sequence[Source], dtype: Any, **options: Any
    ) -> Any:
        """Add one layer to the graph. Dask fuses it with what makes the chunks, so none is kept."""
        arrays = [self._chunked_alike(source) for source in sources]
        return _map_blocks(task, arrays, dtype, self.ndim, **options)

    def _chunked_alike(self, source: Source) -> Any:
        if isinstance(source, DaskSource):
            return source.array.rechunk(self.array.chunks)
        # As a node of its own, a tensor in memory is sent once, and not with every task.
        fetch = dask.delayed(source.fetch, name=f"tensorviz-{uuid.uuid4().hex}")
        return _map_blocks(_fetch, [fetch], source.dtype, self.ndim, chunks=self.array.chunks)


def _map_blocks(task: Any, arguments: list[Any], dtype: Any, ndim: int, **options: Any) -> Any:
    """A token of our own saves hashing the task, and `meta` saves a trial run of it."""
    meta = np.empty((0,) * ndim, dtype)
    name = f"tensorviz-{uuid.uuid4().hex}"
    return dask.array.map_blocks(task, *arguments, name=name, dtype=dtype, meta=meta, **options)


@dataclass
class _Result:
    """One chunk's visit, or None for an empty chunk. Its type marks it as ours."""

    visit: Visit[Any] | None


def _fetch(fetch: Callable[[Box], Array], block_info: Any = None) -> Array:
    return fetch(tuple(slice(*span) for span in block_info[None]["array-location"]))


def _apply(adapt_chunk: Adapt, function: Callable[..., Array], *chunks: Any) -> Array:
    return function(*(adapt_chunk(chunk).read() for chunk in chunks))


def _visit(
    adapt_chunk: Adapt, function: Callable[..., Any], *chunks: Any, block_info: Any = None
) -> Array:
    place, blocks = block_info[0], [adapt_chunk(chunk).read() for chunk in chunks]
    visit = None
    if blocks[0].size:
        number = 0
        for position, count in zip(place["chunk-location"], place["num-chunks"], strict=True):
            number = number * count + position
        origin = tuple(int(start) for start, _ in place["array-location"])
        visit = Visit(number, blocks[0].size, function(origin, *blocks))
    return np.full((1,) * blocks[0].ndim, _Result(visit), object)


def _stream(boxed: Any) -> Generator[_Result | None]:
    """Yield results as they arrive, perhaps twice, and None now and then while none does.

    The scheduler is waited for in a thread, so that Ctrl-C need not wait for a running task.
    """
    scheduler = dask.base.get_scheduler(collections=[boxed])
    arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()
    stopped = threading.Event()

    def deliver(value: Any) -> None:
        if stopped.is_set():
            raise CancelledError
        if isinstance(value, np.ndarray) and value.dtype == object:
            for item in value.flat:
                if isinstance(item, _Result):
                    arrived.put(item)

    def run() -> None:
        try:
            compute(deliver)
            arrived.put(None)
        except BaseException as error:
            arrived.put(error)

    with contextlib.ExitStack() as cleanup:
        client, distributed = getattr(scheduler, "__self__", None), sys.modules.get("distributed")
        if distributed and isinstance(client, distributed.Client):
            priority = -1 if in_background() else 0
            pending = set(distributed.futures_of(client.persist(boxed, priority=priority)))
            cleanup.callback(lambda: pending and client.cancel(list(pending)))
            compute = functools.partial(_on_cluster, distributed, client, pending)
        else:
            compute = functools.partial(_locally, boxed, scheduler, list(Callback.active))
        cleanup.callback(stopped.set)
        threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
        while True:
            try:
                item = arrived.get(timeout=_HEARTBEAT_SECONDS)
            except queue.Empty:
                yield None
                continue
            if item is None:
                return
            if isinstance(item, BaseException):
                raise item
            yield item


def _on_cluster(distributed: Any, client: Any, pending: set[Any], deliver: Deliver) -> None:
    """Each future is dropped once it is read, so that the workers forget its result."""
    for batch in distributed.as_completed(list(pending), loop=client.loop).batches():
        for value in client.gather(batch):
            deliver(value)
        pending.difference_update(batch)


def _locally(boxed: Any, scheduler: Any, callbacks: list[Any], deliver: Deliver) -> None:
    """A scheduler that ignores callbacks delivers everything at the end."""
    hook = (None, None, None, lambda key, value, *_: deliver(value), None)
    deliver(np.asarray(boxed.compute(scheduler=scheduler, callbacks=[*callbacks, hook])))


def adapt(x: Any, adapt_chunk: Adapt) -> Source:
    """Read an array lazily. One whose shape is unknown is computed once to learn it."""
    x = x.copy()  # Dask arrays can be assigned to, and finding the shape works in place.
    if any(map(math.isnan, x.shape)):
        x.compute_chunk_sizes()

    def fetch(box: Box) -> Array:
        return adapt_chunk(x[box].compute()).read()

    return DaskSource(tuple(map(int, x.shape)), x.dtype, fetch, array=x, adapt_chunk=adapt_chunk)
