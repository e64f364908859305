"""Numbers, limits and places as they appear in a cause."""

from decimal import MAX_EMAX, Context, Decimal
from typing import Any

import numpy as np

from tensorviz.core.dtypes import float_info as limits
from tensorviz.core.indexing import format_index as place
from tensorviz.core.sources.text import count_text as count

__all__ = [
    "count",
    "is_float",
    "largest",
    "limits",
    "magnitude",
    "number",
    "place",
    "raise_epsilon",
    "widen",
]


def number(value: Any) -> str:
    """Write a number in six digits, or in full where those would round it to a whole number."""
    if isinstance(value, int | np.integer | np.bool_):
        return str(value) if abs(int(value)) < 10**21 else magnitude(Decimal(int(value)))
    if isinstance(value, complex | np.complexfloating):
        return f"({complex(value):.6g})"
    if np.isnan(value):
        return "NaN"
    short = f"{float(value):.6g}"
    if short.lstrip("-").isdigit():
        return short if float(short) == float(value) else str(value)
    return min(short, str(value), key=len)  # a float16 has fewer digits than six


def magnitude(exact: Decimal) -> str:
    """Write a number that may be beyond the range of a float in three digits."""
    rounded = Context(prec=3, Emax=MAX_EMAX).normalize(exact)
    return f"{rounded:f}" if 1 <= abs(exact) < 10**6 else f"{rounded:g}"


def is_float(dtype: np.dtype[Any]) -> bool:
    """Tell whether a dtype is a real or complex float, bfloat16 and float8 included."""
    return dtype.kind in "fc" or "float" in dtype.name


def largest(dtype: np.dtype[Any]) -> str:
    """Name the limit that an overflow passed."""
    return f"the largest {dtype.name}, {float(limits(dtype).max):.5g}"


def widen(dtype: np.dtype[Any]) -> str:
    """Advise on an overflow in this dtype."""
    wider = "float32" if float(limits(dtype).max) < 1e30 else "float64"
    remedy = "Work with logarithms" if limits(dtype).bits >= 64 else f"Compute this in {wider}"
    return f"{remedy} or rescale the values; if they grow each turn, lower the step size."


def raise_epsilon(dtype: np.dtype[Any]) -> str:
    """Advise on an epsilon that is 0 in this dtype."""
    return f"Use an epsilon of at least {float(limits(dtype).tiny):.2g}, or a wider dtype."
