"""Scan 8 GB on two workers of 1 GB each, on loopback, and kill one of them on the way."""

import time

import dask.array as da
import distributed
import numpy as np
import psutil
import pytest

import tensorviz as tv
from tensorviz.core.progress import listening
from tensorviz.core.stats.tiles import tile
from tests.files.memory import resident_sizes

SHAPE, CHUNKS = (250, 2000, 2000), (2, 2000, 2000)
HOLES = [[0, 0, 0], [77, 1234, 5], [78, 0, 1999], [249, 1999, 1999]]


def make(block_id):
    chunk = np.full(CHUNKS, block_id[0] + 1.0)
    for first, *rest in HOLES:
        if first // 2 == block_id[0]:
            chunk[first % 2, *rest] = np.nan
    return chunk


def killer(client, after):
    """Give a listener that kills one worker once that many bytes have been scanned."""
    victims, scanned = [min(client.run(lambda: psutil.Process().pid).values())], []

    def listener(count):
        scanned.append(count)
        if sum(scanned) > after and victims:
            psutil.Process(victims.pop()).kill()

    return listener, victims


def slowly(chunk):
    time.sleep(0.2)
    return chunk


def interrupt(count):
    raise KeyboardInterrupt


def main():
    x = da.map_blocks(make, chunks=((2,) * 125, (2000,), (2000,)), meta=np.empty((0, 0, 0)))
    assert (x.shape, x.nbytes) == (SHAPE, 8 * 10**9)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "1GB"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
        resident_sizes() as sizes,
    ):
        found = tv.summary(x)
        assert (found.nan, found.zeros, found.min, found.max) == (len(HOLES), 0, 1, 125)
        assert abs(found.mean - 63) < 1e-6
        assert tile(x, (77,)).values.max() == 39
        assert tv.compare(x[0, :4, :4], np.ones((4, 4))).indices.tolist() == [[0, 0]]
        with pytest.raises(KeyboardInterrupt), listening(interrupt):
            tv.summary(x)
        with pytest.raises(ZeroDivisionError):
            tv.summary(da.ones(4, chunks=2).map_blocks(lambda _: 1 // 0, meta=np.ones(0)))
        inspector = tv.Inspector(
            da.ones((400, 3, 3), chunks=(1, 3, 3)).map_blocks(slowly, dtype=float), index=(200,)
        )
        inspector.answer("poll", {})
        assert "Partial" in repr(inspector), "the slice waited for the scan"
        inspector.close()
        listener, victims = killer(client, after=x.nbytes / 3)
        with listening(listener):
            holes = tv.locate(x)
        assert not victims
        assert (holes.count, holes.indices.tolist()) == (len(HOLES), HOLES)
    assert max(sizes) < 700, max(sizes)
    print(f"exact, with the client at {max(sizes)} MiB")


if __name__ == "__main__":
    main()
