"""Draw from a Gaussian process at times that include a repeat."""

import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def draw(t, noise):
    gap = t[:, None] - t[None, :]
    kernel = jnp.exp(-0.5 * gap * gap)
    factor = jnp.linalg.cholesky(kernel)
    return factor @ noise


def run():
    return draw(np.float32([0.0, 0.0, 1.0]), np.float32([0.3, -1.2, 0.7]))


EXPECT = {
    "line": 12,
    "op": ["cholesky"],
    "kind": "nan",
    "root_line": None,
    "phase": "forward",
    "decoy": False,
}
