"""Which values the ends of a colour scale stand for, and the histogram shown beside it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tensorviz.core.dtypes import Array, Number, number, real
from tensorviz.core.stats.binning import bin_counts, fractions, sample_of
from tensorviz.core.stats.summary import Summary

__all__ = ["ColourRange", "Histogram", "colour_range", "histogram"]

_SAMPLE = 2**14
_TAIL = 0.005
_MASK_GAP = 100
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class ColourRange:
    """A scale from `low` to `high`, which is symmetric about zero if it is `diverging`.

    `clipped` says that some values lie outside it. `stretch` is how many times the smallest
    magnitude of interest fits into the scale, which shapes its logarithmic form.
    """

    low: Number
    high: Number
    diverging: bool
    clipped: bool
    stretch: float = 1000.0

    def from_zero(self) -> "ColourRange":
        """Extend the scale to zero, so that depth of colour shows size with no colour bar."""
        return replace(self, low=min(self.low, 0), high=max(self.high, 0))

    def place(self, values: Array, log: bool = False) -> Array:
        """Give each value's place on the scale, from 0 to 1. NaN stays NaN."""
        values = np.asarray(values)
        with np.errstate(all="ignore"):
            places = np.clip(fractions(real(values.ravel()), self.low, self.high), 0, 1)
        if log:
            distance, side = self._from_origin(places)
            logarithm = np.minimum(np.log1p(distance * self.stretch) / self._decades, 1)
            places = self._origin + side * logarithm
        return places.astype(np.float32).reshape(values.shape)

    def value_at(self, fraction: float, log: bool = False) -> Number:
        """Give the value that `place` puts at a fraction of the scale."""
        if fraction in {0, 1} or self.low == self.high:
            return self.high if fraction else self.low
        if log:
            distance, side = self._from_origin(np.asarray(fraction))
            fraction = float(
                self._origin + side * np.expm1(distance * self._decades) / self.stretch
            )
        if isinstance(self.low, int) and abs(self.low) > 2**52:
            return self.low + round((self.high - self.low) * fraction)
        return self.low * (1 - fraction) + self.high * fraction

    @property
    def _origin(self) -> float:
        """The place that is nearest to zero."""
        return 0.5 if self.diverging else float(self.high <= 0)

    @property
    def _decades(self) -> float:
        return math.log1p(self.stretch)

    def _from_origin(self, places: Array) -> tuple[Array, Array]:
        """Give each place's distance from the origin, from 0 to 1, and the way back."""
        reach = 0.5 if self.diverging else 1.0
        return np.abs(places - self._origin) / reach, np.sign(places - self._origin) * reach


def colour_range(data: Summary | Array, robust: bool = True) -> ColourRange:
    """Choose a scale for a summarised tensor, or for an array of values.

    A robust scale leaves out far outliers and masks such as -1e9, however many elements they fill.
    """
    if isinstance(data, Summary):
        values, least, most = data.sample, data.min, data.max
    else:
        values = sample_of(np.asanyarray(data), 1)
        least, most = (number(values.min()), number(values.max())) if values.size else (None, None)
    if least is None:
        return ColourRange(0, 1, diverging=False, clipped=False)
    values = sample_of(values, _SAMPLE / max(values.size, 1))
    # Zero has a colour of its own, so it must not crowd the other values out of the quantiles.
    values = values[values != 0]
    low, high = _robust_ends(values, least, most) if robust and values.size else (least, most)
    diverging = bool(low < 0 < high)
    if diverging:
        high = max(-low, high)
        low = -high
    clipped = bool(least < low or most > high)
    return ColourRange(low, high, diverging, clipped, _stretch(values, low, high))


def _robust_ends(values: Array, least: Number, most: Number) -> tuple[Number, Number]:
    values = np.sort(_without_masks(values))
    tail = int(values.size * _TAIL)
    low, high = number(values[tail]), number(values[-1 - tail])
    if low == high or _stand_for_zero(values, max(-low, high), least, most):
        return least, most
    # Include an extreme value if that costs little contrast.
    margin = (high - low) / 4 if isinstance(low, int) else high / 4 - low / 4
    return (
        least if low - least <= margin or least == 0 else low,
        most if most - high <= margin or most == 0 else high,
    )


def _stand_for_zero(values: Array, reach: Number, least: Number, most: Number) -> bool:
    """Tell whether the values up to `reach` are effectively zero, as in a saturated softmax."""
    if least >= 0 and reach < _NEGLIGIBLE and 0.5 <= most <= 1:
        return True
    # Such values have no scale of their own: most are negligible even beside the largest of them.
    return bool(np.sort(_sizes(values))[(values.size - 1) * 3 // 4] < reach * _NEGLIGIBLE)


def _without_masks(values: Array) -> Array:
    """Drop large values of much the same magnitude that dwarf all the rest, if the rest vary."""
    sizes = _sizes(values)
    rest = sizes < sizes.max() / 4
    if sizes.max() > 1 and rest.any() and sizes[rest].max() < sizes.max() / _MASK_GAP:
        kept: Array = values[rest]
        if kept.min() < kept.max():
            return kept
    return values


def _sizes(values: Array) -> Array:
    sizes: Array = np.abs(values.astype(np.promote_types(values.dtype, np.float64)))
    return sizes


def _stretch(values: Array, low: Number, high: Number) -> float:
    if not values.size or low == high:
        return 1.0
    if low > 0 or high < 0:
        reach, floor = high - low, min(abs(low), abs(high))
    else:
        tail = int(values.size * _TAIL)
        reach, floor = max(-low, high), number(np.partition(_sizes(values), tail)[tail])
    # Places near 0 keep their precision; those near 0.5 and 1 do not.
    with np.errstate(over="ignore"):
        return float(min(max(reach / floor, 1e-6), 1e300 if low >= 0 else 1e14))


@dataclass(frozen=True, eq=False)
class Histogram:
    """Counts of finite values in equal bins from `low` to `high`; estimates if `sampled`."""

    counts: Array
    low: Number
    high: Number
    sampled: bool


def histogram(summary: Summary, bins: int = 48, within: ColourRange | None = None) -> Histogram:
    """Bin a summary's sample. Values outside `within` are counted in the end bins."""
    if not summary.finite:
        return Histogram(np.zeros(bins, np.int64), None, None, sampled=False)
    low, high = (within.low, within.high) if within else (summary.min, summary.max)
    with np.errstate(all="ignore"):
        counts = bin_counts(summary.sample, low, high, bins)
        sampled = summary.sample.size != summary.finite
        if sampled:
            counts = np.round(counts * (summary.finite / max(summary.sample.size, 1)))
            extremes = np.array([summary.min, summary.max], summary.sample.dtype)
            counts = np.maximum(counts, bin_counts(extremes, low, high, bins) > 0)
    return Histogram(counts.astype(np.int64), low, high, sampled)
