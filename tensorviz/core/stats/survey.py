"""Everything that is said about a whole tensor on screen, from one pass over it."""

import copy
import functools
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorviz.core.blocks import Shape, pieces, unravel
from tensorviz.core.dtypes import Array, Number, float_info, number, plain, plain_dtype
from tensorviz.core.indexing import check_axis
from tensorviz.core.jit import worth_compiling
from tensorviz.core.kinds import BASIC_KINDS, FLAGS, Kind, unmask
from tensorviz.core.sources import DeviceBlock, SparseSource, adapt
from tensorviz.core.sources.source import Source, Visit
from tensorviz.core.sources.text import short_text
from tensorviz.core.stats.hits import FEW, Hits, find
from tensorviz.core.stats.locate import Locations, first_indices, locations_of
from tensorviz.core.stats.patterns import Finding
from tensorviz.core.stats.profiles import bin_width
from tensorviz.core.stats.scan import Stats
from tensorviz.core.stats.summary import Summary, combine, measure, summarise
from tensorviz.core.stats.tally import Tally, tally_sparse

__all__ = ["Marks", "Survey", "Surveyor", "survey"]

_SAMPLE = 2**16
_LISTED = 1000
_NEAR_THE_LIMIT = 0.5


@dataclass(frozen=True, eq=False)
class Marks:
    """For each bin of `step` positions along an axis, the kinds that it holds and that fill it."""

    step: int
    flags: Array
    full: Array


