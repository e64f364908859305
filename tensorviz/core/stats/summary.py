"""`summary`: the counts and statistics of a tensor."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorviz.core.blocks import Shape
from tensorviz.core.dtypes import Array, Number
from tensorviz.core.jit import worth_compiling
from tensorviz.core.kinds import BASIC_KINDS, FLAGS, WORDS, Kind
from tensorviz.core.sources import DeviceBlock, Source, SparseSource, adapt
from tensorviz.core.sources.text import shape_text, short_text
from tensorviz.core.stats.binning import bin_counts, sample_of
from tensorviz.core.stats.scan import Stats, merge, scan

__all__ = ["Summary", "combine", "measure", "summarise", "summary"]

_SPARKLINE_SAMPLE = 2048
_SPARKLINE_BINS = 10
_BARS = " ▁▂▃▄▅▆▇█"


@dataclass(frozen=True, repr=False)
class Summary:
    """Exact counts of a tensor's special elements, and statistics of its finite ones.

    Attributes
    ----------
    nan, posinf, neginf, zeros, masked, finite
        Exact counts. A masked or missing element counts only in `masked`.
    min, max, mean, std
        Of the finite values, or of their magnitude if they are complex; None if there are none.
        `std` is the population deviation.
    sample
        Some of the finite values; all of them if the tensor is small.
    """

    shape: Shape
    dtype: np.dtype[Any]
    dtype_name: str
    names: tuple[str | None, ...]
    size: int
    nan: int
    posinf: int
    neginf: int
    zeros: int
    masked: int
    finite: int
    min: Number
    max: Number
    mean: Number
    std: Number
    sample: Array = field(compare=False)

    def count(self, kind: Kind) -> int:
        """Give the number of elements of a kind."""
        return sum(count for basic, count in self._counts() if FLAGS[basic] & FLAGS[kind])

    def _counts(self) -> Iterable[tuple[Kind, int]]:
        counts = (self.nan, self.posinf, self.neginf, self.masked, self.zeros)
        return zip(BASIC_KINDS, counts, strict=True)

    def __repr__(self) -> str:
        parts = [f"{self.dtype_name} [{shape_text(self.shape, self.names)}]"]
        if self.finite:
            parts.append(("|z| " if self.dtype.kind == "c" else "") + self._values_text())
        parts += [f"{count} {WORDS[kind]}" for kind, count in self._counts() if count]
        return " · ".join(parts if self.size else [*parts, "empty"]).replace("\n", " ")

    def _values_text(self) -> str:
        if self.min == self.max:
            value = short_text(self.min, 6)
            if self.finite < self.size:
                return f"{self.finite} finite, equal to {value}"
            return value if self.size == 1 else f"all {value}"
        # Close values need more digits before the two ends read differently.
        closeness = max(-self.min, self.max) / (self.max - self.min)
        digits = min(2 + len(str(int(closeness))), 17)
        return (
            f"min {short_text(self.min, digits)} {self._sparkline()} "
            f"max {short_text(self.max, digits)} · "
            f"mean {short_text(self.mean, digits)} · std {short_text(self.std)}"
        )

    def _sparkline(self) -> str:
        counts = bin_counts(self.sample, self.min, self.max, _SPARKLINE_BINS).tolist()
        # The sample may have missed the extremes, but they are known to be there.
        counts[0], counts[-1] = counts[0] or 1, counts[-1] or 1
        tallest = max(counts)
        return "".join([_BARS[-(-count * 8 // tallest)] for count in counts])


def summary(x: Any) -> Summary:
    """Count the NaNs, infinities and zeros of a tensor, and describe its finite values.

    Parameters
    ----------
    x
        A tensor of any framework, dtype and layout. It is read once and never changed.

    Returns
    -------
    Summary
        It prints as one line. Only the sparkline is drawn from a sample.

    Examples
    --------
    >>> import tensorviz as tv
    >>> result = tv.summary([[1.0, 3.0], [float("nan"), 2.0]])
    >>> result.nan, result.min, result.max, result.mean
    (1, 1.0, 3.0, 2.0)
    """
    return summarise(adapt(x), _SPARKLINE_SAMPLE)


def summarise(source: Source, sample_size: int) -> Summary:
    """Summarise a source, keeping a sample of about the given size."""
    if isinstance(source, SparseSource):
        return combine(source, _measure_sparse(source, sample_size))
    share = sample_size / max(source.size, 1)
    visit = functools.partial(measure, share=share, compiled=worth_compiling(source.size))
    return combine(source, source.map(visit))


def measure(
    origin: Shape, block: Array | DeviceBlock, share: float, compiled: bool
) -> tuple[Stats, Array]:
    """Give one block's part of a summary."""
    return scan(block, compiled), sample_of(block, share)


def _measure_sparse(source: SparseSource, sample_size: int) -> list[tuple[Stats, Array]]:
    values, share = source.values, min(sample_size / max(source.size, 1), 1)
    parts = [measure((0,), values, share, worth_compiling(values.size))]
    if rest := source.size - values.size:
        stats, fill = measure((0,), np.full(1, source.fill, source.dtype), 1, compiled=False)
        stats = stats._replace(zeros=source.implied("zero"), finite=rest)
        parts.append((stats, fill.repeat(round(rest * share))))
    return parts


def combine(source: Source, parts: Iterable[tuple[Stats, Array]]) -> Summary:
    """Merge the blocks' parts."""
    parts = list(parts)
    stats = merge([stats for stats, _ in parts])
    sample = np.concatenate([sample for _, sample in parts] or [np.empty(0)])
    sample.setflags(write=False)
    about = (source.shape, source.dtype, source.dtype_name, source.names, source.size)
    return Summary(*about, *stats[:8], *stats.mean_and_std(), sample)
