"""Saying in words where the hits of a tally are. Every claim rests on exact counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorviz.core.blocks import Shape, ravel
from tensorviz.core.dtypes import Array
from tensorviz.core.indexing import Index, format_index
from tensorviz.core.kinds import Kind
from tensorviz.core.stats.profiles import diagonal_lengths
from tensorviz.core.stats.tally import Tally

__all__ = ["Finding", "describe"]

_MOST_INDICES = 3
_MOST_POSITIONS = 6
_SMALLEST_TELLING_SLAB = 16
"""Smaller slabs can be full by chance, so they are named only if they hold most of the hits."""

_WHOLE = slice(None)


@dataclass(frozen=True)
class Finding:
    """Something worth knowing, and the element or the region to look at, if there is one."""

    text: str
    kind: Kind | None = None
    index: Index | None = None

    def __str__(self) -> str:
        return self.text


class _Pattern(NamedTuple):
    """Sentences with `{}` for the hits' name, how many hits they cover, and which listed ones."""

    claims: list[tuple[str, Index]]
    covered: int
    explained: Array | None = None


def describe(tally: Tally, word: str, kind: Kind | None = None) -> tuple[Finding, ...]:
    """Name the pattern of the hits, which are called `word`, or else list the first few."""
    if not tally.count:
        return ()
    indices = tally.indices
    pattern = None
    if tally.count > 1:
        pattern = _box(tally) or _triangle(tally) or _axis_slabs(tally) or _deep_slabs(tally)
    if not pattern:
        return (_listing(word, indices, tally.count, kind),)
    findings = [Finding(text.format(word), kind, index) for text, index in pattern.claims]
    if rest := tally.count - pattern.covered:
        assert pattern.explained is not None
        others = indices[~pattern.explained]
        if len(others):
            findings.append(_listing(f"also {word}", others, rest, kind))
        else:
            findings.append(Finding(f"{rest} more {'is' if rest == 1 else 'are'} {word}", kind))
    return tuple(findings)


def _listing(word: str, indices: Array, count: int, kind: Kind | None) -> Finding:
    shown = indices[:_MOST_INDICES].tolist()
    more = f" and {count - len(shown)} more" if count > len(shown) else ""
    return Finding(f"{word} at {', '.join(map(format_index, shown))}{more}", kind, tuple(shown[0]))


def _span(first: int, last: int, step: int, length: int) -> int | slice:
    if first == last:
        return first if length > 1 else _WHOLE
    return slice(
        first or None, last + 1 if last + step < length else None, step if step > 1 else None
    )


def _entry(positions: Array, length: int) -> int | slice | None:
    """Give the integer or the slice that selects just these positions, if one does naturally."""
    step = int(positions[1] - positions[0]) if len(positions) > 1 else 1
    if (np.diff(positions) != step).any() or (step > 1 and len(positions) < 3):
        return None
    return _span(int(positions[0]), int(positions[-1]), step, length)


def _enclosing(tally: Tally, axes: range) -> tuple[Index, int]:
    """Give a basic index of these axes that encloses every hit, and how much it selects."""
    entries = []
    for axis in axes:
        length, along = tally.shape[axis], tally.along(axis)
        entry = None if along is None else _entry(along[0], length)
        entries.append(_span(*tally.profile.bounds[axis], 1, length) if entry is None else entry)
    sides = [
        1 if isinstance(entry, int) else len(range(tally.shape[axis])[entry])
        for axis, entry in zip(axes, entries, strict=True)
    ]
    return tuple(entries), math.prod(sides)


def _box(tally: Tally) -> _Pattern | None:
    index, size = _enclosing(tally, range(len(tally.shape)))
    spans_an_axis = any(e == _WHOLE and n > 1 for e, n in zip(index, tally.shape, strict=True))
    if size != tally.count or (size <= _MOST_INDICES and not spans_an_axis):
        return None
    return _Pattern([(f"all of {format_index(index)} is {{}}", index)], size)


def _triangle(tally: Tally) -> _Pattern | None:
    """Look for runs of full diagonals, in every matrix that has any hit."""
    if not (diagonals := tally.profile.diagonals):
        return None
    *leading, rows, columns = tally.shape
    outer, matrices = _enclosing(tally, range(len(leading)))
    full = diagonals.values == diagonal_lengths(rows, columns) * matrices
    offsets = np.arange(1 - rows, columns)
    upper, lower = full[::-1].cumprod()[::-1] > 0, full.cumprod() > 0
    # A causal mask over cached keys starts from the bottom right corner, not the top left.
    main = (offsets == 0) | (offsets == columns - rows)
    if upper[offsets == max(columns - rows, 0) + 1].all():
        named = upper
        name = "everything off the diagonal" if (full == (offsets != 0)).all() else "upper"
    elif lower[offsets == min(columns - rows, 0) - 1].all():
        named, name = lower, "lower"
    elif full[rows - 1] and diagonals.values[rows - 1] * 2 > tally.count:
        named, name = offsets == 0, "the diagonal"
    else:
        return None
    if name in {"upper", "lower"}:
        beyond = named & ~main & (offsets < 0 if name == "upper" else offsets > 0)
        if beyond.any() and rows == columns:
            return None
        name = f"the {name} triangle" + (" and the diagonal" if named[main].all() else "")
    elif name != "the diagonal":
        named = full
    index = (*outer, _WHOLE, _WHOLE)
    where = "" if matrices == math.prod(leading) else f" of {format_index(index)}"
    explained = named[tally.indices[:, -1] - tally.indices[:, -2] + rows - 1]
    covered = int(diagonals.values[named].sum())
    return _Pattern([(f"{{}} fills {name}{where}", index)], covered, explained)


