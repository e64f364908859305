"""NumPy arrays, what converts to one, and what is sliced like one (h5py, zarr)."""

import array as stdlib_array
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorviz.core.blocks import Box, axis_order, crop
from tensorviz.core.dtypes import Array
from tensorviz.core.errors import BadTypeError, TensorvizError
from tensorviz.core.sources.source import Source

__all__ = ["axis_names", "from_array", "from_array_like", "from_sliceable", "is_array_like"]

_BUILT_IN = (int, float, complex, range, memoryview, stdlib_array.array)
_IN_MEMORY = ("__array_interface__", "__array_function__", "__array_ufunc__")


def from_array(x: Array) -> Source:
    """Read a NumPy array or any subclass through a view of our own."""
    array = _base_view(x)
    order = None if array.flags.c_contiguous else axis_order(array.strides)
    return Source(
        array.shape, array.dtype, partial(crop, array), order=order, volatile=True, views=True
    )


def _base_view(x: Any) -> Array:
    """Drop any subclass, whose indexing may differ, but keep a mask."""
    data: Array = np.asarray(x).view()
    # The test for an attribute comes first because naming `np.ma` imports it.
    if hasattr(x, "mask") and np.ma.isMaskedArray(x) and x.mask is not np.ma.nomask:
        return np.ma.MaskedArray(data, x.mask, copy=False)
    return data


def is_array_like(x: Any) -> bool:
    """Tell whether `x` offers numbers in one of the ways that `from_array_like` knows."""
    if isinstance(x, type | str | bytes | Mapping):
        return False
    converts = hasattr(type(x), "__array__") or hasattr(type(x), "__array_interface__")
    return isinstance(x, _BUILT_IN) or converts or _is_sliceable(x)


def _is_sliceable(x: Any) -> bool:
    return (
        hasattr(type(x), "__getitem__")
        and isinstance(getattr(x, "dtype", None), np.dtype)
        and isinstance(getattr(x, "shape", None), tuple)
    )


def from_array_like(x: Any) -> Source:
    """Convert what is in memory anyway, and slice the rest on demand."""
    in_memory = any(hasattr(type(x), name) for name in _IN_MEMORY) and not hasattr(x, "chunks")
    source = from_sliceable(x) if _is_sliceable(x) and not in_memory else from_array(_convert(x))
    names = getattr(x, "names", None)
    if isinstance(names, tuple | list) and len(names) == source.ndim:
        return replace(source, names=axis_names(names))
    return source


def _convert(x: Any) -> Array:
    try:
        array: Array = np.asanyarray(x)
    except TensorvizError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadTypeError(f"Cannot read a {type(x).__name__} as a tensor: {error}") from error
    return array


def from_sliceable(x: Any) -> Source:
    """Read whole stored chunks at a time from something that has a shape, a dtype and slices."""

    def fetch(box: Box) -> Array:
        return _base_view(x[box])

    chunks = getattr(x, "chunks", None)
    regular = isinstance(chunks, tuple) and all(isinstance(side, int) for side in chunks)
    return Source(tuple(map(int, x.shape)), x.dtype, fetch, grain=chunks if regular else None)


def axis_names(names: Iterable[Any]) -> tuple[str | None, ...]:
    """Give names as text, leaving None for an axis without one."""
    return tuple(None if name is None else str(name) for name in names)
