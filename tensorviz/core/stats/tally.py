"""The merge of the blocks' hits."""

import functools
import math
from collections.abc import Iterable

import numpy as np

from tensorviz.core.blocks import Shape, ravel, unravel
from tensorviz.core.dtypes import Array
from tensorviz.core.kinds import Kind, mask_of
from tensorviz.core.sources import SparseSource
from tensorviz.core.stats.hits import FEW, Hits
from tensorviz.core.stats.profiles import (
    Counts,
    Profile,
    bin_width,
    full_profile,
    profile_of_positions,
)

__all__ = ["Tally", "tally_sparse"]

_MOST_WAITING = 2**16


class Tally:
    """The count, the first positions and the profile of the hits that have been added so far."""

    def __init__(self, shape: Shape, keep: int = FEW, hits: Iterable[Hits] = ()) -> None:
        self.shape = shape
        self.count = 0
        self._keep = keep
        self._first: Array = np.empty(0, np.int64)
        self._profile: Profile | None = None
        # Listed hits wait to be profiled together, which is cheaper than a block at a time.
        self._waiting: list[Hits] = []
        self._waiting_positions = 0
        for part in hits:
            self.add(part)

    def add(self, hits: Hits) -> None:
        """Take in one block's hits."""
        if not hits.total:
            return
        self.count += hits.total
        if hits.profile:
            self._add_profile(hits.profile)
        self._waiting.append(hits)
        self._waiting_positions += hits.positions.size
        if self._waiting_positions > _MOST_WAITING + self._keep:
            self._settle()

    @property
    def indices(self) -> Array:
        """The first `keep` hits in C order, as a `(k, ndim)` array."""
        self._settle()
        return unravel(self._first, self.shape)

    @property
    def profile(self) -> Profile:
        """The profile of all hits. Its counts start at 0 and cover the whole tensor."""
        self._settle()
        return self._profile or self._empty_profile()

    @functools.cached_property
    def full(self) -> Profile:
        """The profile that there would be if every element were a hit."""
        return full_profile(self.shape)

    def along(self, axis: int) -> tuple[Array, Array] | None:
        """Give the positions on an axis that are hit and how often, if that is known exactly."""
        if bin_width(self.shape[axis]) == 1:
            counts = self.profile.axes[axis].values
            return np.flatnonzero(counts), counts[counts > 0]
        if self.count <= self._keep:
            return np.unique(self.indices[:, axis], return_counts=True)
        return None

    def filled(self, axes: range) -> Array:
        """Give the indices of the first or the last axes at which every element is a hit.

        They come as a `(k, len(axes))` array, which is empty unless they are known exactly.
        """
        sides = self.shape[axes.start : axes.stop]
        slab_size = math.prod(self.shape) // math.prod(sides)
        if self.count <= self._keep:
            positions = ravel(self.indices[:, axes.start : axes.stop], sides)
            positions, counts = np.unique(positions, return_counts=True)
            return unravel(positions[counts == slab_size], sides)
        known = self.profile.tails if axes.start else self.profile.slabs
        if not known or (spare := known.values.ndim - len(axes)) < 0:
            return np.empty((0, len(axes)), np.int64)
        others = range(spare) if axes.start else range(-spare, 0)
        return np.argwhere(known.values.sum(tuple(others)) == slab_size)

    def _settle(self) -> None:
        if not self._waiting:
            return
        if listed := [hits.positions for hits in self._waiting if not hits.profile]:
            self._add_profile(profile_of_positions(np.concatenate(listed), self.shape))
        positions = np.concatenate([self._first, *(hits.positions for hits in self._waiting)])
        self._first = np.sort(positions)[: self._keep]
        self._waiting, self._waiting_positions = [], 0

    def _empty_profile(self) -> Profile:
        def zeros(counts: Counts) -> Counts:
            return Counts(counts.start, np.zeros(counts.values.shape, np.int64))

        axes, _, *others = self.full
        bounds = [(length, -1) for length in self.shape]
        return Profile([*map(zeros, axes)], bounds, *(part and zeros(part) for part in others))

    def _add_profile(self, part: Profile) -> None:
        whole = self._profile = self._profile or self._empty_profile()
        for total, counts in zip(_all_counts(whole), _all_counts(part), strict=True):
            counts.add_to(total.values)
        for axis, (first, last) in enumerate(part.bounds):
            whole.bounds[axis] = min(whole.bounds[axis][0], first), max(whole.bounds[axis][1], last)


def _all_counts(profile: Profile) -> list[Counts]:
    axes, _, *others = profile
    return [*axes, *filter(None, others)]


def tally_sparse(source: SparseSource, kind: Kind, keep: int = FEW) -> Tally:
    """Tally a sparse tensor from its entries. Its zeros may be everything else."""
    shape, stored = source.shape, source.positions
    if not (zeros := source.implied(kind)):
        positions = stored[mask_of(source.values, kind)]
        return Tally(shape, keep, [Hits(positions.size, positions)])
    profile = full_profile(shape)
    taken = Tally(shape, 0, [Hits(stored.size, stored)]).profile
    for every, nonzero in zip(_all_counts(profile), _all_counts(taken), strict=True):
        every.values[...] -= nonzero.values
    first = source.nth_zero(np.arange(min(keep, zeros)))
    return Tally(shape, keep, [Hits(zeros, first, profile)])
