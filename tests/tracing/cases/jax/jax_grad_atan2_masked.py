"""Gradient of a heading loss over a padded list of velocities."""

import jax
import jax.numpy as jnp
import numpy as np


def loss(velocity, valid):
    heading = jnp.arctan2(velocity[:, 1], velocity[:, 0])
    kept = jnp.where(valid, heading, 0.0)
    return jnp.sum(kept)


def run():
    velocity = np.float32([[1.0, 1.0], [2.0, -1.0], [0.0, 0.0]])
    valid = np.array([True, True, False])
    return jax.jit(jax.grad(loss))(velocity, valid)


EXPECT = {
    "line": 9,
    "op": ["arctan2", "atan2", "div"],
    "kind": "nan",
    "root_line": None,
    "phase": "backward",
    "decoy": False,
}
