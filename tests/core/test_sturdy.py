"""Awkward places to run in: many threads, forked workers, few CPUs and nowhere to write."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from numba.core.compiler_lock import global_compiler_lock

import tensorviz as tv
from tensorviz.core.pool import imap

SHAPE = (1100, 1000)  # enough for kernels and for several blocks


def work(number):
    x = tv.fillers.Uniform(1, 2).fill(np.empty(SHAPE, np.float32), seed=number)
    clean = x.copy()
    x[number, 7] = np.nan
    with pytest.raises(tv.TensorvizError):
        tv.validators.NAN_CATCHER.validate(x)
    assert tv.summary(x).max == np.nanmax(x)
    assert tv.compare(x, clean).worst == (number, 7)
    return tv.locate(x).indices.tolist()


def expected(count):
    return [[[number, 7]] for number in range(count)]


def test_calls_from_many_threads_at_once():
    together = threading.Barrier(8)

    def start(number):
        together.wait(60)
        return work(number)

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(start, range(16))) == expected(16)


def test_the_first_calls_may_come_from_many_threads():
    code = """
import numpy as np, tensorviz as tv
from concurrent.futures import ThreadPoolExecutor
tv.core.jit._WORTH_STARTING = 0
jobs = [tv.summary, tv.fillers.Uniform().fill, lambda x: tv.Tensor(x).apply(lambda v: v + 1)]
with ThreadPoolExecutor(6) as threads:
    list(threads.map(lambda job: job(np.zeros(2**21, np.float32)), jobs * 2))
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_calls_from_forked_data_loader_workers():
    work(0)  # The workers inherit a pool whose threads they do not have.
    loader = torch.utils.data.DataLoader(
        range(4), None, num_workers=2, collate_fn=work, multiprocessing_context="fork", timeout=60
    )
    assert list(loader) == expected(4)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_while_another_thread_compiles():
    compiling_now, forked = threading.Event(), threading.Event()

    def compile_slowly():
        with global_compiler_lock:
            compiling_now.set()
            forked.wait(0.5)

    def check():
        assert numba.njit(lambda: 1)() == 1

    thread = threading.Thread(target=compile_slowly)
    thread.start()
    compiling_now.wait(60)
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    forked.set()
    child.join(60)
    child.kill()
    thread.join()
    assert child.exitcode == 0


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_work_stays_on_the_cpus_that_the_caller_may_use():
    def cpus_used():
        return set().union(*imap(os.sched_getaffinity, [0] * 50))

    every = os.sched_getaffinity(0)
    assert cpus_used() == every
    fewer = set(sorted(every)[-2:] if len(every) > 2 else [max(every)])
    try:
        os.sched_setaffinity(0, fewer)
        assert cpus_used() == fewer
    finally:
        os.sched_setaffinity(0, every)
    assert cpus_used() == every


def test_pytorchs_thread_settings_are_left_alone():
    code = f"""
import os, torch
torch.set_num_threads(3)
before = torch.__config__.parallel_info(), dict(os.environ)
import tensorviz as tv
tv.core.jit.start_numba()
assert tv.summary(torch.ones({SHAPE})).mean == 1
assert (torch.__config__.parallel_info(), dict(os.environ)) == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_install_and_a_home_that_cannot_be_written(tmp_path):
    """A file stands wherever a cache folder would be made, since permissions do not stop root."""
    package = tmp_path / "tensorviz"
    shutil.copytree(Path(tv.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in {source.parent for source in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("NUMBA_", "XDG_", "MPL"))
    } | dict.fromkeys(["HOME", "USERPROFILE"], str(tmp_path / "home"))
    code = f"""
import sys, numpy as np, tensorviz as tv
assert tv.__file__ == {str(package / "__init__.py")!r}
assert {{tv.summary(np.ones({SHAPE})).mean for _ in range(10)}} == {{1}} and "numba" in sys.modules
assert tv.trace(np.sqrt, -np.ones(2)).origin()
tv.plot(np.eye(3))
"""
    before = set(tmp_path.rglob("*"))
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=tmp_path, check=True)
    assert set(tmp_path.rglob("*")) == before
