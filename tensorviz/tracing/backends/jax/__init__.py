"""JAX's back end. It is imported only once the traced code has imported JAX."""

import tensorviz.ops.rules.jax
import tensorviz.tracing.backends.jax.compat  # noqa: F401 (an old JAX must be refused first)
