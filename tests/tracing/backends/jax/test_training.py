"""Flax and Optax, unchanged."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.training.train_state import TrainState

import tensorviz as tv
from tests.tracing.backends.jax.marks import assert_born, marked

IMAGES = np.random.default_rng(0).random((2, 4, 4, 1), np.float32)
LABELS = np.array([0, 2])


class Network(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(4, (3, 3), name="stem")(x)  # stem
        x = nn.max_pool(nn.relu(x), (2, 2), (2, 2)).reshape(2, 4, 4)
        x = nn.MultiHeadAttention(2)(x, mask=nn.make_causal_mask(x[..., 0]))
        return nn.Dense(3, name="head")(nn.LayerNorm()(x).mean(1))  # head


@jax.jit
def train(state, images, labels):
    def loss(params):
        logits = state.apply_fn(params, images)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()  # loss

    value, grads = jax.value_and_grad(loss)(state.params)
    return value, state.apply_gradients(grads=grads)  # update


@pytest.fixture(scope="module")
def state():
    network = Network()
    params = jax.jit(network.init)(jax.random.key(0), IMAGES)
    return TrainState.create(apply_fn=network.apply, params=params, tx=optax.adam(1e-2))


def test_a_healthy_step(state):
    trace = tv.trace(train, state, IMAGES, LABELS)
    assert (trace.origins(), trace.notes) == ([], ())
    plain = train(state, IMAGES, LABELS)
    assert jax.tree.all(jax.tree.map(np.array_equal, trace.result, plain))
    assert all(step.relation() is not None for step in trace.steps)
    assert {step.file for step in trace.steps} == {__file__}
    phases = {(marked(step), step.phase) for step in trace.steps}
    assert {("head", "forward"), ("head", "backward"), ("update", "forward")} <= phases
    assert ("update", "backward") not in phases
    assert {step.module for step in trace.steps if marked(step) == "stem"} == {"Network.stem"}


def test_a_bad_pixel(state):
    images = IMAGES.copy()
    images[1, 2, 3, 0] = np.nan
    trace = tv.trace(train, state, images, LABELS)
    (origin,) = trace.origins()
    assert_born(origin, "input", (1, 2, 3, 0), mark="stem")


def test_a_bad_weight(state):
    params = jax.tree.map(lambda x: x, state.params)
    head = params["params"]["head"]
    head["kernel"] = head["kernel"].at[3, 1].set(jnp.nan)
    origin = tv.trace(train, state.replace(params=params), IMAGES, LABELS).origin()
    assert_born(origin, "input", (3, 1), mark="head")
    assert "['head']['kernel']" in str(origin)


def test_a_label_out_of_range(state):
    origin = tv.trace(train, state, IMAGES, np.array([0, 3])).origin()
    assert_born(origin, "gather", (1, 0), mark="loss")
    assert "out of bounds" in origin.cause


def test_adam_without_epsilon():
    optimiser, params = optax.adam(1e-2, eps=0), jnp.ones(2)

    def run(grads):
        updates, _ = optimiser.update(grads, optimiser.init(params))  # born
        return optax.apply_updates(params, updates)

    origin = tv.trace(run, jnp.array([1.0, 0])).origin()
    assert_born(origin, "div", (1,))


@pytest.fixture
def nnx():
    return pytest.importorskip(
        "flax.nnx", exc_type=ImportError, reason="Flax lags behind this JAX."
    )


def test_nnx_leaves_its_nan_in_the_model(nnx):
    model = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
    optimiser = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimiser, x):
        def loss(model):
            return jnp.linalg.norm(model(x), axis=1).sum()  # born

        optimiser.update(model, nnx.grad(loss)(model))

    trace = tv.trace(step, model, optimiser, jnp.array([[1.0, 2], [0, 0]]))
    assert np.isnan(model.bias[...]).all()
    (origin,) = trace.origins()
    assert_born(origin, "mul", (1, 0), "backward")
    assert "slope of sqrt at 0 is infinite" in str(origin)
    assert marked(tv.trace(step, model, optimiser, jnp.ones((2, 2))).origin()) == "born"


def test_an_nnx_model_in_a_result_is_searched(nnx):
    model = nnx.Linear(2, 2, rngs=nnx.Rngs(0))

    def run():
        model.bias[...] = jnp.log(model.bias - 1)  # born
        return jnp.zeros(()), model

    trace = tv.trace(run)
    assert_born(trace.origin(), "log", (0,))
    assert_born(trace.origin(model.bias, 1), "log", (1,))


def test_an_nnx_model_made_in_a_trace_can_be_changed_after_it(nnx):
    model = tv.trace(lambda: nnx.Linear(2, 2, rngs=nnx.Rngs(0))).result
    model.bias[...] = jnp.ones(2)
    assert model(jnp.zeros(2)).tolist() == [1, 1]
