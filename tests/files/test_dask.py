import collections
import subprocess
import sys
import threading
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback

import tensorviz as tv
from tensorviz.core.progress import listening
from tensorviz.core.stats.compare import difference
from tensorviz.core.stats.survey import survey
from tensorviz.core.stats.tiles import tile
from tests.core.oracles import assert_summary, dirty

X = dirty(np.random.default_rng(0), (12, 10), share=0.3)


def own_scheduler(graph, keys, **ignored):
    return dask.get(graph, keys)


@pytest.fixture
def counted():
    """Give a Dask copy of X, and how often each of its six chunks has been computed."""
    counts = collections.Counter()

    def note(block, block_id):
        counts[block_id] += 1
        return block

    return da.from_array(X, (4, 5)).map_blocks(note, meta=X[:0, :0]), counts


@pytest.mark.parametrize("scheduler", ["threads", "synchronous", "processes", own_scheduler])
def test_any_scheduler(scheduler):
    with dask.config.set(scheduler=scheduler, num_workers=1):
        assert_summary(survey(da.from_array(X, (4, 5))).summary, X.astype(float))


def test_scalars_empty_and_masked_arrays():
    assert tv.summary(da.ones(3).sum()).max == 3
    assert tv.summary(da.ones((0, 3))).size == 0
    assert tv.locate(da.ma.masked_less(da.arange(9, chunks=2), 3), "masked").count == 3


def failed_check(x):
    with pytest.raises(tv.TensorValueError) as caught:
        tv.validators.NAN_CATCHER.validate(x)
    assert caught.value.count == np.isnan(X).sum()


@pytest.mark.parametrize(
    "call",
    [
        tv.summary,
        lambda x: tv.summary(x - x.mean()),
        lambda x: tv.locate(xr.DataArray(x)),
        lambda x: tv.compare(x, x.rechunk(3) + 1),
        lambda x: survey(difference(np.zeros(x.shape), x)),
        lambda x: tv.validators.expects_elementwise(lambda v: v != 77).validate(x),
        failed_check,
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_each_call_computes_each_chunk_once(call, counted):
    x, counts = counted
    call(x)
    assert list(counts.values()) == [1] * 6


def test_a_slice_computes_only_its_own_chunks(counted):
    x, counts = counted
    tile(x, np.s_[5:7, ::-1])
    assert counts == {(1, 0): 1, (1, 1): 1}


def test_a_fixed_copy_is_lazy():
    computed = []

    def note(block, block_id):
        # The check ends at its first NaN, and leaves the tasks that have begun to other threads.
        if threading.current_thread() is threading.main_thread():
            computed.append(block_id)
        return block

    x = da.from_array(X, (4, 5)).map_blocks(note, meta=X[:0, :0])
    fixed = tv.validators.NAN_FIXER.validate(xr.DataArray(x))
    assert isinstance(fixed.data, da.Array)
    corner = fixed[:4, :5].compute(scheduler="synchronous")
    np.testing.assert_array_equal(corner, np.where(np.isnan(X), 0, X)[:4, :5])
    assert computed == [(0, 0)]


def test_the_users_callbacks_and_errors_come_through():
    ran = []
    with Callback(pretask=lambda *_: ran.append(1)):
        tv.summary(da.ones(8, chunks=2))
    assert len(ran) >= 4
    with pytest.raises(ZeroDivisionError):
        tv.summary(da.ones(8, chunks=2).map_blocks(lambda _: 1 // 0, meta=np.ones(0)))


def test_an_interrupt_does_not_wait_for_a_running_task():
    release, finished = threading.Event(), []

    def stuck(block):
        release.wait(60)
        finished.append(1)
        return block

    def interrupt(count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), listening(interrupt):
        tv.summary(da.ones(40, chunks=1).map_blocks(stuck, meta=np.ones(0)))
    assert not finished
    release.set()


def test_a_cluster_with_less_memory_than_the_array():
    """In a process of its own, so that the client's memory can be measured."""
    script = [sys.executable, "-m", "tests.files.cluster"]
    done = subprocess.run(script, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.startswith("exact")
