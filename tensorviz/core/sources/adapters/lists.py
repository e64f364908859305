"""Nested lists and tuples, of numbers or of tensors."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorviz.core.dtypes import Array, is_numeric
from tensorviz.core.errors import BadValueError

__all__ = ["holds_only_numbers", "to_array"]

_MOST_AXES = 64


def holds_only_numbers(items: Sequence[Any]) -> bool:
    """Tell whether nested lists end in nothing but numbers. Cyclic ones never end."""
    return _leaves_are_numbers(items) is True


def _leaves_are_numbers(items: Sequence[Any]) -> bool | None:
    """Walk level by level, meeting each list once. None means too deep."""
    level = [items]
    numbers = True
    for _ in range(_MOST_AXES):
        types = set(map(type, itertools.chain.from_iterable(level)))
        nested = {kind for kind in types if issubclass(kind, list | tuple)}
        numbers = numbers and all(map(_is_number, types - nested))
        if not nested:
            return numbers
        below = itertools.chain.from_iterable(level)
        level = list({id(item): item for item in below if type(item) in nested}.values())
    return None


def _is_number(kind: type) -> bool:
    if issubclass(kind, np.generic):
        return is_numeric(np.dtype(kind))
    return issubclass(kind, int | float | complex)


def to_array(items: Sequence[Any], read: Callable[[Any], Array]) -> Array:
    """Copy nested lists into an array. `read` converts each item that is not a plain number."""
    numbers = _leaves_are_numbers(items)
    if numbers is None:
        raise BadValueError(
            f"Cannot read a list that contains itself or is nested more than {_MOST_AXES} deep."
        )
    # NumPy's own conversion would drop masks, and pin the storage of PyTorch tensors.
    parts = items if numbers else [read(item) for item in items]
    try:
        masked = not numbers and any(map(np.ma.isMaskedArray, parts))
        array: Array = np.ma.stack(parts) if masked else np.array(parts)
    except ValueError as error:
        raise BadValueError(
            "Cannot read a ragged list as a tensor: its rows differ in length. "
            "Pad them to one length, or pass them one at a time."
        ) from error
    return array
