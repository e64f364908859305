"""xarray's arrays: whatever they wrap, with their axis names and coordinates."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tensorviz.core.sources.adapters.arrays import axis_names, from_sliceable
from tensorviz.core.sources.source import Source

__all__ = ["adapt"]


def adapt(x: Any, adapt_inner: Callable[[Any], Source]) -> Source:
    """Read a `DataArray` or a `Variable`."""
    variable = getattr(x, "variable", x)
    # Asking for the data of an array that is still in its file would load all of it.
    in_file = variable.chunks is None and not variable._in_memory
    source = from_sliceable(variable) if in_file else adapt_inner(variable.data)
    indexes = getattr(x, "indexes", {})
    labels = tuple(indexes[name] if name in indexes else None for name in x.dims)
    return replace(source, names=axis_names(x.dims), labels=labels)
