"""pandas' frames, series and indexes, with their labels. `pd.NA` counts as masked."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from tensorviz.core.blocks import Box
from tensorviz.core.dtypes import Array, is_numeric
from tensorviz.core.errors import BadTypeError
from tensorviz.core.sources.adapters.arrays import axis_names
from tensorviz.core.sources.source import Source

__all__ = ["adapt"]

_EXACT = 2**53  # up to here, integers are also floats


def adapt(x: Any) -> Source:
    """Read columns in the dtype that NumPy would promote them to."""
    x = pd.Series(x) if isinstance(x, pd.Index) else x.copy(deep=False)
    columns = list(x.dtypes.items()) if x.ndim == 2 else [(x.name, x.dtype)]
    dtype = np.result_type(*{_numpy_dtype(*column) for column in columns} or [np.float64])
    nullable = any(getattr(stored, "na_value", None) is pd.NA for _, stored in columns)

    def fetch(box: Box) -> Array:
        part = x.iloc[box]
        if not nullable:
            return np.asarray(part.to_numpy(dtype))
        values = np.empty(part.shape, dtype, order="F")
        missing = np.zeros(part.shape, bool, order="F")
        for place, (_, column) in enumerate(part.items() if x.ndim == 2 else [(None, part)]):
            at: Any = (slice(None), place)[: x.ndim]
            if getattr(column.dtype, "na_value", None) is pd.NA:
                missing[at] = column.isna()
                values[at] = column.to_numpy(dtype, na_value=0)
            else:
                values[at] = column.to_numpy(dtype)
        return np.ma.MaskedArray(values, missing)

    return Source(
        x.shape,
        dtype,
        fetch,
        names=axis_names(axis.name for axis in x.axes),
        labels=tuple(None if axis.equals(pd.RangeIndex(len(axis))) else axis for axis in x.axes),
        volatile=True,
        unrounded=_rounded_columns(x) if x.ndim == 2 and dtype.kind in "fc" else (),
    )


def _rounded_columns(frame: Any) -> tuple[tuple[int, Source], ...]:
    places = [at for at, kind in enumerate(frame.dtypes) if _numpy_dtype(None, kind).kind in "iu"]
    integers = frame.iloc[:, places]
    large = ((integers.max() >= _EXACT) | (integers.min() <= -_EXACT)).fillna(False)
    return tuple((at, adapt(frame.iloc[:, at])) for at in itertools.compress(places, large))


def _numpy_dtype(name: Any, stored: Any) -> np.dtype[Any]:
    plain = stored.subtype if isinstance(stored, pd.SparseDtype) else stored
    dtype = getattr(plain, "numpy_dtype", plain)
    if not (isinstance(dtype, np.dtype) and is_numeric(dtype)):
        what = "a series" if name is None else f"column {name!r}"
        raise BadTypeError(
            f"Cannot read {what} of dtype {stored}: it does not hold numbers. "
            "Convert it, or keep the numeric columns with select_dtypes('number')."
        )
    return dtype
