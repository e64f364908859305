"""`compare`: whether, where and by how much two tensors differ."""

import functools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, overload

import numpy as np

from tensorviz.core.blocks import Shape, reposition, unravel
from tensorviz.core.dtypes import Array, plain_dtype
from tensorviz.core.errors import BadValueError
from tensorviz.core.jit import worth_compiling
from tensorviz.core.kinds import unmask
from tensorviz.core.sources import DeviceBlock, Source, adapt
from tensorviz.core.sources.sparse import SparseSource, aligned
from tensorviz.core.sources.tree import is_collection
from tensorviz.core.stats.comparisons import Comparison, Comparisons, compare_leaves
from tensorviz.core.stats.hits import FEW, Hits, hits_in_mask, hits_on_device
from tensorviz.core.stats.locate import check_limit, first_indices
from tensorviz.core.stats.mismatches import (
    Errors,
    Tolerance,
    compare_blocks,
    compare_on_device,
    compare_runs,
    device_compares,
    merge_errors,
    subtract,
)
from tensorviz.core.stats.patterns import describe
from tensorviz.core.stats.tally import Tally

__all__ = ["agreement", "compare", "difference"]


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
    tolerance = Tolerance(
        _tolerance("rtol", rtol, 0 if exact else 1e-5),
        _tolerance("atol", atol, 0 if exact else 1e-8),
    )
    keep = max(check_limit(limit), FEW)
    tally, parts = Tally(a.shape, keep), []
    for hits, errors in _compare_blocks(a, b, tolerance, keep):
        tally.add(hits)
        parts.append(errors)
    max_abs, max_rel, _, position = merge_errors(parts)
    worst = None if position is None else tuple(unravel(np.array([position]), a.shape)[0].tolist())
    indices, findings = first_indices(tally, limit), describe(tally, "different")
    return Comparison(a, b, *tolerance, tally.count, indices, max_abs, max_rel, worst, findings)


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


def _compare_blocks(
    a: Source, b: Source, tolerance: Tolerance, keep: int
) -> Iterable[tuple[Hits, Errors]]:
    if isinstance(a, SparseSource) and isinstance(b, SparseSource) and a.fill == b.fill:
        positions, (x, y) = aligned(a, b)
        differs, errors = compare_runs(x, y, tolerance)
        return [(Hits(int(differs.sum()), positions[differs]), errors.taken_from(positions))]
    compiled = worth_compiling(a.size)
    visit = functools.partial(
        _compare_block, shape=a.shape, tolerance=tolerance, keep=keep, compiled=compiled
    )
    return a.map(visit, b)


def _compare_block(
    origin: Shape, a: Any, b: Any, shape: Shape, tolerance: Tolerance, keep: int, compiled: bool
) -> tuple[Hits, Errors]:
    if isinstance(a, DeviceBlock) and device_compares(a, b, tolerance):
        offsets, errors = compare_on_device(a, b, tolerance)
        hits = hits_on_device(origin, a, offsets, shape, keep)
    else:
        x, y = (a.to_host(), b.to_host()) if isinstance(a, DeviceBlock) else (a, b)
        differs, errors = compare_blocks(x, y, tolerance, compiled)
        hits = hits_in_mask(origin, differs, shape, keep)
    if errors.worst is not None:
        errors = errors._replace(worst=reposition(errors.worst, origin, a.shape, shape))
    return hits, errors


def difference(a: Any, b: Any) -> Source:
    """Give `a - b` in float64, computed as it is read.

    It is 0 where both are NaN or the same infinity, and masked where either is.
    """

    def minus(first: Array, second: Array) -> Array:
        (x, x_gaps), (y, y_gaps) = unmask(first), unmask(second)
        result = subtract(x, y)
        if x_gaps is None and y_gaps is None:
            return result
        return np.ma.MaskedArray(result, np.ma.getmaskarray(first) | np.ma.getmaskarray(second))

    first, second = _pair(a, b)
    return first.apply(minus, second)


def agreement(comparison: Comparison) -> Source:
    """Give a boolean tensor, computed as it is read, that is false at every mismatch."""
    tolerance = Tolerance(comparison.rtol, comparison.atol)

    def agree(a: Array, b: Array) -> Array:
        differs, _ = compare_runs(a.ravel(), b.ravel(), tolerance)
        return (~differs).reshape(a.shape)

    return comparison.a.apply(agree, comparison.b)