@dataclass(frozen=True, eq=False)
class Survey:
    """A tensor's summary, where each kind of special element is, and findings, worst first."""

    summary: Summary
    locations: dict[Kind, Locations]
    findings: tuple[Finding, ...]
    _tallies: dict[Kind, Tally] = field(repr=False)
    unread: int = 0
    """How many elements all this leaves out, while the scan is still under way."""

    def marks(self, axis: int, bins: int = 512) -> Marks:
        """Say which positions along an axis hold which kinds, in at most `bins` bins."""
        axis = check_axis(axis, self.summary.shape)
        length = self.summary.shape[axis]
        width = bin_width(length)
        group = max(-(-length // (width * bins)), 1)
        starts = np.arange(0, -(-length // width), group)
        flags, full = np.zeros((2, len(starts)), np.uint8)
        for kind, tally in self._tallies.items():
            if tally.count:
                counts = np.add.reduceat(tally.profile.axes[axis].values, starts)
                flags[counts > 0] |= FLAGS[kind]
                full[counts == np.add.reduceat(tally.full.axes[axis].values, starts)] |= FLAGS[kind]
        return Marks(width * group, flags, full)


def survey(x: Any) -> Survey:
    """Summarise a tensor and locate its special elements, reading each block once."""
    return Surveyor(adapt(x)).run()


class Surveyor:
    """A survey under way. While one thread runs it, another may ask what has been seen so far."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._tallies = {kind: Tally(source.shape) for kind in BASIC_KINDS}
        self._visits: list[Visit[Any]] = []
        self._lock = threading.Lock()
        self._whole: Survey | None = None

    def run(self) -> Survey:
        """Read the whole tensor."""
        source = self._source
        if isinstance(source, SparseSource):
            tallies = {kind: tally_sparse(source, kind) for kind in BASIC_KINDS}
            return _finished(summarise(source, _SAMPLE), tallies, {})
        visit = functools.partial(
            _survey_block,
            shape=source.shape,
            share=_SAMPLE / max(source.size, 1),
            compiled=worth_compiling(source.size),
        )
        for place, size, (part, found, extreme) in source.visit(visit):
            with self._lock:
                self._visits.append(Visit(place, size, (part, extreme)))
                for kind, hits in found.items():
                    self._tallies[kind].add(hits)
        with self._lock:
            summary, extremes = self._merged()
            self._whole = _finished(summary, self._tallies, extremes)
            return self._whole

    def so_far(self) -> Survey:
        """Give what has been read until now. It names no pattern, as the rest may break one."""
        with self._lock:
            if self._whole:
                return self._whole
            summary, _ = self._merged()
            tallies = copy.deepcopy(self._tallies)
            # Until the findings are in, even a scan of every block is not finished.
            unread = max(summary.size - sum(visit.size for visit in self._visits), 1)
        locations = {
            kind: Locations(kind, tally.shape, tally.count, first_indices(tally, _LISTED), ())
            for kind, tally in tallies.items()
        }
        return Survey(summary, locations, (), tallies, unread)

    def _merged(self) -> tuple[Summary, dict[Number, Shape]]:
        results = [visit.result for visit in sorted(self._visits)]
        extremes = {key: at for _, found in reversed(results) for key, at in found.items()}
        return combine(self._source, [part for part, _ in results]), extremes


def _finished(
    summary: Summary, tallies: dict[Kind, Tally], extremes: dict[Number, Shape]
) -> Survey:
    locations = {kind: locations_of(tally, kind, _LISTED) for kind, tally in tallies.items()}
    return Survey(summary, locations, tuple(_findings(summary, locations, extremes)), tallies)


def _survey_block(
    origin: Shape, block: Array | DeviceBlock, shape: Shape, share: float, compiled: bool
) -> tuple[tuple[Stats, Array], dict[Kind, Hits], dict[Number, Shape]]:
    stats, sample = measure(origin, block, share, compiled)
    counts = (stats.nan, stats.posinf, stats.neginf, stats.masked, stats.zeros)
    found = {
        kind: find(origin, block, shape, kind, FEW, compiled)
        for kind, count in zip(BASIC_KINDS, counts, strict=True)
        if count
    }
    extremes = {}
    if stats.finite and _is_near_limit(extreme := _extreme(stats.low, stats.high), block.dtype):
        extremes[extreme] = _index_of(extreme, origin, block)
    return (stats, sample), found, extremes


def _extreme(low: Number, high: Number) -> Number:
    return low if -low > high else high


def _is_near_limit(value: Number, dtype: np.dtype[Any]) -> bool:
    return plain_dtype(dtype).kind == "f" and abs(value) >= _NEAR_THE_LIMIT * _limits(dtype)[1]


@functools.cache
def _limits(dtype: np.dtype[Any]) -> tuple[Number, Number]:
    """Give the smallest normal and the largest finite value of a float dtype."""
    info, wide = float_info(dtype), plain_dtype(dtype).type
    return number(wide(info.smallest_normal)), number(wide(info.max))


def _index_of(value: Number, origin: Shape, block: Array | DeviceBlock) -> Shape:
    """Find the first element of a block that has a value which is known to be there."""
    within = unravel(np.array([_offset_of(value, block)]), block.shape)[0].tolist()
    return tuple(map(sum, zip(origin, within, strict=True)))


def _offset_of(value: Number, block: Array | DeviceBlock) -> int:
    if isinstance(block, DeviceBlock):
        return int(block.offsets(block.real() == value)[0])
    start = 0
    for piece in pieces(block):
        data, missing = unmask(piece)
        equal = (plain(data) == value) & (missing is None or ~missing)
        if equal.any():
            break
        start += piece.size
    return start + int(equal.argmax())


def _findings(
    summary: Summary, locations: dict[Kind, Locations], extremes: dict[Number, Shape]
) -> Iterator[Finding]:
    for kind in ("nan", "posinf", "neginf"):
        yield from locations[kind].findings
    if summary.finite and plain_dtype(summary.dtype).kind == "f":
        yield from _limit_findings(summary, extremes)
    if summary.finite > 1 and summary.min == summary.max != 0 and summary.dtype.kind != "c":
        which = "element" if summary.finite == summary.size else "finite value"
        yield Finding(f"constant: every {which} is {short_text(summary.min, 6)}")
    yield from locations["masked"].findings
    yield from locations["zero"].findings


def _limit_findings(summary: Summary, extremes: dict[Number, Shape]) -> Iterator[Finding]:
    """Warn of floats that are about to overflow their dtype, or have all but vanished in it."""
    smallest, largest = _limits(summary.dtype)
    extreme = _extreme(summary.min, summary.max)
    name, value = summary.dtype.name, short_text(extreme)
    if _is_near_limit(extreme, summary.dtype):
        text = f"{value} is close to the {name} limit of {short_text(largest)}"
        yield Finding(text, index=extremes.get(extreme))
    elif 0 < abs(extreme) < smallest:
        yield Finding(f"{name} is losing digits to underflow: no value is larger than {value}")
