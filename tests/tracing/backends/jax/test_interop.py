import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
import torch

import tensorviz as tv
from tests.tracing.backends.jax.marks import assert_born

X = np.array([1.0, -1.0, 4.0])
double = jax.jit(lambda x: 2 * x)

INTO_JAX = {
    "asarray": jnp.asarray,
    "array": jnp.array,
    "cast": lambda y: jnp.asarray(y, jnp.float16),
    "operator": lambda y: y * jnp.ones(3),
    "function": jnp.tanh,
    "device_put": jax.device_put,
    "from_dlpack": jnp.from_dlpack,
    "jit": double,
    "closure": lambda y: jax.jit(lambda x: x * y)(1.0),
    "pytree": lambda y: jax.jit(lambda batch: batch["y"][0] + 1)({"y": [y]}),
    "grad": jax.grad(lambda y: jnp.sum(y**3)),
    "scan": lambda y: jax.lax.scan(lambda c, x: (c, x + c), 0.0, y)[1],
    "at": lambda y: jnp.zeros(3).at[:].set(y),
    "scalar": lambda y: jnp.ones(3) * y[1],
    "float": lambda y: jnp.ones(3) * float(y[1]),
    "float to jit": lambda y: double(float(y[1])),
    "float to grad": lambda y: jax.grad(lambda x: x**3)(float(y[1])),
    "float in closure": lambda y: (lambda z: jax.jit(lambda x: x * z)(1.0))(float(y[1])),
    "float to optax": lambda y: optax.l2_loss(float(y[1])) + optax.huber_loss(float(y[1])),
    "full": lambda y: jnp.full(2, float(y[1])),
    "list": lambda y: jnp.array(y.tolist()),
    "list of rows": lambda y: jnp.array([y, y]),
    "stack": lambda y: jnp.stack([np.ones(3), y]),
    "torch": lambda y: jnp.asarray(torch.from_numpy(y) * 2),
    "torch dlpack": lambda y: jnp.from_dlpack(torch.from_numpy(y) * 2),
}
OUT_OF_JAX = {
    "asarray": lambda y: np.asarray(y) * 2,
    "array": np.array,
    "ufunc": lambda y: np.tanh(y),
    "method": lambda y: np.sum(y),
    "device_get": lambda y: jax.device_get({"y": y})["y"] + 1,
    "tree map": lambda y: jax.tree.map(float, {"y": y[1]})["y"] + 1,
    "item": lambda y: y[1].item() + 1,
    "float": lambda y: float(y[1]) * 2,
    "math": lambda y: math.exp(y[1]),
    "tolist": lambda y: sum(y.tolist()),
    "loop": lambda y: sum(float(each) for each in y),
    "builtin sum": lambda y: sum(y),
    "assignment": lambda y: assign(np.zeros(3), y),
    "scipy": lambda y: scipy.special.expit(y),
    "torch": lambda y: torch.from_numpy(np.array(y)) * 2,
    "torch dlpack": lambda y: torch.from_dlpack(y) * 2,
    "and back": lambda y: jnp.asarray(np.asarray(y, np.float64) + 1) * 2,
}


def assign(target, y):
    target[:] = y
    return target


@pytest.mark.parametrize("way", INTO_JAX)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_into_jax(way, dtype):
    def run(x):
        decoy = np.sqrt(x[::-1] - 2)
        y = np.log(x)  # born
        return INTO_JAX[way](y), decoy

    trace = tv.trace(run, X.astype(dtype))
    assert_born(trace.origin(trace.result[0]), "log", (1,))


@pytest.mark.parametrize("way", OUT_OF_JAX)
def test_out_of_jax(way):
    def run(x):
        y = jnp.log(x)  # born
        return OUT_OF_JAX[way](y)

    assert_born(tv.trace(run, jnp.asarray(X)).origin(), "log", (1,))


def test_narrowing_to_float32_is_a_birth():
    def run():
        large = np.exp(np.array([1.0, 200.0]))
        return jnp.asarray(large) + 1  # born

    origin = tv.trace(run).origin()
    assert_born(origin, "convert_element_type", (1,), kind="inf")
    assert "cast to float32 overflows" in origin.cause


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bad_numpy_data_is_an_input(dtype):
    data = np.array([1.0, np.nan], dtype)

    @jax.jit
    def run(x):
        return x + data  # born

    run(1.0)
    origin = tv.trace(run, 1.0).origin()
    assert_born(origin, "input", (1,))
    assert "`data`" in str(origin)


def test_equal_arrays_with_different_pasts_are_told_apart_or_doubted():
    def run(x):
        a = np.log(x)
        b = np.log(x)  # born
        return jax.jit(lambda a, b: b * 2)(a, b)

    assert_born(tv.trace(run, X.astype(np.float32)).origin(), "log", (1,))
    assert not tv.trace(run, X).origin().exact
