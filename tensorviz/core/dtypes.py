"""Which dtypes hold numbers, and the native dtype that each is computed in.

`dtype.kind` cannot be trusted: bfloat16 is "V", float8_e5m2 is "f", and timedelta64 is an integer.
"""

import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.errors import BadTypeError

__all__ = [
    "Array",
    "Number",
    "check_dtype",
    "dtype_named",
    "every_value",
    "float_info",
    "has_ieee_bits",
    "is_numeric",
    "number",
    "plain",
    "plain_dtype",
    "real",
]

type Array = NDArray[Any]
type Number = Any
"""A Python int or float, or a `np.longdouble` that no float can hold."""

_CONTENTS = {
    "U": "strings",
    "S": "byte strings",
    "T": "strings",
    "O": "Python objects",
    "M": "dates",
    "m": "durations",
    "V": "records",
}
_ML_FAMILIES = {"int": "i1", "uint": "u1", "complex": "c8", "bcomplex": "c8"}


def is_numeric(dtype: np.dtype[Any]) -> bool:
    """Tell whether a dtype holds booleans, integers, floats or complex numbers."""
    return dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes"


def check_dtype(dtype: np.dtype[Any]) -> None:
    """Refuse a dtype that does not hold numbers."""
    if not is_numeric(dtype):
        advice = "Pass one field" if dtype.names else "Convert it to a numeric dtype first"
        contents = _CONTENTS.get(dtype.kind, "other things")
        raise BadTypeError(
            f"Cannot read an array of dtype {dtype}: it holds {contents}, not numbers. {advice}."
        )


def dtype_named(name: Any) -> np.dtype[Any]:
    """Give a numeric dtype of NumPy's or of ml_dtypes', which is imported only if it is needed."""
    if isinstance(name, str) and name not in np.sctypeDict:
        importlib.import_module("ml_dtypes")
    try:
        dtype: np.dtype[Any] = np.dtype(name)
    except (TypeError, ValueError):
        raise BadTypeError(
            f"There is no dtype {name!r:.60}. Give one such as 'bfloat16' or 'float8_e4m3fn'."
        ) from None
    check_dtype(dtype)
    return dtype


@functools.cache
def plain_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Give a native NumPy dtype that holds every value of `dtype`. Its `kind` can be trusted."""
    if dtype.type.__module__ == "ml_dtypes":
        return np.dtype(_ML_FAMILIES.get(dtype.type.__name__.rstrip("0123456789"), "f4"))
    if dtype.kind == "b":
        return np.dtype("u1")
    size = max(dtype.itemsize, 4) if dtype.kind == "f" else dtype.itemsize
    return np.dtype(f"{dtype.kind}{size}")


@functools.cache
def has_ieee_bits(dtype: np.dtype[Any]) -> bool:
    """Tell whether a dtype is a native float with a sign bit, infinities and NaNs above them."""
    return dtype.isnative and dtype.name in {"float16", "bfloat16", "float32", "float64"}


def float_info(dtype: Any) -> Any:
    """Give the `finfo` of any float dtype.

    ml_dtypes is slow to import, so it is asked only about its own dtypes, when it is loaded anyway.
    """
    scalar = np.dtype(dtype).type
    return importlib.import_module(scalar.__module__).finfo(scalar)


def plain(array: Array) -> Array:
    """Convert to `plain_dtype`, copying only if that differs."""
    dtype = plain_dtype(array.dtype)
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "b":
        # A true byte need not be 1.
        return np.asarray(array.view(dtype) != 0).view(dtype)
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN raises the flag.
        return array.astype(dtype)


def real(array: Array) -> Array:
    """Convert to `plain_dtype`, and take the magnitude of complex numbers.

    A complex number is NaN if either part is. Finite parts never give an infinite magnitude.
    """
    array = plain(array)
    if array.dtype.kind != "c":
        return array
    with np.errstate(all="ignore"):
        size: Array = np.abs(array.astype(np.promote_types(array.dtype, np.complex128), copy=False))
        if size.max(initial=0) < np.inf:
            return size
        size = np.where(np.isfinite(array), np.minimum(size, np.finfo(size.dtype).max), size)
    size[np.isnan(array)] = np.nan
    return size


@functools.cache
def every_value(dtype: np.dtype[Any]) -> Array:
    """Give what `real` makes of each bit pattern of a dtype of one or two bytes."""
    return real(np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype))


def number(scalar: Any) -> Number:
    """Give a scalar of any framework as a Python number, unless that would change it."""
    value = scalar.item()
    return float(value) if type(value) is np.longdouble and float(value) == value else value
