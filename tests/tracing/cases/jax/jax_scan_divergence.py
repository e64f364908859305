"""Explicit Euler decay of three species, one of them stiff, inside lax.scan."""

import jax
import jax.numpy as jnp
import numpy as np

RATES = np.float32([1.0, 25.0, 4.0])


def step(amount, _):
    flux = RATES * amount
    change = 0.1 * flux
    amount = amount - change
    return amount, None


def run():
    final, _ = jax.lax.scan(step, jnp.ones(3), None, length=260)
    return final


EXPECT = {
    "line": 13,
    "op": ["sub", "subtract"],
    "kind": "nan",
    "root_line": 11,
    "phase": "forward",
    "decoy": False,
}
