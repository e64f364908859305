"""Numbers, sizes and shapes as text."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from tensorviz.core.dtypes import Array, Number, plain
from tensorviz.core.indexing import full_index
from tensorviz.core.kinds import unmask
from tensorviz.core.sources.adapters import adapt

__all__ = [
    "bytes_text",
    "count_text",
    "element_text",
    "exact_text",
    "exact_texts",
    "shape_text",
    "short_text",
    "slice_texts",
    "total_text",
]


def exact_text(value: Any) -> str:
    """Write one element with the fewest digits that give it back."""
    return str(value) if isinstance(value, int) else exact_texts(np.asanyarray(value))[0]


def exact_texts(array: Array) -> list[str]:
    """Write every element exactly, in C order.

    Floats narrower than 32 bits are written as the float32 that they equal, so that 65504 does not
    read as 65500.
    """
    data, missing = unmask(array)
    values = (data if data.dtype.kind == "b" else plain(data)).ravel()
    if values.dtype.kind in "biu" or values.dtype == np.float64:
        texts = list(map(repr, values.tolist()))
    else:
        texts = list(map(_float_text if values.dtype.kind == "f" else _complex_text, values))
    for position in () if missing is None else np.flatnonzero(missing):
        texts[position] = "masked"
    return texts


def _complex_text(scalar: Any) -> str:
    imaginary = _float_text(scalar.imag)
    return f"({_float_text(scalar.real)}{'' if imaginary[0] == '-' else '+'}{imaginary}j)"


def _float_text(scalar: Any) -> str:
    """`str` would obey NumPy's print options, and can then drop digits."""
    if scalar == 0 or 1e-4 <= abs(scalar) < 1e16:
        return np.format_float_positional(scalar, trim="0")
    return np.format_float_scientific(scalar, trim="-")


def element_text(x: Any, index: Sequence[int]) -> str:
    """Write one element of any tensor exactly."""
    return str(slice_texts(x, tuple(index)).item())


def slice_texts(x: Any, index: Any) -> Array:
    """Write a basic slice of any tensor exactly, as an array of strings."""
    source = adapt(x)
    array = source.read(index)
    texts = np.array(exact_texts(array), object).reshape(array.shape)
    for place, column in source.unrounded:
        rows, columns = full_index(index, source.shape)
        taken = range(source.shape[1])[columns]
        if isinstance(taken, range) and place in taken:
            texts[..., taken.index(place)] = slice_texts(column, (rows,))[()]
        elif taken == place:
            return slice_texts(column, (rows,))
    return texts


def short_text(number: Number, digits: int = 3) -> str:
    """Write a number briefly. Integers keep every digit, and so does a float below a million."""
    if isinstance(number, int | np.integer):
        return str(number)
    if isinstance(number, np.longdouble):
        return np.format_float_scientific(number, digits - 1, trim="-")
    number = float(number) + 0.0
    return f"{number:.0f}" if 10**digits - 0.5 <= abs(number) < 1e6 else f"{number:.{digits}g}"


def total_text(count: int) -> str:
    """Write a total, with separators from five digits on. An index never takes them."""
    return f"{count:,}" if count >= 10_000 else str(count)


def count_text(count: int, noun: str) -> str:
    """Write a total such as `1 step`, `4096 values` or `81,912,576 elements`."""
    return f"{total_text(count)} {noun}{'s' * (count != 1)}"


def bytes_text(count: int) -> str:
    """Write a size such as `24 MiB`."""
    power = min(max(count.bit_length() - 1, 0) // 10, 6)
    unit = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")[power]
    return f"{short_text(count / 1024**power)} {unit}"


def shape_text(shape: Sequence[int], names: Sequence[str | None] = ()) -> str:
    """Write a shape such as `batch 8 × 12`."""
    sides = [f"{name} {side}" if name else str(side) for side, name in zip_longest(shape, names)]
    return " × ".join(sides) or "scalar"
