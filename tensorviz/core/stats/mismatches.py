"""Which elements of two blocks differ, and by how much.

`compare_runs` is the definition. The kernel and the device quickly find the few elements that
matter, and `compare_runs` then decides those.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tensorviz.core import kernels
from tensorviz.core.blocks import axis_order, flatten, pieces, ravel, real_run, unravel
from tensorviz.core.dtypes import Array, plain, plain_dtype
from tensorviz.core.kinds import unmask
from tensorviz.core.sources import DeviceBlock

__all__ = [
    "Errors",
    "Tolerance",
    "compare_blocks",
    "compare_on_device",
    "compare_runs",
    "device_compares",
    "merge_errors",
    "subtract",
]

_EXACT_IN_FLOAT64 = 2**52
# Within these magnitudes a float32 holds an element, and a difference neither overflows nor is
# flushed to zero.
_SAFE_FLOATS, _SAFE_INTEGERS = (1e-30, 1e37), (1, 2**23)


class Tolerance(NamedTuple):
    """Elements differ where `|a - b| > atol + rtol * |b|`."""

    rtol: float
    atol: float


class Errors(NamedTuple):
    """The largest errors of some elements, and how bad the worst mismatch is and where.

    `worst` is a position in C order. A mismatch with a NaN, an Inf or a gap is the worst kind.
    """

    max_abs: float = 0.0
    max_rel: float = 0.0
    badness: tuple[bool, float] = (False, -1.0)
    worst: int | None = None

    def shifted(self, start: int) -> "Errors":
        """Give these errors as those of a longer run, in which their elements begin at `start`."""
        return self if self.worst is None else self._replace(worst=start + self.worst)

    def taken_from(self, positions: Array) -> "Errors":
        """Give these errors as those of the tensor whose elements at `positions` were compared."""
        return self if self.worst is None else self._replace(worst=int(positions[self.worst]))


def merge_errors(parts: Iterable[Errors]) -> Errors:
    """Combine the errors of separate elements. Of equally bad mismatches the first is kept."""
    whole = Errors()
    for part in parts:
        worst = part if part.badness > whole.badness else whole
        largest = max(whole.max_abs, part.max_abs), max(whole.max_rel, part.max_rel)
        whole = Errors(*largest, worst.badness, worst.worst)
    return whole


def compare_blocks(
    a: Array, b: Array, tolerance: Tolerance, compiled: bool
) -> tuple[Array, Errors]:
    """Mark the mismatches of blocks of any dtype and layout, in the order of the first's memory."""
    if not a.flags.c_contiguous and (order := axis_order(a.strides)) != sorted(order):
        differs, errors = compare_blocks(
            a.transpose(order), b.transpose(order), tolerance, compiled
        )
        back = np.argsort(order)
        if errors.worst is not None:
            index = unravel(np.array([errors.worst]), differs.shape)[0, back]
            errors = errors._replace(worst=int(ravel(index, a.shape)))
        return differs.transpose(back), errors
    differs, parts, start = np.empty(a.size, bool), [], 0
    direct = compiled and _is_ready_for_kernel(a) and _is_ready_for_kernel(b)
    for x, y in [(a, b)] if direct else zip(pieces(a), pieces(b), strict=True):
        marks = differs[start : start + x.size]
        if compiled and _kernel_reads(x) and _kernel_reads(y):
            errors = _compare_compiled(real_run(flatten(x)), real_run(flatten(y)), tolerance, marks)
        else:
            marks[:], errors = compare_runs(x.ravel(), y.ravel(), tolerance)
        parts.append(errors.shifted(start))
        start += x.size
    return differs.reshape(a.shape), merge_errors(parts)


def _is_ready_for_kernel(array: Array) -> bool:
    """Tell whether a block needs no temporary, and so need not be cut up to fit the cache."""
    native = type(array) is np.ndarray and array.dtype.char in "bBhHiIfd" and array.dtype.isnative
    return native and array.flags.c_contiguous


def _kernel_reads(array: Array) -> bool:
    """The kernel works in float64."""
    if type(array) is not np.ndarray or plain_dtype(array.dtype).kind == "c":
        return False
    return array.itemsize <= 8 and _float64_holds(array)


def _float64_holds(array: Array) -> bool:
    if array.dtype.kind not in "iu" or array.itemsize < 8:
        return True
    return max(-int(array.min(initial=0)), int(array.max(initial=0))) <= _EXACT_IN_FLOAT64


def _compare_compiled(a: Array, b: Array, tolerance: Tolerance, marks: Array) -> Errors:
    max_abs, max_rel, start, stop = kernels.compare_floats(a, b, *tolerance, marks)
    if start == stop:
        return Errors(max_abs, max_rel)
    _, near = compare_runs(a[start:stop], b[start:stop], tolerance)
    return near.shifted(start)._replace(max_abs=max_abs, max_rel=max_rel)


