"""One pass over a block gives its counts, extremes and moments; one merge combines blocks.

There are two implementations: fused kernels for large arrays in memory, and `scan_array`, on the
array's own namespace, for everything else.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tensorviz.core import kernels
from tensorviz.core.blocks import in_memory_order, pieces, real_run, runs
from tensorviz.core.dtypes import Array, Number, number, plain_dtype, real
from tensorviz.core.kinds import unmask
from tensorviz.core.sources import DeviceBlock

__all__ = ["Stats", "merge", "scan", "scan_array", "unit_for"]


class Stats(NamedTuple):
    """What is known of some elements.

    The finite ones have the mean `pivot + offset * unit` and the deviation `spread * unit`.
    The pivot is one of them, which keeps close values apart. The unit is a power of two, which
    keeps squares from overflowing or vanishing.
    """

    nan: int = 0
    posinf: int = 0
    neginf: int = 0
    zeros: int = 0
    masked: int = 0
    finite: int = 0
    low: Number = None
    high: Number = None
    pivot: Number = 0
    unit: Number = 1.0
    offset: Number = 0.0
    spread: Number = 0.0

    def mean_and_std(self) -> tuple[Number, Number]:
        """Give the mean and the population deviation, or None twice if nothing is finite."""
        if not self.finite:
            return None, None
        mean = (self.pivot / self.unit + self.offset) * self.unit
        return min(max(mean, self.low), self.high) + 0.0, self.spread * self.unit


def unit_for(low: Number, high: Number, dtype: Any = np.float64) -> Number:
    """Give a power of two in units of which values from `low` to `high` can be squared."""
    size = max(-low, high)
    if size == 0 or 1e-9 < size < 1e9 or isinstance(size, int):
        return 1.0
    info = np.finfo(np.longdouble if isinstance(size, np.longdouble) else dtype)
    exponent = min(max(int(np.frexp(size)[1]), 24 - info.maxexp), info.maxexp - 24)
    return number(np.ldexp(info.dtype.type(1), exponent))


def merge(parts: Iterable[Stats]) -> Stats:
    """Combine the statistics of separate blocks."""
    parts = list(parts)
    if len(parts) < 2:
        return parts[0] if parts else Stats()
    *counts, finite = (sum(part[field] for part in parts) for field in range(6))
    parts = [part for part in parts if part.finite]
    if not parts:
        return Stats(*counts)
    low, high = min(part.low for part in parts), max(part.high for part in parts)
    pivot, unit = parts[0].pivot, unit_for(low, high)
    offsets = [
        (part.pivot - pivot if unit == 1 else part.pivot / unit - pivot / unit)
        + part.offset * (part.unit / unit)
        for part in parts
    ]
    offset = sum(part.finite * own for part, own in zip(parts, offsets, strict=True)) / finite
    squares = sum(
        part.finite * ((part.spread * (part.unit / unit)) ** 2 + (own - offset) ** 2)
        for part, own in zip(parts, offsets, strict=True)
    )
    return Stats._make((*counts, finite, low, high, pivot, unit, offset, (squares / finite) ** 0.5))


def scan(block: Array | DeviceBlock, compiled: bool) -> Stats:
    """Measure a block of any dtype and layout, with kernels if `compiled` and they can read it."""
    if isinstance(block, DeviceBlock):
        return scan_array(block.real(), block.device.xp, zeros=block.count("zero"))
    block = in_memory_order(block)
    data, missing = unmask(block)
    if missing is not None:
        present = zip(pieces(data), pieces(missing), strict=True)
        stats = merge(scan(values[~gaps], compiled) for values, gaps in present)
        return stats._replace(masked=int(np.count_nonzero(missing)))
    if data.dtype.kind == "b" and data.size:
        return _of_booleans(int(np.count_nonzero(data)), data.size)
    dtype = plain_dtype(data.dtype)
    if not compiled or dtype.char in "gG":
        return merge([scan_array(real(piece), np) for piece in pieces(data)])
    scan_run = _scan_integers if dtype.kind in "iu" else _scan_floats
    as_it_is = dtype == data.dtype and dtype.kind != "c"
    return merge([scan_run(real_run(run)) for run in runs(data, whole=as_it_is)])


def _of_booleans(ones: int, size: int) -> Stats:
    low, high = int(ones == size), int(ones > 0)
    spread = math.sqrt(ones * (size - ones)) / size
    return Stats(0, 0, 0, size - ones, 0, size, low, high, 0, 1.0, ones / size, spread)


def _scan_floats(run: Array, unit: float = 1.0) -> Stats:
    bits = run.view(f"i{run.itemsize}")
    extremes = np.array([np.inf, 0], run.dtype)
    nan, posinf, neginf, zeros, pivot, total, squares = kernels.scan_floats(
        run, bits, extremes.view(bits.dtype)[0], 1 / unit, extremes.view(f"u{run.itemsize}")
    )
    finite = run.size - nan - posinf - neginf
    if not finite:
        return Stats(nan, posinf, neginf)
    low, high = extremes.tolist()
    if unit == 1 and low != high and not 1e-100 < max(-low, high) < 1e100:
        return _scan_floats(run, unit_for(low, high))
    moments = _moments(total, squares, finite) if low != high else (0.0, 0.0)
    return Stats(nan, posinf, neginf, zeros, 0, finite, low, high, pivot, unit, *moments)


def _scan_integers(run: Array) -> Stats:
    pivot = int(run[0])
    rounds = abs(pivot) > 2**52
    zeros, low, high, total, squares = kernels.scan_integers(run, rounds)
    if rounds and high - low >= 2**63:
        zeros, low, high, total, squares = kernels.scan_integers(run, False)
    moments = _moments(total, squares, run.size)
    return Stats(0, 0, 0, zeros, 0, run.size, low, high, pivot, 1.0, *moments)


def _moments(total: float, squares: float, count: int) -> tuple[float, float]:
    offset = total / count
    return offset, math.sqrt(max(squares / count - offset * offset, 0.0))


def scan_array(values: Any, xp: Any, wide: Any = np.float64, zeros: int | None = None) -> Stats:
    """Measure non-empty real values with the functions of their own namespace, `xp`.

    Sums are taken in the float dtype `wide`. float32 is enough where a device has no float64,
    because the values are centred and scaled first. `zeros` is their count, if that is known.
    """
    size = finite = math.prod(values.shape)
    zeros = int(xp.count_nonzero(values == 0)) if zeros is None else zeros
    low, high = number(values.min()), number(values.max())
    nan = posinf = neginf = 0
    usable = None
    if not -math.inf < low <= high < math.inf:
        usable = xp.isfinite(values)
        finite = int(xp.count_nonzero(usable))
        posinf = int(xp.count_nonzero(values == math.inf))
        neginf = int(xp.count_nonzero(values == -math.inf))
        nan = size - finite - posinf - neginf
        if not finite:
            return Stats(nan, posinf, neginf)
        low = number(xp.where(usable, values, math.inf).min())
        values = xp.where(usable, values, low)
        high = number(values.max())
    unit, offsets = _offsets(values, low, high, xp, wide)
    offset = number(offsets.sum()) / finite
    offsets = offsets - offset if usable is None else xp.where(usable, offsets - offset, 0)
    spread = (number((offsets * offsets).sum()) / finite) ** 0.5
    return Stats(nan, posinf, neginf, zeros, 0, finite, low, high, low, unit, offset, spread)


def _offsets(values: Any, low: Number, high: Number, xp: Any, wide: Any) -> tuple[Number, Any]:
    """Give a unit, and how many of it each value lies above `low`."""
    if isinstance(low, int):
        if high - low <= xp.iinfo(values.dtype).max:
            return 1.0, xp.asarray(values - xp.asarray(low, dtype=values.dtype), dtype=wide)
        return 1.0, xp.asarray(values, dtype=wide) - float(low)
    wide = xp.promote_types(values.dtype, wide)
    unit = unit_for(low, high, wide)
    values = xp.asarray(values, dtype=wide)
    return unit, values - low if unit == 1 else values / unit - low / unit
