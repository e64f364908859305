"""JAX arrays. A NumPy view that outlived a read would silently stop the array being donated."""

from typing import Any

import jax
import numpy as np

from tensorviz.core.blocks import Box, crop
from tensorviz.core.dtypes import Array
from tensorviz.core.errors import BadTypeError, BadValueError
from tensorviz.core.source import Source

__all__ = ["adapt"]


def adapt(x: Any) -> Source:
    """Read an array through NumPy, which, unlike XLA, tells subnormals from zero."""
    if isinstance(x, jax.core.Tracer):
        raise BadTypeError(
            "Cannot read a JAX tracer: inside jit, grad or vmap it has no values yet. Return it "
            "from the function, or use jax.debug.callback."
        )
    if not isinstance(x.dtype, np.dtype):
        raise BadTypeError(
            f"Cannot read a JAX array of dtype {x.dtype}: random keys are not numbers. "
            "Pass jax.random.key_data(x)."
        )
    _check_alive(x)
    on_host = [device.platform for device in x.devices()] == ["cpu"]

    def fetch(box: Box) -> Array:
        _check_alive(x)
        return crop(np.asarray(x), box) if on_host else np.asarray(x[box])

    return Source(x.shape, x.dtype, fetch, views=on_host)


def _check_alive(x: Any) -> None:
    if x.is_deleted():
        raise BadValueError(
            "Cannot read a JAX array that has been deleted, most likely by donation to a jitted "
            "function. Pass that function's result."
        )
