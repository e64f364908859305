"""The thread pool and the compile policy."""

import os
import subprocess
import sys
import threading
import types

import pytest

from tensorviz.core import jit
from tensorviz.core.pool import imap


def test_results_come_in_order_even_from_nested_calls():
    assert list(imap(lambda n: sum(imap(abs, range(n))), range(40))) == [
        n * (n - 1) // 2 for n in range(40)
    ]


def test_an_error_in_a_worker_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(imap(lambda n: 1 / n, [2, 1, 0, 3]))


@pytest.fixture
def clock(monkeypatch):
    """The policy as a new process has it, with a clock that the test sets."""
    started, clock = threading.Event(), types.SimpleNamespace(now=100)
    monkeypatch.setattr(jit, "_started", started)
    monkeypatch.setattr(jit, "start_numba", started.set)
    monkeypatch.setattr(jit, "_backlog", jit._Backlog())
    monkeypatch.setattr(jit, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def jobs_left_to_numpy(size, most=10_000):
    return next((n for n in range(most) if jit.worth_compiling(size)), most)


@pytest.mark.parametrize(
    ("size", "jobs"), [(2**27, 0), (2**24, 1), (2**21, 4), (2**18, 512), (2**14, 10_000)]
)
def test_numba_starts_for_a_huge_job_or_for_sustained_work(size, jobs, clock):
    assert jobs_left_to_numpy(size) == jobs


def test_an_occasional_large_job_never_starts_numba(clock):
    for _ in range(20):
        clock.now += 11
        assert not jit.worth_compiling(2**26)


@pytest.mark.parametrize("size", [2**24, 2**18])
def test_a_short_lived_process_waits_until_starting_would_have_paid(size, clock):
    jit.postpone()
    assert jobs_left_to_numpy(size) * size == 2**27


@pytest.mark.parametrize(
    "call", ["tv.summary(x)", "tv.locate(x)", "tv.compare(x, x + 1)", "tv.Inspector(x)"]
)
def test_a_first_large_call_waits_for_no_compiler(call):
    code = f"""
import sys, numpy as np, tensorviz as tv
x = np.triu(np.full((4096, 4096), np.nan, np.float32))
{call}
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_kernels_survive_a_damaged_cache_and_a_fork(tmp_path):
    code = """
import multiprocessing, numpy as np
from tensorviz.core.jit import start_numba
from tensorviz.core.stats.checks import peak

def check():
    assert peak(np.arange(3_000_000.0)) == 2_999_999

start_numba()
check()
if "fork" in multiprocessing.get_all_start_methods():
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
"""
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(index.read_bytes()[:40])
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
