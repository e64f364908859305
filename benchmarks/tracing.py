"""What tracing NumPy code costs, and how that grows with the length of the run."""

import time
from functools import partial

import numpy as np

import tensorviz as tv
from benchmarks.harness import heading, measure, report

# The side of the matrices, the iterations, and the target if there is one.
TRAINING = [
    (512, 10, 1.5),
    (512, 50, 1.5),
    (128, 100, None),
    (64, 200, None),
    (16, 200, 5),
    (16, 10_000, 5),
]


def train(x, y, w1, w2, iterations):
    for _ in range(iterations):
        hidden = np.tanh(x @ w1)
        error = hidden @ w2 - y
        loss = (error * error).mean()
        back = (error @ w2.T) * (1 - hidden * hidden)
        w2 = w2 - 1e-5 * (hidden.T @ error)
        w1 = w1 - 1e-5 * (x.T @ back)
    return loss


def relax(side):
    u = np.ones((side, side))
    for i in range(1, side - 1):
        for j in range(1, side - 1):
            u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u


def swing(iterations):
    x, v = 1.0, 0.0
    for _ in range(iterations):
        v -= (x + 0.1 * v) * 0.01
        x += v * 0.01
    return x


def decay(iterations):
    x = np.log(np.array([2.0, -1.0]))
    for _ in range(iterations):
        x = x * 0.5
    return x


def fill(size):
    x = np.full(size, np.nan)
    for i in range(size - 1):
        x[i] = i
    return x


def cost(program, *args):
    """Give the traced time over the plain time."""
    contenders = {"plain": partial(program, *args), "traced": partial(tv.trace, program, *args)}
    times = measure(contenders, 2)
    return times["traced"] / times["plain"]


def main():
    heading("Training a two-layer net: traced time over plain time")
    for side, iterations, target in TRAINING:
        data = np.random.default_rng(0).normal(size=(4, side, side)) / side**0.5
        ratio = cost(train, *data, iterations)
        verdict = f"at most {target}x {'met' if ratio <= target else 'MISSED'}" if target else ""
        report(f"{side} x {side}, {iterations} iterations", f"{ratio:6.2f}x  {verdict}")

    heading("Python loops: traced time over plain time")
    report("over the elements of 40 x 40", f"{cost(relax, 40):6.0f}x")
    report("over Python floats", f"{cost(swing, 5000):6.0f}x")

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
