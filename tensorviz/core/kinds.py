"""The kinds of special element, and how to recognise each by value or by bits."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tensorviz.core.dtypes import Array, every_value, has_ieee_bits, plain_dtype, real
from tensorviz.core.errors import BadValueError

__all__ = [
    "BASIC_KINDS",
    "FLAGS",
    "MASKED",
    "NAN",
    "NEGINF",
    "NONZERO",
    "POSINF",
    "WORDS",
    "ZERO",
    "Kind",
    "bit_test",
    "check_kind",
    "flags_of",
    "mask_of",
    "unmask",
]

type Kind = Literal["nan", "posinf", "neginf", "zero", "masked", "inf", "nonfinite"]

NAN, POSINF, NEGINF, MASKED, ZERO, NONZERO = 1, 2, 4, 8, 16, 32

BASIC_KINDS: tuple[Kind, ...] = ("nan", "posinf", "neginf", "masked", "zero")
FLAGS: dict[Kind, int] = {
    "nonfinite": NAN | POSINF | NEGINF,
    "nan": NAN,
    "inf": POSINF | NEGINF,
    "posinf": POSINF,
    "neginf": NEGINF,
    "zero": ZERO,
    "masked": MASKED,
}
WORDS: dict[Kind, str] = {
    "nonfinite": "NaN or Inf",
    "nan": "NaN",
    "inf": "Inf",
    "posinf": "+Inf",
    "neginf": "-Inf",
    "zero": "zero",
    "masked": "masked",
}
_TESTS: dict[str, Callable[[Array], Any]] = {
    "nonfinite": lambda values: ~np.isfinite(values),
    "nan": np.isnan,
    "inf": np.isinf,
    "posinf": lambda values: values == np.inf,
    "neginf": lambda values: values == -np.inf,
    "zero": lambda values: values == 0,
}


def check_kind(kind: Any) -> Kind:
    """Refuse what is not the name of a kind."""
    for known in FLAGS:
        if isinstance(kind, str) and kind == known:
            return known
    raise BadValueError(f"Cannot look for {kind!r:.60}. Choose from {', '.join(map(repr, FLAGS))}.")


def unmask(array: Array) -> tuple[Array, Array | None]:
    """Split an array into its data and its mask, which is None if it has none."""
    if type(array) is np.ndarray:
        return array, None
    mask = np.ma.getmask(array)
    return np.asarray(array), None if mask is np.ma.nomask else np.asarray(mask)


def mask_of(array: Array, kind: str) -> Array:
    """Mark the elements of a kind. A masked element is of no other kind."""
    data, missing = unmask(array)
    if kind == "masked":
        return np.zeros(data.shape, bool) if missing is None else missing != 0
    if data.itemsize == 2 and (test := bit_test(data.dtype, kind)):
        keep, least, span = test  # NumPy's own tests of 16-bit floats are not vectorised.
        found = np.subtract(data.view(np.uint16) & keep, least) <= span
    elif data.itemsize == 1 and plain_dtype(data.dtype).kind == "f":
        found = _TESTS[kind](every_value(data.dtype)).take(data.view(np.uint8))
    elif data.dtype.kind == "c":
        # The larger part is of the same kind as the magnitude, and far quicker to find.
        found = _TESTS[kind](np.maximum(np.abs(data.real), np.abs(data.imag)))
    else:
        found = _TESTS[kind](real(data))
    return np.asarray(found if missing is None else found & ~missing)


def flags_of(array: Array) -> Array:
    """Give each element its one flag."""
    flags = np.full(array.shape, NONZERO, np.uint8)
    for kind in BASIC_KINDS:
        flags[mask_of(array, kind)] = FLAGS[kind]
    return flags


@functools.cache
def bit_test(dtype: np.dtype[Any], kind: str) -> tuple[Any, ...] | None:
    """Give unsigned `keep, least, span` such that `(bits & keep) - least <= span` marks a kind.

    None means that the dtype has no such test.
    """
    if dtype.itemsize > 8 or kind == "masked":
        return None
    unsigned = np.dtype(f"u{dtype.itemsize}").type
    every = 256**dtype.itemsize - 1
    if not has_ieee_bits(dtype):
        integer = dtype.kind in "biu"
        return tuple(map(unsigned, (every, 0, 0))) if integer and kind == "zero" else None
    magnitude = every >> 1
    infinity = int(np.array(np.inf, dtype).view(unsigned))
    tests = {
        "nonfinite": (magnitude, infinity, magnitude - infinity),
        "nan": (magnitude, infinity + 1, magnitude - infinity - 1),
        "inf": (magnitude, infinity, 0),
        "posinf": (every, infinity, 0),
        "neginf": (every, infinity + magnitude + 1, 0),
        "zero": (magnitude, 0, 0),
    }
    return tuple(map(unsigned, tests[kind]))