def compare_runs(a: Array, b: Array, tolerance: Tolerance) -> tuple[Array, Errors]:
    """Mark the mismatches of flat arrays of any dtypes, with NumPy."""
    (x, x_gaps), (y, y_gaps) = unmask(a), unmask(b)
    x, y = plain(x), plain(y)
    special = None
    with np.errstate(all="ignore"):
        error = np.abs(_minus(x, y))
        max_abs = error.max(initial=0)
        if not max_abs < math.inf or x_gaps is not None or y_gaps is not None:
            measured, special = _special_elements(x, y, x_gaps, y_gaps)
            error = np.where(measured, error, 0)
            max_abs = error.max(initial=0)
        differs, max_rel = np.zeros(error.shape, bool), 0
        if max_abs:
            size = np.abs(y.astype(np.promote_types(y.dtype, np.float64), copy=False))
            max_rel = np.fmax.reduce(error / size, initial=0)
            size *= tolerance.rtol
            size += tolerance.atol
            np.greater(error, size, out=differs)
    largest = float(max_abs), float(max_rel)
    if special is not None and special.any():
        return differs | special, Errors(*largest, (True, 0.0), int(special.argmax()))
    if not differs.any():
        return differs, Errors(*largest)
    if not differs[worst := int(error.argmax())]:
        worst = int(np.where(differs, error, 0).argmax())
    return differs, Errors(*largest, (False, float(error[worst])), worst)


def _special_elements(
    x: Array, y: Array, x_gaps: Array | None, y_gaps: Array | None
) -> tuple[Array, Array]:
    """Mark the pairs that have an error to measure, and the mismatches among the others."""
    measured = np.isfinite(x) & np.isfinite(y)
    differs = ~(measured | _same(x, y))
    if x_gaps is None and y_gaps is None:
        return measured, differs
    first, second = (np.zeros(x.shape, bool) if gaps is None else gaps for gaps in (x_gaps, y_gaps))
    present = ~(first | second)
    return measured & present, (differs & present) | (first != second)


def _same(x: Any, y: Any) -> Any:
    return (x == y) | ((x != x) & (y != y))


def subtract(x: Array, y: Array) -> Array:
    """Give `x - y` in float64 or wider, and 0 where both are NaN or the same Inf."""
    x, y = plain(x), plain(y)
    with np.errstate(all="ignore"):
        result = _minus(x, y)
        return np.where(np.isnan(result) & _same(x, y), 0, result)


def _minus(x: Array, y: Array) -> Array:
    wide = np.result_type(x, y, np.float64)
    result: Array = np.subtract(x, y, dtype=wide)
    if _float64_holds(x) and _float64_holds(y):
        return result
    return np.asarray(result + (_lost(x, wide) - _lost(y, wide)))


def _lost(values: Array, wide: np.dtype[Any]) -> Any:
    """Give what converting to the float dtype `wide` rounds away from large integers."""
    if _float64_holds(values):
        return 0.0
    high, low = (values >> 32) * 2.0**32, values & (2**32 - 1)
    return (high - values.astype(wide)) + low


def device_compares(a: DeviceBlock, b: DeviceBlock, tolerance: Tolerance) -> bool:
    """Tell whether `compare_on_device` can take these blocks and tolerances."""
    least, most = _SAFE_FLOATS
    usual = all(not value or least <= value <= most for value in tolerance)
    return usual and "c" not in (plain_dtype(a.dtype).kind, plain_dtype(b.dtype).kind)


def compare_on_device(a: DeviceBlock, b: DeviceBlock, tolerance: Tolerance) -> tuple[Any, Errors]:
    """Give the offsets of the mismatches, in C order and on the device, and their errors.

    This computes in float32 unless a block is wider. Elements whose verdict that could change, and
    those with the largest errors, are copied to the host and measured there.
    """
    xp = a.device.xp
    narrow: Any = np.dtype(np.float64 if np.float64 in (a.dtype, b.dtype) else np.float32)
    x, y = (xp.asarray(block.real(), dtype=narrow).reshape(-1) for block in (a, b))
    finite = xp.isfinite(x) & xp.isfinite(y)
    special = ~(finite | _same(x, y))
    error, size = xp.abs(x - y), xp.abs(y)
    ratio = error / size
    allowed = tolerance.rtol * size + tolerance.atol
    rounding = 8 * float(np.finfo(narrow).eps)
    doubtful = (
        _is_unsafe(a, x)
        | _is_unsafe(b, y)
        | ((error > 0) & ~(xp.abs(error - allowed) > allowed * rounding))
        | (xp.isinf(ratio) & (size > 0))
    )
    doubtful = doubtful & finite
    if a.dtype == b.dtype:
        doubtful = doubtful & (a.bits() != b.bits()).reshape(-1)
    measured = finite & ~doubtful & (error > 0)
    differs = measured & (error > allowed)
    rankings = [(measured, error), (measured, ratio), (differs, error), (special, 1)]
    leaders = xp.stack([xp.where(among, key, 0).argmax() for among, key in rankings])
    unsure = a.offsets(doubtful)
    copied = a.device.to_host(unsure)
    taken = np.union1d(copied, a.device.to_host(leaders))
    verdicts, errors = compare_runs(a.take(taken), b.take(taken), tolerance)
    offsets = a.offsets(differs | special)
    if (confirmed := verdicts[np.searchsorted(taken, copied)]).any():
        offsets = xp.concatenate([offsets, unsure[confirmed]])
        offsets = offsets[xp.argsort(offsets)]
    return offsets, errors.taken_from(taken)


def _is_unsafe(block: DeviceBlock, values: Any) -> Any:
    least, most = _SAFE_FLOATS if plain_dtype(block.dtype).kind == "f" else _SAFE_INTEGERS
    size = block.device.xp.abs(values)
    return (size > most) | ((size < least) & ~block.mask("zero").reshape(-1))
