"""Saving a trace that fills its memory, against `np.savez`, and opening it again."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import tensorviz as tv
from benchmarks.harness import heading, race, report

OPEN = """
import sys, time, numpy, tensorviz as tv
start = time.perf_counter()
trace = tv.load(sys.argv[1])
str(trace)
verdict = time.perf_counter()
from tensorviz.widgets.debugger.presenter import DebuggerPresenter
DebuggerPresenter(trace).state()
view = time.perf_counter()
print(f"{verdict - start:.2f} s, and {view - start:.2f} s with the debugger's first view")
"""
# The framework, the side of the matrices, the iterations, and whether the NaN is there throughout.
RUNS = [
    (np, 1024, 14, False),
    (np, 1024, 14, True),
    (torch, 1024, 30, False),
    (torch, 1024, 30, True),
    (np, 64, 3900, False),
    (np, 4, 110_000, False),
    (np, 4, 110_000, True),
]


def run(xp, x, iterations, early):
    x = xp.log(x) if early else x
    for _ in range(iterations):
        x = xp.sin(x * 2.9)
    return x if early else xp.log(x)


def compare(xp, side, iterations, early, folder):
    x = np.random.default_rng(0).uniform(-0.1, 1, (side, side))
    x[0, 0] = -1
    trace = tv.trace(run, xp, x if xp is np else torch.tensor(x).float(), iterations, early)
    arrays = [np.asarray(step.outputs[0]) for step in trace.steps.held() if step.outputs[0].whole]
    path, other = folder / "run.tvtrace", folder / "run.npz"
    where = "from the start" if early else "at the end"
    heading(f"{xp.__name__}, {len(trace.steps):,} ops on {side} x {side}, NaN {where}")
    start = time.perf_counter()
    trace.save(path)
    took = f"{time.perf_counter() - start:.2f} s, {path.stat().st_size / 2**20:.0f} MiB"
    report("first save, which finds the origins", took)
    race(
        "save",
        lambda: (path.unlink(), trace.save(path)),
        {"np.savez": lambda: (other.unlink(missing_ok=True), np.savez(other, *arrays))},
    )
    opened = subprocess.check_output([sys.executable, "-c", OPEN, path], text=True)
    report("verdict in a new process", opened.strip())


def main():
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        for each in RUNS:
            compare(*each, Path(folder))
