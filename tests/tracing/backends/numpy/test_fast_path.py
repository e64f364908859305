"""The shorter way for common ops makes the same trace as the general one."""

import math
import re

import numpy as np
import pytest

import tensorviz as tv
from tensorviz.tracing import run as running
from tensorviz.tracing.backends.numpy.dispatcher import Dispatcher
from tests.tracing import programs
from tests.tracing.analysis import test_eviction
from tests.tracing.backends.numpy import test_provenance

TEMPLATES = programs.PORTABLE + programs.IN_PLACE + programs.NUMPY_ONLY


def everyday(size):
    x = np.linspace(-1, 1, size).reshape(-1, 2)
    total, words = 0.0, np.array(["a", "b"])
    for i in (0, np.int64(1), -1):
        x[i, 0] = x[i, 1] * 2 - np.float32(1) / 3
        x[1:, ...] += np.sum(x, axis=0, keepdims=True)[:, ::-1]
        total += math.tanh(x[i][0].item()) + abs(-total) * 2.5 + (x[0, 0] > 0)
        x.T[None, 0].sort()
    np.multiply(x, words == "a", out=x)
    np.copyto(x, np.log(x.astype(np.float32)))
    huge = -(1e308 * (len(x) + 0.5))
    return x.max(1), x.astype(str)[0], divmod(x, 2), total + huge, huge * np.nan, (x + 1j).imag


def described(trace):
    steps = [
        (
            (step.kind, step.hidden, step.name, step.location.span, step.number, step.by_name),
            re.sub("0x.*", "", repr((step.args, dict(step.kwargs)))),
            [value.maker for value in step.inputs],
            [(v.shape, v.dtype, v.last_use, v.strides, repr(v.peak)) for v in step.outputs],
        )
        for step in trace.steps.held()
    ]
    return str(trace), [step.serial for step in trace.steps], steps


def both_ways(monkeypatch, program, make_arguments=tuple):
    def run():
        trace = tv.trace(program, *make_arguments())
        trace.origins()
        return described(trace)

    quick = run()
    with monkeypatch.context() as patch:
        patch.setattr(running, "FastDispatcher", Dispatcher)
        assert quick == run()


@pytest.mark.parametrize("size", [6, 6000])
def test_everyday_ops(monkeypatch, size):
    both_ways(monkeypatch, everyday, lambda: [size])


@pytest.mark.parametrize("program", test_provenance.EXACT, ids=lambda program: program.__name__)
@pytest.mark.filterwarnings("ignore")
def test_ordinary_programs(monkeypatch, program):
    tv.trace(program)
    both_ways(monkeypatch, program)


def test_random_programs(tmp_path, monkeypatch):
    def arguments():
        return np, np.eye(4) > 0, *np.random.default_rng(0).uniform(-0.2, 2, (3, 4, 4))

    for seed in range(30):
        both_ways(monkeypatch, programs.write(tmp_path, seed, TEMPLATES), arguments)


@pytest.mark.parametrize("size", [3, 300, 3000])
def test_runs_that_outgrow_their_memory(monkeypatch, size):
    def summed_up():
        trace = tv.trace(test_eviction.two_births, 60, size, memory=size * 200 + 30_000)
        assert trace.steps.start > 100
        pinned = trace.steps.tables.pinned
        kept = [(step.number, len(pinned.get(step.serial, ()))) for step in trace.steps.held()]
        return str(trace), kept, trace.steps.weight, repr(trace.steps.peaks().tolist())

    quick = summed_up()
    monkeypatch.setattr(running, "FastDispatcher", Dispatcher)
    assert quick == summed_up()


def test_a_healthy_run_is_summed_up_without_making_its_steps():
    def program(x):
        for _ in range(50):
            x = np.tanh(x @ x.T)[::-1] * 0.5
        return x.sum()

    trace = tv.trace(program, np.eye(3))
    assert "No NaN or Inf in the result after 251 ops" in str(trace)
    assert sum(type(entry) is tuple for entry in trace.steps.entries) > 245
