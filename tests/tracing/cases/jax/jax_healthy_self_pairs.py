"""Pair-potential energy with self-interactions masked out."""

import jax.numpy as jnp
import numpy as np


def run():
    x = np.float32([0.0, 1.1, 2.5])
    gap = jnp.asarray(np.abs(x[:, None] - x[None, :]))
    inverse = 1.0 / gap
    pair = inverse * inverse - inverse
    return jnp.where(np.eye(3, dtype=bool), 0.0, pair)


EXPECT = None
