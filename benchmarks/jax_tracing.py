"""Tracing JAX, against `jax_debug_nans` with `disable_jit`, which alone names a line in `scan`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import optax

import tensorviz as tv
from benchmarks.harness import heading, race, report
from tensorviz.ops import has_rule
from tensorviz.tracing.backends.jax import backend  # noqa: F401 (registers the rules)
from tensorviz.tracing.backends.jax.subjaxprs import OPENED


def coverage() -> tuple[list[str], list[str]]:
    """Split JAX's public primitives into those that we follow an element through, and the rest."""
    modules = (jax.lax, jax.lax.linalg, jax.extend.core.primitives)
    found = [x for module in modules for x in vars(module).values()]
    names = sorted({x.name for x in found if isinstance(x, jax.extend.core.Primitive)})
    known = [name for name in names if has_rule(f"jax.{name}") or name in OPENED]
    return known, [name for name in names if name not in known]


def decay(size: int, iterations: int) -> Callable[[], Any]:
    rates = jnp.linspace(1, 4, size)

    def step(amount: Any, _: None) -> tuple[Any, Any]:
        amount = amount - 0.1 * rates * jnp.tanh(amount)
        return amount, amount.sum()

    return lambda: jax.lax.scan(step, jnp.ones(size), length=iterations)


def eager(size: int) -> Callable[[], Any]:
    weights = jnp.asarray(np.random.default_rng(0).normal(0, size**-0.5, (size, size)))

    def run() -> Any:
        x = weights
        for _ in range(20):
            x = jnp.tanh(x @ weights) * 0.5 + x / 2
        return x.mean()

    return run


def library(size: int) -> Callable[[], Any]:
    def run() -> Any:
        x = jnp.ones((size, size))
        for row in range(size - 1):
            x = x.at[row].set(jnp.where(x[row + 1] > 0, jax.nn.softmax(x[:, row]), 0))
        return x

    return run


class Network(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: Any) -> Any:
        for _ in range(3):
            x = nn.gelu(nn.LayerNorm()(nn.Dense(self.width)(x)))
        return nn.Dense(10)(x)


def training(width: int, jit: bool) -> Callable[[], Any]:
    model, optimiser = Network(width), optax.adam(1e-3)
    x, labels = jax.random.normal(jax.random.key(0), (width, width)), jnp.arange(width) % 10
    params = jax.jit(model.init)(jax.random.key(1), x)

    def loss(params: Any, x: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(
            model.apply(params, x), labels
        ).mean()

    def step(params: Any, state: Any, x: Any) -> Any:
        updates, state = optimiser.update(jax.grad(loss)(params, x), state)
        return optax.apply_updates(params, updates), state

    return partial(jax.jit(step) if jit else step, params, optimiser.init(params), x)


def debug_nans(run: Callable[[], Any]) -> Any:
    with jax.debug_nans(True), jax.disable_jit():
        return jax.block_until_ready(run())


def main() -> None:
    heading("tv.trace(f).origin(), against jax_debug_nans with disable_jit")
    programs = {
        "scan, 200 iterations of 16": partial(decay, 16, 200),
        "scan, 50 iterations of 262144": partial(decay, 2**18, 50),
        "eager, 16 x 16": partial(eager, 16),
        "eager, 512 x 512": partial(eager, 512),
        "eager indexing and jax.nn, 16 x 16": partial(library, 16),
        "Flax step under jit, width 32": partial(training, 32, True),
        "Flax step under jit, width 512": partial(training, 512, True),
        "Flax step, eager, width 32": partial(training, 32, False),
    }
    for name, make in programs.items():
        run = make()
        peers = {"debug_nans": partial(debug_nans, run)}
        race(name, lambda run=run: tv.trace(run).origin(), peers, target=1, seconds=1)
    known, unknown = coverage()
    heading("JAX's public primitives")
    report("followed exactly", f"{len(known)} of {len(known) + len(unknown)}")
    report("the others", " ".join(unknown))
