"""xarray's arrays: whatever they wrap, with their axis names and coordinates."""

from dataclasses import replace
from typing import Any

from tensorviz.core import adapters
from tensorviz.core.adapters.arrays import axis_names, from_sliceable
from tensorviz.core.source import Source

__all__ = ["adapt"]


def adapt(x: Any) -> Source:
    """Read a `DataArray` or a `Variable`."""
    variable = getattr(x, "variable", x)
    # Asking for the data of an array that is still in its file would load all of it.
    in_file = variable.chunks is None and not variable._in_memory
    source = from_sliceable(variable) if in_file else adapters.adapt(variable.data)
    indexes = getattr(x, "indexes", {})
    labels = tuple(indexes[name] if name in indexes else None for name in x.dims)  # noqa: SIM401
    return replace(source, names=axis_names(x.dims), labels=labels)
