"""`locate`: where the NaNs, infinities or zeros of a tensor are."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorviz.core.blocks import Shape, unravel
from tensorviz.core.dtypes import Array
from tensorviz.core.errors import BadValueError
from tensorviz.core.jit import worth_compiling
from tensorviz.core.kinds import BASIC_KINDS, FLAGS, NAN, NEGINF, POSINF, WORDS, Kind, check_kind
from tensorviz.core.sources import DeviceBlock, SparseSource, adapt
from tensorviz.core.sources.text import count_text
from tensorviz.core.stats.checks import any_in_block
from tensorviz.core.stats.hits import FEW, Hits, find
from tensorviz.core.stats.patterns import Finding, describe
from tensorviz.core.stats.tally import Tally, tally_sparse

__all__ = ["Locations", "check_limit", "first_indices", "locate", "locations_of"]


@dataclass(frozen=True, eq=False, repr=False)
class Locations:
    """Where the elements of one kind are.

    Attributes
    ----------
    count
        How many there are, exactly.
    indices
        The first of them in C order, as a `(k, ndim)` int64 array.
    findings
        Their pattern in words, such as "all of [5, 7, :, :] is NaN".
    """

    what: Kind
    shape: Shape
    count: int
    indices: Array
    findings: tuple[Finding, ...]

    def __repr__(self) -> str:
        if not self.count:
            return f"no element is {WORDS[self.what]}"
        elements = count_text(self.count, "element")
        return f"{elements}: {'; '.join(map(str, self.findings))}"


def locate(x: Any, what: Kind = "nonfinite", limit: int = 1000) -> Locations:
    """Find the NaNs, infinities or zeros of a tensor, and name their pattern.

    Parameters
    ----------
    x
        A tensor of any framework, dtype and layout. It is read once and never changed.
    what
        "nonfinite", "nan", "inf", "posinf", "neginf", "zero" or "masked". A masked element is of
        no other kind.
    limit
        The most indices to list. The count and the pattern cover every element.

    Examples
    --------
    >>> import numpy as np, tensorviz as tv
    >>> x = np.ones((4, 8, 16))
    >>> x[:, 7] = np.nan
    >>> tv.locate(x, "nan")
    64 elements: all of [:, 7, :] is NaN
    """
    source, kind = adapt(x), check_kind(what)
    keep = max(check_limit(limit), FEW)
    if isinstance(source, SparseSource):
        tally, seen = tally_sparse(source, kind, keep), _flags_in(source.values, kind, False)
    else:
        compiled = worth_compiling(source.size)
        visit = functools.partial(
            _locate_block, shape=source.shape, kind=kind, keep=keep, compiled=compiled
        )
        tally, seen = Tally(source.shape, keep), 0
        for _, _, (hits, flags) in source.visit(visit):
            tally.add(hits)
            seen |= flags
    # "-Inf fills the upper triangle" says more than "NaN or Inf fills" it.
    narrowest = min((k for k in FLAGS if seen & ~FLAGS[k] == 0), key=lambda k: FLAGS[k].bit_count())
    return replace(locations_of(tally, narrowest, limit), what=kind)


def _locate_block(
    origin: Shape, block: Array | DeviceBlock, shape: Shape, kind: Kind, keep: int, compiled: bool
) -> tuple[Hits, int]:
    hits = find(origin, block, shape, kind, keep, compiled)
    if not hits.total or kind in BASIC_KINDS:
        return hits, FLAGS[kind] if hits.total else 0
    if isinstance(block, np.ndarray) and block.ndim and not hits.profile:
        block, compiled = block[*(unravel(hits.positions, shape) - origin).T], False
    return hits, _flags_in(block, kind, compiled)


def _flags_in(values: Array | DeviceBlock, kind: Kind, compiled: bool) -> int:
    """Say which of the kinds that make up `kind` occur."""
    if kind in BASIC_KINDS:
        return FLAGS[kind]
    occurs = functools.partial(any_in_block, (), values, compiled=compiled)
    flags = NAN if kind == "nonfinite" and occurs("nan") else 0
    if occurs("inf"):
        flags |= POSINF * occurs("posinf") | NEGINF * occurs("neginf")
    return flags


def check_limit(limit: Any) -> int:
    """Refuse what cannot be a number of indices."""
    if not isinstance(limit, int | np.integer) or limit < 0:
        raise BadValueError(f"Cannot list {limit!r:.60} indices: give a limit of 0 or more.")
    return min(int(limit), 2**62)


def locations_of(tally: Tally, kind: Kind, limit: int) -> Locations:
    """Turn a finished tally into a result."""
    findings = describe(tally, WORDS[kind], kind)
    return Locations(kind, tally.shape, tally.count, first_indices(tally, limit), findings)


def first_indices(tally: Tally, limit: int) -> Array:
    """Give a read-only copy of a tally's first indices."""
    indices = tally.indices[:limit].copy()
    indices.setflags(write=False)
    return indices
