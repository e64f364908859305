"""Rules and causes for JAX's primitives, named `jax.<primitive>`. Importing registers them.

A rule gets the primitive's operands and parameters. None of them imports JAX.
"""

from tensorviz.ops.rules.jax import causes, indexing, lanes, linalg, pointwise, shaping, windows
