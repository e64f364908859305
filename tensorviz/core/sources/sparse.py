"""Sparse tensors, which are measured by their entries and never made dense as a whole."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tensorviz.core.blocks import Box, Shape, ravel, unravel
from tensorviz.core.dtypes import Array
from tensorviz.core.errors import BadValueError
from tensorviz.core.kinds import Kind
from tensorviz.core.sources.source import Source

__all__ = ["SparseSource", "aligned", "from_entries"]


@dataclass(eq=False, repr=False)
class SparseSource(Source):
    """A tensor that is `fill`, a finite number, but for other `values` at C-order `positions`.

    The positions ascend.
    """

    positions: Array = field(kw_only=True)
    values: Array = field(kw_only=True)
    fill: Any = field(kw_only=True, default=0)

    def implied(self, kind: Kind) -> int:
        """Count the elements of a kind that are not among the entries."""
        return self.size - self.values.size if kind == "zero" and not self.fill else 0

    def nth_zero(self, ranks: Array) -> Array:
        """Give the positions of the implied zeros that have these ranks in C order."""
        zeros_before = self.positions - np.arange(self.positions.size)
        positions: Array = ranks + np.searchsorted(zeros_before, ranks, side="right")
        return positions

    def _sliced(self, index: list[int | slice], **fields: Any) -> Source:
        positions, values = _within(self.shape, self.positions, self.values, index)
        order = np.argsort(positions, kind="stable")
        return replace(self, positions=positions[order], values=values[order], **fields)

    def _applied(
        self, function: Callable[..., Array], sources: Sequence[Source], dtype: np.dtype[Any]
    ) -> Source:
        sparse = [source for source in sources if isinstance(source, SparseSource)]
        if len(sparse) == len(sources):
            fill = function(*(np.full(1, source.fill, source.dtype) for source in sparse))[0]
            if np.isfinite(fill):
                positions, operands = aligned(*sparse)
                return _from_positions(self.shape, positions, function(*operands), fill)
        return super()._applied(function, sources, dtype)


def aligned(*sources: SparseSource) -> tuple[Array, list[Array]]:
    """Give the positions at which any source has an entry, and each source's values there."""
    merged = np.sort(np.concatenate([source.positions for source in sources]), kind="stable")
    positions = merged[np.diff(merged, prepend=-1) > 0]
    operands = [np.full(positions.size, source.fill, source.dtype) for source in sources]
    for source, values in zip(sources, operands, strict=True):
        values[np.searchsorted(positions, source.positions)] = source.values
    return positions, operands


def from_entries(shape: Shape, indices: Array, values: Array) -> SparseSource:
    """Build a source from distinct `(k, ndim)` indices and their values."""
    if math.prod(shape) >= 2**63:
        raise BadValueError(
            f"Cannot read a sparse tensor of shape {shape}: the limit is 2**63 - 1 elements. "
            "Pass a slice of it."
        )
    positions = ravel(indices, shape)
    order = np.argsort(positions, kind="stable")
    return _from_positions(shape, positions[order], values[order], 0)


def _from_positions(shape: Shape, positions: Array, values: Array, fill: Any) -> SparseSource:
    stored = values != fill
    positions, values = positions[stored], values[stored]

    def fetch(box: Box) -> Array:
        sides = [len(range(length)[part]) for length, part in zip(shape, box, strict=True)]
        dense = np.full(math.prod(sides), fill, values.dtype)
        where, what = _within(shape, positions, values, list(box))
        dense[where] = what
        return dense.reshape(sides)

    return SparseSource(shape, values.dtype, fetch, positions=positions, values=values, fill=fill)


def _within(
    shape: Shape, positions: Array, values: Array, index: list[int | slice]
) -> tuple[Array, Array]:
    """Give the entries inside a basic slice, with their positions in it."""
    ranges = [
        range(length)[entry] if isinstance(entry, slice) else range(entry, entry + 1)
        for length, entry in zip(shape, index, strict=True)
    ]
    if not all(ranges):
        return positions[:0], values[:0]
    corners = np.array([sorted([taken[0], taken[-1]]) for taken in ranges], np.int64)
    first, last = ravel(corners.reshape(-1, 2).T, shape)
    near = slice(*np.searchsorted(positions, [first, last + 1]))
    starts, steps, sides = (
        np.array([(taken.start, taken.step, len(taken)) for taken in ranges], np.int64)
        .reshape(-1, 3)
        .T
    )
    indices, between = np.divmod(unravel(positions[near], shape) - starts, steps)
    inside = ((between == 0) & (indices >= 0) & (indices < sides)).all(axis=1)
    return ravel(indices[inside], tuple(sides.tolist())), values[near][inside]
