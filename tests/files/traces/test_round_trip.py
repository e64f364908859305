"""A saved trace gives the answers of the live one, with neither the source nor the framework."""

import copy
import ctypes
import dataclasses
import json
import pickle
import runpy
import shutil
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import tensorviz as tv
from tensorviz.ops import Operand, registry
from tensorviz.tracing.model import Context, Iteration, UserCall
from tests.files.traces.answers import answers
from tests.tracing import programs
from tests.tracing.backends.jax.test_known_answers import TEMPLATES as JAX_TEMPLATES
from tests.tracing.backends.tflite.test_models import X, chain, quantised
from tests.widgets import traces

ROOT = Path(__file__).parents[3]
CASES = ROOT / "tests" / "tracing" / "cases"


def check_elsewhere(folder, made):
    """Save the traces, delete all source in the folder, and ask another process."""
    expected = {}
    for name, trace in made.items():
        trace.save(folder / f"{name}.tvtrace")
        expected[name] = answers(trace)
    for source in folder.glob("*.py"):
        source.unlink()
    command = [sys.executable, "-m", "tests.files.traces.answers", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert expected
    for name, answer in expected.items():
        assert json.loads((folder / f"{name}.json").read_text()) == answer, name


def reopened(trace, folder):
    trace.save(folder / "run.tvtrace")
    return tv.load(folder / "run.tvtrace")


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax"])
def test_the_known_answer_programs(tmp_path, framework):
    made = {}
    for path in (CASES / framework).glob("*.py"):
        run = runpy.run_path(str(shutil.copy(path, tmp_path)))["run"]
        made |= {f"{path.stem}-{n}": tv.trace(run, memory=n) for n in (2**28, 2**17)}
    check_elsewhere(tmp_path, made)


@pytest.mark.parametrize(
    ("xp", "convert", "templates", "count"),
    [
        (np, np.asarray, programs.PORTABLE + programs.IN_PLACE + programs.NUMPY_ONLY, 40),
        (torch, torch.tensor, programs.PORTABLE + programs.IN_PLACE, 30),
        (jnp, jnp.asarray, JAX_TEMPLATES, 10),
    ],
    ids=["numpy", "torch", "jax"],
)
def test_random_programs(tmp_path, xp, convert, templates, count):
    made = {}

    def trace_and_reopen(run, *args):
        made[str(len(made))] = trace = tv.trace(run, *args)
        return pickle.loads(pickle.dumps(trace))

    for seed in range(count):
        programs.check(
            trace_and_reopen, programs.write(tmp_path, seed, templates), xp, seed, convert
        )
    check_elsewhere(tmp_path, made)


def filled_in_a_loop():
    x = np.zeros((200, 100))
    for i in range(1100):
        (x if i % 25 else x.T)[i % 100, i % 99] = np.log(np.float64(700 - i))
    return x[::-2, 1:] * 1


def training(dtype):
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(2, 8, 3), torch.nn.Upsample(scale_factor=2), torch.nn.Flatten()
    model = torch.nn.Sequential(*layers, torch.nn.Linear(8 * 64, 40), torch.nn.ReLU()).to(dtype)
    optimiser = torch.optim.Adam(model.parameters(), foreach=True)
    model(torch.randn(9, 2, 6, 6, dtype=dtype)).sqrt().sum().backward()
    model[3].weight.grad.log_()
    optimiser.step()


def test_other_kinds_of_trace(tmp_path):
    z = torch.tensor([1j, 0])
    made = {
        "lazy": tv.trace(filled_in_a_loop),
        "evicted": tv.trace(traces.diverging, 400, memory=2**17),
        "training": tv.trace(training, torch.float32),
        "bfloat16": tv.trace(training, torch.bfloat16),
        "complex": tv.trace(lambda: torch.view_as_real(z.conj() / z).T + z.imag),
        "broadcast": tv.trace(lambda x: x.log().expand(90, 9000) + 1, -torch.ones(9000)),
        "gather": tv.trace(
            jax.jit(lambda x: jnp.median(jnp.log(x)[jnp.array([1, 5])])), -jnp.ones(3)
        ),
        "shuffle": tv.trace(lambda: np.random.default_rng(0).permutation(np.log([1, -1, 3]))),
        "odd": tv.trace(lambda: np.log(np.array([-1, 2], ">f4")).astype(np.longdouble) * 10**30),
        "empty": tv.trace(lambda: np.ones((0, 3)).mean(0)),
        "nothing": tv.trace(lambda: "text"),
        "raised": traces.traced(traces.mismatched),
        "accident": tv.trace(traces.accidental),
    }
    for name, graph, x in (
        ("tflite", chain(), X),
        ("int8", quantised(), np.float32([[99, 0, 0, 99]])),
    ):
        (tmp_path / "model.tflite").write_bytes(graph.content())
        made[name] = tv.trace(tv.load(tmp_path / "model.tflite"), x)
    check_elsewhere(tmp_path, made)


def test_an_op_is_checked_before_it_is_saved(tmp_path):
    def program():
        y = torch.ones(3) * 2
        ctypes.c_float.from_address(y.data_ptr()).value = np.nan
        return y + torch.tensor([1.0, -1, 1]).log()

    loaded = reopened(tv.trace(program), tmp_path)
    assert "not traced" in loaded.origin(index=0).doubts[0]
    assert (loaded.origin(index=1).op, loaded.origin(index=1).exact) == ("log", True)


def test_a_rule_that_needs_pytorch_says_so(tmp_path, monkeypatch):
    def program(x):
        return torch.nn.functional.interpolate(x.log(), scale_factor=2, mode="linear")

    trace = tv.trace(program, torch.tensor([[[1.0, 2, -1, 4]]]))
    loaded = reopened(trace, tmp_path)
    assert str(loaded.origin(index=(0, 0, 5))) == str(trace.origin(index=(0, 0, 5)))
    monkeypatch.setitem(sys.modules, "torch", None)
    assert str(loaded) == str(trace)
    with pytest.raises(LookupError, match="upsample_linear1d: that needs PyTorch"):
        loaded.origin(index=(0, 0, 5))


def test_an_op_of_the_users_that_is_not_registered_says_so(tmp_path, monkeypatch):
    flip = tv.ops.Op(
        "flip it", invoke=lambda _, x: x[::-1], sources=lambda _, i, s: [[(1 - i[0],)]]
    )
    with monkeypatch.context() as patch:
        patch.setitem(registry._OPS, flip.key, flip)
        trace = tv.trace(lambda x: flip(np.log(x)), np.array([-1.0, -2]))
        assert reopened(trace, tmp_path).origin(index=0).index == (1,)
    loaded = tv.load(tmp_path / "run.tvtrace")
    assert (loaded.origin().index, loaded.origin().exact) == ((1,), True)
    for again in loaded, copy.deepcopy(loaded):
        with pytest.raises(LookupError, match="flip it: that needs the op to be registered"):
            again.origin(index=1)


def test_the_result_comes_back_as_numpy(tmp_path):
    Pair = namedtuple("Pair", "a b")

    def program(x):
        return {"loss": x.log().sum().item(), "both": Pair(x.sqrt(), 3), "name": "run", "f": len}

    loaded = reopened(tv.trace(program, torch.tensor([4.0, -1])), tmp_path)
    result = loaded.result
    np.testing.assert_equal([result["loss"], result["both"][0]], [np.nan, [2, np.nan]])
    assert (result["both"][1], result["name"]) == (3, "run")
    assert "not saved" in repr(result["f"])
    assert [loaded.origin(x).op for x in (result["loss"], result["both"], result)] == [
        "log",
        "sqrt",
        "log",
    ]


@dataclasses.dataclass
class Report:
    losses: list
    epoch: int
    masked: object


def test_numbers_in_lists_are_followed_and_a_masked_array_does_not_pose_as_a_plain_one(tmp_path):
    def program(x):
        losses = [float(x.sum()), float(np.log(x).sum())]
        return Report(losses, 3, np.ma.array(np.sqrt(x), mask=[1, 0]))

    loaded = reopened(tv.trace(program, np.array([4.0, -1])), tmp_path)
    for trace in loaded, copy.deepcopy(loaded):
        losses, epoch, masked = trace.result.values()
        assert (type(losses), losses[0], epoch) == (list, 3, 3)
        assert trace.origin(losses[1]).op == "log"
        assert "sum" in [hop.op for hop in trace.follow(losses[0])]
        assert not isinstance(masked, np.ndarray)
        assert trace.origin(masked, 1).op == "sqrt"


def test_a_birth_after_an_op_that_needs_pytorch_is_found_without_it(tmp_path, monkeypatch):
    def program(x):
        return torch.nn.functional.interpolate(x, scale_factor=2, mode="linear").log()

    trace = tv.trace(program, -torch.ones(1, 1, 2))
    loaded, expected = reopened(trace, tmp_path), str(trace.origin(index=(0, 0, 3)))
    monkeypatch.setitem(sys.modules, "torch", None)
    assert str(loaded.origin(index=(0, 0, 3))) == expected


def test_the_context_of_a_step_is_kept(tmp_path):
    trace = tv.trace(traces.entropy)
    first, second = trace.steps[1:3]
    first.context = Context("torch", "h.3", stack=(second.location,), thread="loader", rank=1)
    first.iterations = (Iteration("epoch", 2), Iteration("step", 153))
    first.user_call = second.user_call = UserCall(
        "linear", (Operand(0), 2), {}, tuple(first.inputs)
    )
    first.outputs[0].labels = (["f1", "f2"], None)
    first, second = reopened(trace, tmp_path).steps[1:3]
    assert first.context == Context(
        "torch", "h.3", stack=(second.location,), thread="loader", rank=1
    )
    assert [(each.loop, each.number) for each in first.iterations] == [("epoch", 2), ("step", 153)]
    assert first.user_call is second.user_call
    assert first.user_call.inputs == tuple(first.inputs)
    assert first.outputs[0].labels == (["f1", "f2"], None)


def test_only_the_source_near_a_step_is_saved(tmp_path):
    source = "token = 'secret'\n\n\n\nx = np.ones(2)\n\n\npassword = 'secret'\n"
    loaded = reopened(traces.traced_source(source), tmp_path)
    assert loaded.steps[0].source == "np.ones(2)"
    assert "secret" not in "".join(loaded.steps[0].location.lines)


def large_run(xp, iterations):
    x = xp.ones((64, 64))
    for i in range(iterations):
        x = xp.tanh(x.T * 1.01) + xp.sqrt(x[:1] + 40 - i)
    return x


@pytest.mark.parametrize("xp", [np, torch, jnp], ids=["numpy", "torch", "jax"])
@pytest.mark.parametrize("memory", [2**16, 300_000, 2**21])
def test_a_file_is_no_larger_than_the_memory(tmp_path, xp, memory):
    for iterations in 50, 61, 400:
        trace = tv.trace(large_run, xp, iterations, memory=memory)
        assert str(reopened(trace, tmp_path).origin()) == str(trace.origin())
        assert (tmp_path / "run.tvtrace").stat().st_size <= memory


def test_a_file_says_what_it_left_out_to_fit(tmp_path):
    trace = tv.trace(lambda x: np.log(x + 1 - 2) * 3, np.ones(2**14))
    trace.steps.memory = 2**19
    loaded = reopened(trace, tmp_path)
    assert (tmp_path / "run.tvtrace").stat().st_size <= 2**19
    assert loaded.notes == ("To fit in memory=, the file leaves out the numbers of 2 tensors.",)
    live, saved = trace.origin(index=5), loaded.origin(index=5)
    assert (saved.op, saved.line, saved.index) == (live.op, live.line, live.index)
    assert live.cause.startswith(saved.cause)


def test_a_long_run_of_tiny_steps_fits_too(tmp_path):
    def program(x):
        for _ in range(20_000):
            x = np.sin(x * 2.9)
        return np.log(x - 2)

    trace = tv.trace(program, np.array([0.3]), memory=2**17)
    loaded = reopened(trace, tmp_path)
    assert (tmp_path / "run.tvtrace").stat().st_size <= 2**17
    assert str(loaded) == str(trace)
    np.testing.assert_allclose(loaded.steps.peaks(), trace.steps.peaks(), rtol=2**-7)
