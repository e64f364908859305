"""One adapter for each framework turns its tensors into a `Source`.

An adapter is imported only when one of its tensors appears, so no framework is ever loaded here.
"""

import importlib
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorviz.core.dtypes import is_numeric
from tensorviz.core.errors import BadTypeError, BadValueError
from tensorviz.core.sources.adapters import arrays, lists
from tensorviz.core.sources.source import Source

__all__ = ["adapt", "is_tensor"]

# The module that the user has imported, the names of its tensor types, and our adapter.
_FRAMEWORKS = (
    ("torch", ("Tensor",), "torch"),
    ("jax", ("Array",), "jax"),
    ("cupy", ("ndarray",), "cupy"),
    ("xarray", ("DataArray", "Variable"), "xarray"),
    ("pandas", ("DataFrame", "Series", "Index"), "pandas"),
    ("scipy.sparse", ("sparray", "spmatrix"), "scipy"),
    ("dask.array", ("Array",), "dask"),
)
_WRAPPERS = ("xarray", "dask")  # Their tensors hold those of any other framework.


def adapt(x: Any, names: Sequence[str | None] | None = None) -> Source:
    """Give a way to read any tensor, without copying or changing it.

    Parameters
    ----------
    x
        An array of any supported framework, a number, or nested lists of them.
    names
        A name for each axis, in place of those that `x` has.
    """
    source = _adapt(x)
    if names is None:
        return source
    names = _listed(names)
    if len(names) != source.ndim:
        raise BadValueError(
            f"Cannot name the axes {names}: the tensor has shape {source.shape}. "
            f"Give {source.ndim} names, with None for an axis that has none."
        )
    return replace(source, names=arrays.axis_names(names))


def _listed(names: Any) -> list[str | None]:
    if isinstance(names, str):
        return [*names.replace(",", " ").split()]
    wanted = 'Axis names are strings or None, as in names=("batch", None).'
    if is_tensor(names):
        raise BadTypeError(
            f"Cannot name the axes with numbers. {wanted} For two tensors, use tv.compare(a, b), "
            "or show them as a list, tv.show([a, b])."
        )
    if isinstance(names, Iterable):
        listed = list(names)
        if all(isinstance(name, str | None) for name in listed):
            return listed
    raise BadTypeError(f"Cannot name the axes {names!r:.60}. {wanted}")


def _adapt(x: Any) -> Source:
    if isinstance(x, Source):
        return x
    if isinstance(x, np.ndarray):
        return arrays.from_array(x)
    if adapter := _adapter_name(x):
        module = importlib.import_module(f"{__name__}.{adapter}")
        source: Source = module.adapt(x, adapt) if adapter in _WRAPPERS else module.adapt(x)
        return source
    if isinstance(x, list | tuple):
        return arrays.from_array(lists.to_array(x, lambda item: adapt(item).read()))
    if arrays.is_array_like(x):
        return arrays.from_array_like(x)
    raise BadTypeError(
        f"Cannot read {'a string' if isinstance(x, str) else f'a {type(x).__name__}'} as a tensor. "
        "Pass a numeric array (NumPy, PyTorch, JAX, xarray, pandas, Dask...), a number, "
        "or a list of numbers."
    )


def is_tensor(x: Any) -> bool:
    """Tell by its type whether `x` is meant as one tensor. `adapt` may still refuse it."""
    if isinstance(x, Source) or _adapter_name(x):
        return True
    if isinstance(x, list | tuple):
        return bool(x) and not hasattr(x, "_fields") and lists.holds_only_numbers(x)
    if not arrays.is_array_like(x):
        return False
    dtype = getattr(x, "dtype", None)
    return is_numeric(dtype) if isinstance(dtype, np.dtype) else True


def _adapter_name(x: Any) -> str | None:
    for module, types, adapter in _FRAMEWORKS:
        loaded = sys.modules.get(module)
        if loaded and any(isinstance(x, getattr(loaded, name, ())) for name in types):
            return adapter
    return None
