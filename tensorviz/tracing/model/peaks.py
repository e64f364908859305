"""Find the largest magnitudes of many values at once."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from tensorviz.tracing.model.values import Value

__all__ = ["measure", "worst"]

_BATCH = 128
_LARGEST_BATCHED = 2**14
_BATCHED_TYPES = (np.dtype(np.float64), np.dtype(np.float32))


def worst(values: Iterable[Value]) -> float:
    """Give NaN if any of the values has one, else their largest magnitude."""
    largest = 0.0
    for value in values:
        if (peak := value.peak) > largest or math.isnan(peak):
            largest = peak
    return largest


def measure(values: Sequence[Value]) -> None:
    """Find the peaks of the small values many at a time, which spares a NumPy call for each."""
    for start in range(0, len(values), _BATCH):
        waiting = [
            value
            for value in values[start : start + _BATCH]
            if type(data := value.data) is bytes and 0 < len(data) <= _LARGEST_BATCHED
            if value._peak is None
        ]
        for dtype in _BATCHED_TYPES:
            if batch := [value for value in waiting if value.dtype is dtype]:
                copies = [value.data for value in batch]
                starts = np.cumsum([0, *map(len, copies[:-1])]) // dtype.itemsize
                peaks = np.maximum.reduceat(np.abs(np.frombuffer(b"".join(copies), dtype)), starts)
                for value, peak in zip(batch, peaks.tolist(), strict=True):
                    value._peak = peak
