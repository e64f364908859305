"""The sample that sparklines, histograms and colour ranges are drawn from, and its binning."""

import functools

import numpy as np

from tensorviz.core.blocks import in_memory_order, unravel
from tensorviz.core.dtypes import Array, Number, real
from tensorviz.core.kinds import unmask
from tensorviz.core.sources import DeviceBlock
from tensorviz.core.stats.scan import unit_for

__all__ = ["bin_counts", "fractions", "sample_of"]


def sample_of(block: Array | DeviceBlock, share: float) -> Array:
    """Copy the finite values among a fraction of the elements, spread over the whole block."""
    count = int(block.size * share) + 1
    if isinstance(block, DeviceBlock):
        block = block.take((_spread(min(count, block.size)) * block.size).astype(np.intp))
    elif count < block.size:
        block = in_memory_order(block)
        positions = (_spread(count) * block.size).astype(np.intp)
        if block.flags.c_contiguous:
            block = block.reshape(-1).take(positions)
        else:
            block = block.squeeze()
            block = block[tuple(unravel(positions, block.shape).T)]
    data, missing = unmask(block)
    values = real(data.ravel() if missing is None else data[~missing])
    finite: Array = values[np.isfinite(values)]
    return finite


@functools.lru_cache(maxsize=8)
def _spread(count: int) -> Array:
    """Give one point in each of `count` equal parts of 0..1, jittered so as to follow no period."""
    parts = np.arange(count, dtype=np.float64)
    return (parts + 0.999 * (parts * parts * 0.6180339887498949 % 1)) / count


def fractions(values: Array, low: Number, high: Number) -> Array:
    """Say how far each value lies from `low` (0) to `high` (1), whatever their size."""
    if low == high:
        return np.where(values == low, 0.5, np.where(values > low, 2.0, -1.0))
    if isinstance(low, int) and values.dtype.kind in "iu" and abs(low) > 2**52:
        info = np.iinfo(values.dtype)
        if info.min <= low and high <= info.max and high - low < 2**62:
            near = np.clip(values, max(low - 1, info.min), min(high + 1, info.max))
            exact: Array = (near.astype(np.int64) - np.array(low).astype(np.int64)) / (high - low)
            return exact
    unit = unit_for(low, high)
    offsets = values.astype(np.result_type(values.dtype, np.float64, unit))
    if unit != 1:
        offsets /= unit
    offsets -= low / unit
    offsets /= high - low if unit == 1 else high / unit - low / unit
    return offsets


def bin_counts(values: Array, low: Number, high: Number, bins: int) -> Array:
    """Count values in equal bins from `low` to `high`. Those outside fall in the end bins."""
    places = fractions(values, low, high)
    places *= bins
    np.minimum(np.maximum(places, 0, out=places), bins - 1, out=places)
    return np.bincount(places.astype(np.intp), minlength=bins)
