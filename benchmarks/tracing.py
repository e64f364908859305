"""What tracing NumPy code costs, and how that grows with the length of the run."""

import time
from functools import partial

import numpy as np

import tensorviz as tv
from benchmarks.harness import heading, measure, report


def train(x, y, w1, w2, turns):
    for _ in range(turns):
        hidden = np.tanh(x @ w1)
        error = hidden @ w2 - y
        loss = (error * error).mean()
        back = (error @ w2.T) * (1 - hidden * hidden)
        w2 = w2 - 1e-5 * (hidden.T @ error)
        w1 = w1 - 1e-5 * (x.T @ back)
    return loss


def decay(turns):
    x = np.log(np.array([2.0, -1.0]))
    for _ in range(turns):
        x = x * 0.5
    return x


def fill(size):
    x = np.full(size, np.nan)
    for i in range(size - 1):
        x[i] = i
    return x


def main():
    heading("Training a two-layer net: traced time over plain time")
    for side, turns, target in ((512, 10, 1.5), (512, 50, 1.5), (16, 200, 5), (16, 10_000, 5)):
        data = np.random.default_rng(0).normal(size=(4, side, side)) / side**0.5
        plain = partial(train, *data, turns)
        times = measure({"plain": plain, "traced": partial(tv.trace, train, *data, turns)}, 2)
        cost = times["traced"] / times["plain"]
        verdict = "met" if cost <= target else "MISSED"
        report(f"{side} x {side}, {turns} turns", f"{cost:6.2f}x  at most {target}x {verdict}")

    heading("Long runs that carry a NaN all the way: trace, then origin()")
    for program in (decay, fill):
        for steps in (10**5, 10**6):
            start = time.perf_counter()
            with np.errstate(all="ignore"):
                trace = tv.trace(program, steps)
            middle = time.perf_counter()
            origin = trace.origin()
            took = f"{middle - start:.1f} s + {time.perf_counter() - middle:.1f} s"
            report(f"{program.__name__}, {steps:,} steps", f"{took}  ({origin.source})")
