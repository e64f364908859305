"""The numbers in a tensor whose ops have no rules: pandas, xarray, a subclass of ndarray."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.dtypes import is_numeric

__all__ = ["numbers_of"]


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
