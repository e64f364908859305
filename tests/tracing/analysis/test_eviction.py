import gc
import subprocess
import sys

import numpy as np
import pytest

import tensorviz as tv
from tensorviz.core.errors import NotKeptError

LONG_LOOP = """
import numpy as np, psutil, tensorviz as tv

def run():
    global peak
    rng = np.random.default_rng(0)
    state = np.ones(2**17)
    for iteration in range(1500):
        noise = rng.random(2**17) - 0.5
        safe = np.where(noise > 0, np.log(noise), 0.0)
        level = np.ones(2**17)
        level[777] = 300 - iteration - 0.5 if iteration <= 300 else 1
        state = 0.5 * state + safe * np.sqrt(level)
        peak = max(peak, psutil.Process().memory_info().rss)
    return state

np.seterr(all="ignore")
tv.trace(np.ones, 2)
peak = before = psutil.Process().memory_info().rss
trace = tv.trace(run)
origin, = trace.origins()
peak = max(peak, psutil.Process().memory_info().rss)
print((peak - before) >> 20, origin.source, *origin.index, *origin.operands, origin.exact)
"""


def test_a_long_loop_stays_small_and_keeps_its_answer(tmp_path):
    (tmp_path / "loop.py").write_text(LONG_LOOP)
    output = subprocess.check_output([sys.executable, tmp_path / "loop.py"], text=True)
    growth, *answer = output.split()
    assert int(growth) < 400
    assert answer == ["np.sqrt(level)", "777", "-0.5", "True"]


def two_births(iterations, size):
    state, gaps = np.ones(size), np.log(np.arange(size) - 0.5)
    for iteration in range(iterations):
        state = state * 0.5 + gaps * 0
        if iteration == 20:
            state[1] = np.arccos(state[1] + 2)
    return state


@pytest.mark.parametrize("size", [3, 3000])
def test_the_line_outlives_the_dropped_steps(size):
    trace = tv.trace(two_births, 1000, size, memory=200_000)
    assert len(trace.steps.held()) < 200
    assert [trace.origin(index=i).op for i in (0, 1)] == ["log", "arccos"]
    assert trace.origin(index=2) is None
    assert not trace.origin().exact
    assert "dropped" in str(trace.origin())
    assert [(origin.op, origin.spoils) for origin in trace.origins()] == [("log", 1), ("arccos", 1)]


def test_old_steps_keep_their_place_and_say_that_values_are_gone():
    small, whole = (tv.trace(two_births, 300, 3000, memory=memory) for memory in (10**6, 10**9))
    assert [(s.op, s.line, s.outputs[0].shape) for s in small.steps] == [
        (s.op, s.line, s.outputs[0].shape) for s in whole.steps
    ]
    np.testing.assert_array_equal(small.steps.peaks(), whole.steps.peaks())
    with pytest.raises(NotKeptError, match="memory="):
        np.asarray(small.steps[100].outputs[0])


@pytest.mark.parametrize("chosen", [None, 33])
def test_the_collector_is_left_as_the_program_would_leave_it(chosen):
    def program():
        x = np.ones(2)
        for _ in range(12_000):
            x = -x
        during = gc.get_threshold()
        if chosen:
            gc.set_threshold(*during[:2], chosen)
        return during

    before = gc.get_threshold()
    try:
        during = tv.trace(program, memory=11 * 10**6).result
        assert during[:2] == before[:2]
        assert during[2] > before[2]
        assert gc.get_threshold() == (*before[:2], chosen or before[2])
    finally:
        gc.set_threshold(*before)


def test_a_deep_path_needs_no_recursion():
    def program():
        x = np.log(np.float64(-1))
        for _ in range(5 * sys.getrecursionlimit()):
            x = x + 1
        return x

    origin = tv.trace(program).origin()
    assert (origin.op, origin.exact) == ("log", True)
    assert len(origin.path) == 5 * sys.getrecursionlimit() + 1


@pytest.mark.parametrize("memory", [10**5, 10**6, 10**8])
def test_an_array_that_is_filled_in_a_loop_and_left_behind(memory):
    x = np.full(2000, np.nan)

    def program():
        for i in range(len(x) - 2):
            x[i] = np.sqrt(abs(i - 100) - 0.5)

    origins = tv.trace(program, memory=memory).origins()
    assert [(origin.op, origin.spoils) for origin in origins] == [("input", 2), ("sqrt", 1)]


def test_arrays_larger_than_the_budget():
    def program(x):
        y = x - 1
        y[5] = -4.0
        z = np.sqrt(y)
        z += 1
        return z[:10].sum()

    trace = tv.trace(program, np.full(10**6, 2.0), memory=10**6)
    origin = trace.origin()
    assert (origin.op, origin.index, origin.operands, origin.exact) == ("sqrt", (5,), (-4,), True)
    assert sum(v.weight for step in trace.steps.held() for v in step.outputs) < 10**6
