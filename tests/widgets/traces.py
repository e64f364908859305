"""Programs for the debugger to show, and ways to trace them."""

import ast
import linecache

import numpy as np

import tensorviz as tv
from tensorviz.tracing.run import Run


def traced(fn, *args, **options):
    """Give the trace, which is a partial one if the code raises."""
    with np.errstate(all="ignore"):
        try:
            return tv.trace(fn, *args, **options)
        except (ValueError, KeyError) as error:
            return error.tensorviz_trace


def traced_source(source, **names):
    file = f"<program {hash(source)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    with np.errstate(all="ignore"):
        return Run().execute(ast.parse(source), file, {"np": np, **names})


def number_of(trace, source):
    """Give the number of the first step with this source."""
    return next(step.number for step in trace.steps if step.source == source)


def entropy():
    p = np.array([[0.5, 0.5], [1.0, 0.0]])
    bits = np.log2(p)
    return (p * bits).sum(1)


def softmax(z):
    e = np.exp(z)
    total = e.sum(1, keepdims=True)
    return e / total


def diverging(iterations=60):
    """A masked softmax that overflows in iteration 45, when z[1, 1] reaches 90."""
    z = np.zeros((2, 3), np.float32)
    rise = np.array([[0, 0, 0], [0, 2, 0]], np.float32)
    mask = np.array([0, 0, -np.inf], np.float32)
    for _ in range(iterations):
        p = softmax(z + mask)
        z = z + rise + 0 * p
    return z


def standardised():
    x = np.array([[1.0, 7.0], [3.0, 7.0], [8.0, 7.0]])
    spread = x.std(0)
    return (x - x.mean(0)) / spread


def two_faults():
    x = np.arange(5.0)
    a = np.sqrt(x - 3)
    b = np.arccos(x / 3)
    return np.stack([x, x, x, x, x, a, x, b, x])


def mismatched():
    a = np.ones((2, 3))
    b = np.exp(a)
    return b @ a


def accidental():
    guess = np.ones((5, 1))
    target = np.arange(5.0)
    return ((guess - target) ** 2).mean()


def counting(iterations):
    x = np.zeros(2)
    for _ in range(iterations):
        x = x + 1
        x = x * 1
    return x
