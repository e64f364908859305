"""The numbers in a tensor whose ops have no rules: pandas, xarray, a subclass of ndarray."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.dtypes import is_numeric

__all__ = ["indexed_by", "is_column_of", "numbers_of"]


def indexed_by(x: Any) -> Any:
    """Give the tensor that `df.loc`, `df.iloc`, `df.at` or `x.flat` indexes, else the object."""
    if type(x) is np.flatiter and type(x.base) is np.ndarray and x.base.flags.c_contiguous:
        return x.base.reshape(-1)
    return getattr(x, "obj", x) if type(x).__module__ == "pandas.core.indexing" else x


def is_column_of(x: Any, table: Any) -> bool:
    """Tell whether a series may be `table.name`, which the rewritten code does not report."""
    pandas = sys.modules.get("pandas")
    if pandas is None or type(x) is not pandas.Series or type(table) is not pandas.DataFrame:
        return False
    return type(x.name) is str and len(x) == len(table) and x.name in table.columns


def numbers_of(x: Any) -> NDArray[Any] | None:
    """Give the numbers, with 0 where an entry is masked or is not one. `None` if there are none."""
    if isinstance(x, np.ndarray):
        if not is_numeric(x.dtype):
            return None
        return np.asarray(x.filled(0) if isinstance(x, np.ma.MaskedArray) else x)
    if hasattr(type(x), "coords"):  # xarray, which must not be made to load or compute
        return numbers_of(data) if isinstance(data := x.variable._data, np.ndarray) else None
    dtypes = list(x.dtypes) if x.ndim == 2 else [x.dtype]
    numeric = [position for position, dtype in enumerate(dtypes) if dtype.kind in "biuf"]
    if not numeric:
        return None
    if len(numeric) == len(dtypes) and (array := x.to_numpy()).dtype.kind in "biuf":
        return np.asarray(array)
    if x.ndim == 1:
        return np.asarray(x.to_numpy(float, na_value=np.nan))
    table = np.zeros(x.shape)
    table[:, numeric] = x.iloc[:, numeric].to_numpy(float, na_value=np.nan)
    return table
