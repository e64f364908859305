"""`compare`: whether, where and by how much two tensors differ."""

import functools
import math
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

import numpy as np

from tensorviz.core import kernels
from tensorviz.core.adapters import adapt
from tensorviz.core.blocks import PIECE, Shape, axis_order, flatten, pieces, real_run, unravel
from tensorviz.core.compiling import worth_compiling
from tensorviz.core.dtypes import Array, plain, plain_dtype
from tensorviz.core.errors import BadValueError
from tensorviz.core.hits import FEW, Hits, hits_in_mask
from tensorviz.core.indexing import format_index
from tensorviz.core.kinds import unmask
from tensorviz.core.leaves import is_collection
from tensorviz.core.locate import check_limit, first_indices
from tensorviz.core.pairing import Comparisons, compare_leaves
from tensorviz.core.patterns import Finding, describe
from tensorviz.core.source import Source
from tensorviz.core.sparse import SparseSource, aligned
from tensorviz.core.tally import Tally
from tensorviz.core.text import count_text, short_text, total_text

__all__ = ["Comparison", "agreement", "compare", "difference"]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """How two tensors differ. It is true if they are equal.

    Attributes
    ----------
    count, indices
        How many elements differ, and the first of them in C order as a `(k, ndim)` int64 array.
    max_abs, max_rel
        The largest `|a - b|` and `|a - b| / |b|` where both are finite, within tolerance or not.
    worst
        The index of the largest mismatch, or None. One with a NaN, an Inf or a gap comes first.
    """

    a: Source
    b: Source
    rtol: float
    atol: float
    count: int
    indices: Array
    max_abs: float
    max_rel: float
    worst: Shape | None
    findings: tuple[Finding, ...]

    @property
    def equal(self) -> bool:
        """Whether every element is within tolerance."""
        return not self.count

    @property
    def shape(self) -> Shape:
        """The shape of both tensors."""
        return self.a.shape

    def __bool__(self) -> bool:
        return self.equal

    def __repr__(self) -> str:
        errors = f"max abs {short_text(self.max_abs)} · max rel {short_text(self.max_rel)}"
        if self.worst is None:
            within = f"equal within rtol={self.rtol:g}, atol={self.atol:g} · {errors}"
            return within if self.max_abs else "equal"
        return (
            f"{total_text(self.count)} of {count_text(self.a.size, 'element')} differ · {errors} · "
            f"worst at {format_index(self.worst)} · {'; '.join(map(str, self.findings))}"
        )


class _Errors(NamedTuple):
    """The largest errors of some elements, and how bad the worst mismatch is and where."""

    max_abs: float
    max_rel: float
    badness: tuple[bool, float]
    worst: Shape | None


@overload
def compare(
    a: Mapping[Any, Any],
    b: Any,
    rtol: float | None = ...,
    atol: float | None = ...,
    limit: int = ...,
) -> Comparisons: ...
@overload
def compare(
    a: Any, b: Any, rtol: float | None = ..., atol: float | None = ..., limit: int = ...
) -> Comparison: ...
def compare(
    a: Any, b: Any, rtol: float | None = None, atol: float | None = None, limit: int = 1000
) -> Comparison | Comparisons:
    """Find where `|a - b| > atol + rtol * |b|`. NaN equals NaN, and a gap equals a gap.

    Parameters
    ----------
    a, b
        Tensors of one shape, of any frameworks and dtypes. `b` is the reference. Two mappings,
        models or loaded files are compared tensor by tensor, and give `Comparisons`.
    rtol, atol
        By default 1e-5 and 1e-8, as in `np.allclose`, but 0 if both tensors hold integers.
    limit
        The most indices to list.

    Examples
    --------
    >>> import tensorviz as tv
    >>> result = tv.compare([1.0, float("nan"), 3.0], [1.0, float("nan"), 4.0])
    >>> result.equal, result.count, result.worst, result.max_abs, result.max_rel
    (False, 1, (2,), 1.0, 0.25)
    """
    if is_collection(a) and is_collection(b):
        return compare_leaves(a, b, lambda x, y: _compare(x, y, rtol, atol, limit))
    return _compare(*_pair(a, b), rtol, atol, limit)