def _axis_slabs(tally: Tally) -> _Pattern | None:
    """Look for positions of one axis at which every element is a hit."""
    size, indices = math.prod(tally.shape), tally.indices
    claims, explained, outside = [], np.zeros(len(indices), bool), 1
    for axis, length in enumerate(tally.shape):
        along = tally.along(axis) if 1 < size // length <= tally.count else None
        positions = along[0][along[1] == size // length] if along else np.empty(0, np.int64)
        if not _telling(len(positions), size // length, tally.count):
            outside *= length
            continue
        outside *= length - len(positions)
        explained |= np.isin(indices[:, axis], positions)
        claims.append(_claim_along(axis, positions, tally.shape))
    return _Pattern(claims, size - outside, explained) if claims else None


def _telling(slabs: int, slab_size: int, count: int) -> bool:
    return slabs > 0 and (slab_size >= _SMALLEST_TELLING_SLAB or 4 * slabs * slab_size >= 3 * count)


def _claim_along(axis: int, positions: Array, shape: Shape) -> tuple[str, Index]:
    def placed(entry: Any) -> tuple[Any, ...]:
        return tuple(entry if other == axis else _WHOLE for other in range(len(shape)))

    if (entry := _entry(positions, shape[axis])) is not None:
        return f"all of {format_index(placed(entry))} is {{}}", placed(entry)
    shown: list[Any] = positions[:_MOST_POSITIONS].tolist()
    more = len(positions) > len(shown)
    region = format_index(placed(format_index([*shown, "…"] if more else shown)))
    total = f" ({len(positions)} positions)" if more else ""
    return f"all of {region} is {{}}{total}", placed(shown[0])


def _deep_slabs(tally: Tally) -> _Pattern | None:
    """Look for indices of several axes that are all hits: `[5, 7, :, :]`, or `[:, 4, 0]`."""
    ndim = len(tally.shape)
    leading = _slabs_of(tally, [range(depth) for depth in range(2, ndim)])
    trailing = _slabs_of(tally, [range(ndim - depth, ndim) for depth in range(2, ndim)])
    return max(filter(None, [leading, trailing]), key=lambda found: found.covered, default=None)


def _slabs_of(tally: Tally, nested: list[range]) -> _Pattern | None:
    """Name the full slabs of ever more axes, but for those inside one that is named already."""
    shape = tally.shape
    claims, covered = [], 0
    named: list[tuple[range, Array]] = []

    def is_named(indices: Array, start: int) -> Array:
        inside = np.zeros(len(indices), bool)
        for axes, slabs in named:
            sides = shape[axes.start : axes.stop]
            part = indices[:, axes.start - start : axes.stop - start]
            inside |= np.isin(ravel(part, sides), ravel(slabs, sides))
        return inside

    for axes in nested:
        slab_size = math.prod(shape) // math.prod(shape[axes.start : axes.stop])
        if 1 < slab_size <= tally.count:
            found = tally.filled(axes)
            found = found[~is_named(found, axes.start)]
            if _telling(len(found), slab_size, tally.count):
                claims.append(_claim_slabs(found, axes, shape))
                named.append((axes, found))
                covered += len(found) * slab_size
    return _Pattern(claims, covered, is_named(tally.indices, 0)) if claims else None


def _claim_slabs(found: Array, axes: range, shape: Shape) -> tuple[str, Index]:
    def padded(entries: Sequence[Any]) -> Index:
        return (*(_WHOLE,) * axes.start, *entries, *(_WHOLE,) * (len(shape) - axes.stop))

    columns = [np.unique(column) for column in found.T]
    entries = [_entry(column, shape[axis]) for column, axis in zip(columns, axes, strict=True)]
    if None not in entries and math.prod(map(len, columns)) == len(found):
        return f"all of {format_index(padded(entries))} is {{}}", padded(entries)
    shown = [padded(index) for index in found[:_MOST_INDICES].tolist()]
    more = f" and {len(found) - len(shown)} more such slices" if len(found) > len(shown) else ""
    return f"all of {', '.join(map(format_index, shown))}{more} is {{}}", shown[0]
