"""Recognise numbers that have passed from one framework to another, where no op links the two."""

from typing import Any

import numpy as np

from tensorviz.core.errors import NotKeptError

__all__ = ["casts_to"]


def casts_to(source: Any, numbers: Any) -> bool:
    """Tell whether a value, an array or a number gives these very numbers when it is cast."""
    if np.shape(source) != np.shape(numbers):
        return False
    try:
        source, numbers = np.asarray(source), np.asarray(numbers)
    except NotKeptError:
        return False
    if source.dtype.kind in "OUS" or (source.dtype.kind == "c" and numbers.dtype.kind != "c"):
        return False
    with np.errstate(all="ignore"):
        cast = source.astype(numbers.dtype, copy=False)
        return bool(((cast == numbers) | ((cast != cast) & (numbers != numbers))).all())