def _compare(
    a: Source, b: Source, rtol: float | None, atol: float | None, limit: int
) -> Comparison:
    exact = _holds_integers(a.dtype) and _holds_integers(b.dtype)
    rtol = _tolerance("rtol", rtol, 0 if exact else 1e-5)
    atol = _tolerance("atol", atol, 0 if exact else 1e-8)
    keep = max(check_limit(limit), FEW)
    tally, errors = Tally(a.shape, keep), []
    for hits, more in _compare_blocks(a, b, rtol, atol, keep):
        tally.add(hits)
        errors.append(more)
    max_abs, max_rel, _, worst = _merge(errors)
    indices, findings = first_indices(tally, limit), describe(tally, "different")
    return Comparison(a, b, rtol, atol, tally.count, indices, max_abs, max_rel, worst, findings)


def _pair(a: Any, b: Any) -> tuple[Source, Source]:
    first, second = adapt(a), adapt(b)
    if first.shape != second.shape:
        raise BadValueError(
            f"Cannot compare shape {first.shape} with shape {second.shape}. "
            "Reshape or broadcast one of them, so that the shapes are the same."
        )
    return first, second


def _holds_integers(dtype: np.dtype[Any]) -> bool:
    return plain_dtype(dtype).kind in "iu"


def _tolerance(name: str, value: Any, default: float) -> float:
    if value is None:
        return float(default)
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise BadValueError(f"Cannot compare with {name}={value!r:.60}: give a number, 0 or more.")
    return float(value)


def _merge(parts: list[_Errors]) -> _Errors:
    parts = [_Errors(0.0, 0.0, (False, -1.0), None), *parts]
    worst = max(parts, key=lambda part: part.badness)
    return worst._replace(
        max_abs=max(p.max_abs for p in parts), max_rel=max(p.max_rel for p in parts)
    )


def _compare_blocks(
    a: Source, b: Source, rtol: float, atol: float, keep: int
) -> Iterator[tuple[Hits, _Errors]]:
    if isinstance(a, SparseSource) and isinstance(b, SparseSource) and a.fill == b.fill:
        return iter([_compare_sparse(a, b, rtol, atol)])
    compiled = worth_compiling(a.size)
    visit = functools.partial(
        _compare_block, shape=a.shape, rtol=rtol, atol=atol, keep=keep, compiled=compiled
    )
    return a.map(visit, b)


def _compare_sparse(
    a: SparseSource, b: SparseSource, rtol: float, atol: float
) -> tuple[Hits, _Errors]:
    positions, (x, y) = aligned(a, b)
    differs, errors = _compare_runs(x, y, rtol, atol)
    if errors.worst:
        index = unravel(positions[list(errors.worst)], a.shape)[0]
        errors = errors._replace(worst=tuple(index.tolist()))
    return Hits(int(differs.sum()), positions[differs]), errors


def _compare_block(
    origin: Shape,
    a: Array,
    b: Array,
    shape: Shape,
    rtol: float,
    atol: float,
    keep: int,
    compiled: bool,
) -> tuple[Hits, _Errors]:
    order = axis_order(a.strides)
    back = np.argsort(order)
    a, b = a.transpose(order), b.transpose(order)
    compiled = compiled and _kernel_reads(a) and _kernel_reads(b)
    differs = np.empty(a.size, bool)
    parts, start = [], 0
    direct = compiled and all(
        x.flags.c_contiguous and x.dtype == plain_dtype(x.dtype) for x in (a, b)
    )
    most = a.size if direct else PIECE
    for x, y in zip(pieces(a, most), pieces(b, most), strict=True):
        marks = differs[start : start + x.size]
        if compiled:
            errors = _compare_compiled(flatten(x), flatten(y), rtol, atol, marks)
        else:
            marks[:], errors = _compare_runs(x.ravel(), y.ravel(), rtol, atol)
        parts.append(errors._replace(worst=errors.worst and (start + errors.worst[0],)))
        start += x.size
    errors = _merge(parts)
    if errors.worst:
        index = unravel(np.array(errors.worst), a.shape)[0, back] + np.array(origin, int)
        errors = errors._replace(worst=tuple(index.tolist()))
    return hits_in_mask(origin, differs.reshape(a.shape).transpose(back), shape, keep), errors


