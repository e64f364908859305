"""What every back end has in common."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import tensorviz as tv
from tensorviz.ops import Held
from tensorviz.tracing.analysis.walk import walk
from tensorviz.tracing.backends import BACKENDS
from tensorviz.tracing.model import Storage, Value
from tensorviz.tracing.record.recorder import Recorder, reporting_to


@pytest.mark.parametrize(
    ("name", "xp", "make"), [("torch", torch, torch.tensor), ("jax", jnp, jnp.array)]
)
def test_a_back_end_records_code_that_was_not_rewritten(name, xp, make):
    x, recorder = make([4.0, -1.0]), Recorder(2**20, BACKENDS)
    with recorder.exits, reporting_to(recorder):
        recorder.backend(name)
        line, y = sys._getframe().f_lineno, xp.exp(xp.sqrt(x))
        value = recorder.value(y, recorder.history[-1].location)
        recorder.finish()
    origin = walk(recorder.history, value, (1,))
    assert (origin.op, origin.line, origin.exact) == ("sqrt", line, True)
    assert [hop.op for hop in origin.path] == ["exp", "sqrt"]


@pytest.mark.parametrize(
    ("setup", "missing"),
    [
        ("import torch as xp; del xp._C._storage_Use_Count", "torch._C._storage_Use_Count"),
        ("import jax.numpy as xp, jax._src.interpreters.ad as ad; del ad.standard_jvp2", "jvp2"),
        ("import jax.numpy as xp, jax._src.core as core; del core.NamedAxisEffect", "AxisEffect"),
    ],
)
def test_a_missing_private_name_is_refused_before_the_code_starts(tmp_path, setup, missing):
    script = tmp_path / "script.py"
    script.write_text(
        f"""{setup}
import numpy as np, tensorviz as tv
def helper():
    return xp.ones(2)
def run():
    print("started")
    return helper()
print(tv.trace(lambda: np.ones(1) * 2).result)
tv.trace(run)
"""
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.stdout == "[2.]\n"
    assert f"{missing}. Tracing is tested with" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("op", ["sqrt", "log", "log1p", "atanh", "acos", "asin", "acosh"])
def test_pytorch_and_jax_give_the_same_reason_for_an_infinite_slope(op):
    import jax

    at = {"log1p": -1.0, "atanh": 1.0, "acos": 1.0, "asin": 1.0, "acosh": 1.0}.get(op, 0.0)
    x = torch.tensor(at, requires_grad=True)
    ours = tv.trace(lambda: torch.autograd.grad(getattr(torch, op)(x), x)).origin()
    theirs = tv.trace(jax.grad(lambda x: getattr(jax.lax, op)(x)), at).origin()
    assert f"The slope of {op} at" in str(theirs)
    assert f"The slope of {op} at" in str(ours)


def test_a_large_array_written_through_views_in_a_loop_is_rebuilt():
    """Each write needs the array before it twice, so rebuilding by recursion would never end."""

    def program(n):
        x = np.zeros((200, 100))
        for i in range(n):
            x.T[i, 2 * i] = i + 1
        return x

    trace = tv.trace(program, 60)
    writes = [step for step in trace.steps if step.op == "setitem"]
    assert not writes[50].outputs[0].whole
    np.testing.assert_array_equal(writes[50].outputs[0], program(51).T)


def test_a_complex_number_with_a_nan_part_is_a_nan_everywhere():
    z = np.array([complex(np.inf, np.nan), complex(np.inf, 0), 1j])
    for kind, expected in {"nan": [0], "inf": [1]}.items():
        assert tv.locate(z, kind).indices.ravel().tolist() == expected
        for tensor in Held(z), Value(z.shape, z.dtype, z):
            assert np.flatnonzero(tensor.where(kind)).tolist() == expected


def test_a_value_says_how_much_of_it_is_held():
    finite, bad = (Value((2,), np.dtype(float), np.array([1, x])) for x in (2, -np.inf))
    assert (finite.storage, Value((2,), np.dtype(float)).storage) == (Storage.WHOLE, Storage.LAZY)
    finite.evict()
    bad.evict()
    assert (finite.storage, finite.peak) == (Storage.STATISTICS, 2)
    assert (bad.storage, bad.at((1,))) == (Storage.MASKS, -np.inf)
