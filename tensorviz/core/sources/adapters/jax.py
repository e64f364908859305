"""JAX arrays. A NumPy view that outlived a read would silently stop the array being donated."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from tensorviz.core.blocks import Box, crop
from tensorviz.core.dtypes import Array
from tensorviz.core.errors import BadTypeError, BadValueError
from tensorviz.core.sources.device import Device, on_device
from tensorviz.core.sources.source import Source

__all__ = ["adapt"]

# A TPU has no float64, so its blocks are copied to the host.
_REDUCED_ON = {"gpu"}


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
    platforms = [device.platform for device in x.devices()]
    on_host = platforms == ["cpu"]

    def take(box: Box) -> Any:
        _check_alive(x)
        return x[box]

    def fetch(box: Box) -> Array:
        _check_alive(x)
        return crop(np.asarray(x), box) if on_host else np.asarray(x[box])

    source = Source(x.shape, x.dtype, fetch, views=on_host)
    if set(platforms) <= _REDUCED_ON and not x.dtype.name.endswith(("int2", "int4", "e2m1fn")):
        return on_device(source, take, Device(x.devices(), jax.numpy, _to_host, _scope))
    return source


def _to_host(x: Any) -> Array:
    return np.array(x)


@contextlib.contextmanager
def _scope() -> Iterator[None]:
    """Sums and positions need 64 bits, and the user's debugging flags must not stop us at a NaN."""
    with (
        jax.enable_x64(True),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.numpy_dtype_promotion("standard"),
        jax.ensure_compile_time_eval(),
    ):
        yield


def _check_alive(x: Any) -> None:
    if x.is_deleted():
        raise BadValueError(
            "Cannot read a JAX array that has been deleted, most likely by donation to a jitted "
            "function. Pass that function's result."
        )