def _kernel_reads(array: Array) -> bool:
    """The kernel works in float64, which does not hold every 64-bit integer."""
    dtype = plain_dtype(array.dtype)
    return type(array) is np.ndarray and dtype.itemsize <= {"f": 8, "c": 0}.get(dtype.kind, 4)


def _compare_compiled(a: Array, b: Array, rtol: float, atol: float, marks: Array) -> _Errors:
    a, b = real_run(a), real_run(b)
    max_abs, max_rel, start, stop = kernels.compare_floats(a, b, rtol, atol, marks)
    if not marks[start:stop].any():
        return _Errors(max_abs, max_rel, (False, -1.0), None)
    _, near = _compare_runs(a[start:stop], b[start:stop], rtol, atol)
    return _Errors(max_abs, max_rel, near.badness, near.worst and (start + near.worst[0],))


def _compare_runs(a: Array, b: Array, rtol: float, atol: float) -> tuple[Array, _Errors]:
    """Compare flat arrays of any dtypes with NumPy."""
    (x, x_gaps), (y, y_gaps) = unmask(a), unmask(b)
    x, y = plain(x), plain(y)
    gaps = [np.zeros(x.shape, bool) if mask is None else mask for mask in (x_gaps, y_gaps)]
    present = ~(gaps[0] | gaps[1])
    finite = present & np.isfinite(x) & np.isfinite(y)
    with np.errstate(all="ignore"):
        error = np.abs(_subtract(x, y))
        reference = np.abs(y.astype(np.promote_types(y.dtype, np.float64)))
        close = (error == 0) | (finite & (error <= atol + rtol * reference))
        differs = np.where(present, ~close, gaps[0] != gaps[1])
        measured = finite & (error > 0)
        max_abs = float(error.max(where=measured, initial=0))
        max_rel = float(np.fmax.reduce(error / reference, where=measured, initial=0))
    if not differs.any():
        return differs, _Errors(max_abs, max_rel, (False, -1.0), None)
    special = differs & ~finite
    worst = int(special.argmax() if special.any() else np.where(differs, error, -1).argmax())
    badness = (True, 0.0) if special[worst] else (False, float(error[worst]))
    return differs, _Errors(max_abs, max_rel, badness, (worst,))


def _subtract(x: Array, y: Array) -> Array:
    """Give `x - y` for plain arrays, rounded once, and 0 where both are NaN or the same Inf."""
    if _holds_integers(x.dtype) and _holds_integers(y.dtype) and 8 in {x.itemsize, y.itemsize}:
        (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
        return np.asarray((x_high - y_high) * 2.0**32 + (x_low - y_low))
    with np.errstate(all="ignore"):
        result = np.subtract(x, y, dtype=np.result_type(x, y, np.float64))
        return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, result)


def _halves(integers: Array) -> tuple[Array, Array]:
    wide = integers.astype(f"{integers.dtype.kind}8", copy=False)
    return (wide >> 32).astype(np.int64), (wide & (2**32 - 1)).astype(np.int64)


def difference(a: Any, b: Any) -> Source:
    """Give `a - b` in float64, computed as it is read.

    It is 0 where both are NaN or the same infinity, and masked where either is.
    """

    def subtract(first: Array, second: Array) -> Array:
        (x, x_gaps), (y, y_gaps) = unmask(first), unmask(second)
        result = _subtract(plain(x), plain(y))
        if x_gaps is None and y_gaps is None:
            return result
        return np.ma.MaskedArray(result, np.ma.getmaskarray(first) | np.ma.getmaskarray(second))

    first, second = _pair(a, b)
    return first.apply(subtract, second)


def agreement(comparison: Comparison) -> Source:
    """Give a boolean tensor, computed as it is read, that is false at every mismatch."""

    rtol, atol = comparison.rtol, comparison.atol

    def agree(a: Array, b: Array) -> Array:
        differs, _ = _compare_runs(a.ravel(), b.ravel(), rtol, atol)
        return (~differs).reshape(a.shape)

    return comparison.a.apply(agree, comparison.b)
