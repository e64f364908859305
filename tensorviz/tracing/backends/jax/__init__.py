"""The JAX recorder. It is imported only once the traced code has imported JAX."""

import jax

if jax.__version_info__ < (0, 10):
    raise ImportError("it is too old")
