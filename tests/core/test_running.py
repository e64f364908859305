"""The thread pool and the compile policy."""

import os
import subprocess
import sys

import pytest

from tensorviz.core.pool import imap


def test_results_come_in_order_even_from_nested_calls():
    assert list(imap(lambda n: sum(imap(abs, range(n))), range(40))) == [
        n * (n - 1) // 2 for n in range(40)
    ]


def test_an_error_in_a_worker_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(imap(lambda n: 1 / n, [2, 1, 0, 3]))


def test_kernels_survive_a_damaged_cache_and_a_fork(tmp_path):
    code = """
import multiprocessing, numpy as np
from tensorviz.core.probes import peak

def check():
    assert peak(np.arange(3_000_000.0)) == 2_999_999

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
