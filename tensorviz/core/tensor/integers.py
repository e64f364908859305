"""Exact integer arithmetic that NumPy lacks, or does slowly."""

import contextvars
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.dtypes import plain, plain_dtype
from tensorviz.core.errors import BadValueError, TensorvizError
from tensorviz.core.jit import kernel, worth_compiling
from tensorviz.core.pool import imap
from tensorviz.core.stats.checks import any_of
from tensorviz.core.tensor.axis_names import paired_axes
from tensorviz.core.tensor.chunks import Chunk, write_runs
from tensorviz.core.tensor.writing import fit

__all__ = ["ZeroDivisorError", "divide", "dot", "matmul", "tensordot"]

_PRODUCTS_PER_ELEMENT = 4  # about as many take NumPy as long as scanning one element does
_PRODUCTS_PER_TASK = 2**23


class ZeroDivisorError(BadValueError, ZeroDivisionError):
    """A divisor holds a zero."""


class QuotientOverflowError(BadValueError, OverflowError):
    """The exact quotient does not fit the dtype."""


def divide(a: NDArray[Any], divisor: Any) -> NDArray[Any]:
    """Divide, rounding toward zero if both sides are integers."""
    b = np.asarray(divisor)
    if plain_dtype(a.dtype).kind in "iu" and a.dtype.kind not in "biu":  # int4 and its kin
        a = plain(a)
    if divisor == 0 if isinstance(divisor, int) else any_of(b, "zero"):
        where = f" at {np.argwhere(b == 0)[0].tolist()}" if b.ndim else ""
        raise ZeroDivisorError(f"Cannot divide: the divisor is zero{where}. `/` gives Inf or NaN.")
    if a.dtype.kind not in "biu" or not (b.dtype.kind in "biu" or isinstance(divisor, int)):
        return _true_divide(a, divisor)
    dtype = np.result_type(a.dtype, 0 if type(divisor) is int else b.dtype)
    if dtype.kind not in "iu":  # bool, or uint64 with a signed type
        wide = np.dtype(np.uint64 if a.dtype.kind == "u" else np.int64)
        dtype = np.dtype(np.int8) if dtype.kind == "b" else wide
    try:
        b = fit(b, dtype)
    except TensorvizError:
        return _divide_unbounded(a, b, dtype)
    if b.ndim == 0 and b > 0:
        return _divide_by_positive(a, b[()])
    a, b = np.broadcast_arrays(a, b)
    out = np.empty(a.shape, dtype)
    loop = _divide_loop if worth_compiling(out.size) else _divide_vectors
    lowest = np.iinfo(dtype).min or 1  # unsigned types never overflow, and 1 / -1 is not among them

    def write(flat: NDArray[Any], run: Chunk) -> bool:
        return bool(loop(run.read(a, dtype), run.read(b, dtype), flat, lowest))

    if any(write_runs(out, dtype, write)):
        raise _overflow(-lowest, dtype)
    return out


def _true_divide(a: NDArray[Any], b: Any) -> NDArray[Any]:
    """Give `a / b`. Using threads makes up for the time spent searching `b` for zeros."""
    alike = type(b) is np.ndarray and b.shape == a.shape and b.flags.c_contiguous
    if not (alike and a.flags.c_contiguous):
        return np.asarray(a / b)
    out = np.empty(a.shape, np.divide.resolve_dtypes((a.dtype, b.dtype, None))[-1])
    context = contextvars.copy_context()  # holds the caller's `np.errstate`

    def write(flat: NDArray[Any], run: Chunk) -> None:
        context.copy().run(np.divide, run.read(a, a.dtype), run.read(b, b.dtype), flat)

    write_runs(out, out.dtype, write)
    return out


def _divide_by_positive(a: NDArray[Any], b: Any) -> NDArray[Any]:
    """NumPy floors fast by one number, and raising negative values by b - 1 makes that truncate."""

    def write(flat: NDArray[Any], run: Chunk) -> None:
        part = run.read(a, b.dtype)
        if compiled and _divide_as_floats(part, float(b), flat):
            return
        if part.min() < 0:
            np.right_shift(part, 8 * b.itemsize - 1, out=flat)
            flat &= b - 1
            part = np.add(flat, part, out=flat)
        np.floor_divide(part, b, out=flat)

    out = np.empty(a.shape, b.dtype)
    compiled = b.itemsize >= 4 and worth_compiling(a.size)
    write_runs(out, b.dtype, write)
    return out


def _divide_unbounded(a: NDArray[Any], b: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """No dtype holds both sides, so use Python's integers."""
    toward_zero = np.frompyfunc(lambda x, y: x // y if (x < 0) == (y < 0) else -(-x // y), 2, 1)
    exact = np.asarray(toward_zero(a, b), object)
    for extreme in (exact.min(initial=0), exact.max(initial=0)):
        if not np.iinfo(dtype).min <= extreme <= np.iinfo(dtype).max:
            raise _overflow(extreme, dtype)
    return exact.astype(dtype)


def _overflow(quotient: int, dtype: np.dtype[Any]) -> QuotientOverflowError:
    return QuotientOverflowError(
        f"Cannot divide: the quotient {quotient} does not fit {dtype}. Convert with astype first."
    )


def _divide_vectors(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any], lowest: int) -> bool:
    with np.errstate(over="ignore"):
        np.floor_divide(a - np.fmod(a, b), b, out=out)
    return bool(((a == lowest) & (b == -1)).any())


@kernel
def _divide_as_floats(a: NDArray[Any], b: float, out: NDArray[Any]) -> bool:
    """Tell whether that was exact: below 2**53, rounding carries no quotient to a whole number."""
    exact = True
    for i in range(a.size):
        exact &= abs(float(a[i])) < 2.0**53
        out[i] = np.float64(a[i]) / b
    return exact


@kernel
def _divide_loop(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any], lowest: int) -> bool:
    overflow = False
    if a.itemsize <= 4:
        # Rounding in float64 cannot carry a quotient of such integers across a whole number.
        for i in range(a.size):
            out[i] = np.float64(a[i]) / np.float64(b[i])
    else:
        for i in range(a.size):
            floor = a[i] // b[i]
            out[i] = floor
            if floor < 0 and floor * b[i] != a[i]:
                out[i] = floor + 1
    for i in range(a.size):
        overflow |= (a[i] == lowest) & (b[i] == -1)
    return overflow


def matmul(a: Any, b: Any) -> Any:
    """Give `np.matmul(a, b)`, to the bit, wrapping on overflow as it does."""
    if not _are_integer_arrays(a, b) or min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2]:
        return np.matmul(a, b)
    if b.ndim == 2 < a.ndim:
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return matmul(rows, b).reshape(*a.shape[:-1], b.shape[-1])
    (m, k), n = a.shape[-2:], b.shape[-1]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    work = math.prod(batch) * m * k * n // _PRODUCTS_PER_ELEMENT
    if n < 16 or m * k * n < 2**16 or not worth_compiling(work):
        return np.matmul(a, b)
    dtype = np.result_type(a, b)
    a, b = (np.broadcast_to(np.require(x, dtype, ["C", "A"]), batch + x.shape[-2:]) for x in (a, b))
    out = np.zeros((*batch, m, n), dtype)
    step = max(16, _PRODUCTS_PER_TASK // (k * n))

    def multiply(part: tuple[Any, ...]) -> None:
        _matmul_loop(a[part], b[part[:-1]], out[part])

    parts = ((*at, slice(i, i + step)) for at in np.ndindex(batch) for i in range(0, m, step))
    list(imap(multiply, parts))
    return out


def dot(a: Any, b: Any) -> Any:
    """Give `np.dot(a, b)`."""
    return matmul(a, b) if _are_integer_arrays(a, b) and a.ndim >= b.ndim == 2 else np.dot(a, b)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """Give `np.tensordot(a, b, axes)`."""
    if not _are_integer_arrays(a, b):
        return np.tensordot(a, b, axes)
    left, right = paired_axes(a.ndim, b.ndim, axes)
    inner = [a.shape[axis] for axis in left]
    if inner != [b.shape[axis] for axis in right]:
        return np.tensordot(a, b, axes)  # for its error
    a = np.moveaxis(a, left, range(-len(left), 0))
    b = np.moveaxis(b, right, range(len(right)))
    rows, columns, k = a.shape[: a.ndim - len(left)], b.shape[len(right) :], math.prod(inner)
    product = matmul(a.reshape(math.prod(rows), k), b.reshape(k, math.prod(columns)))
    return product.reshape(rows + columns)


def _are_integer_arrays(a: object, b: object) -> bool:
    if type(a) is np.ndarray and type(b) is np.ndarray:
        return np.result_type(a, b).kind in "iu"
    return False


@kernel
def _matmul_loop(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any]) -> None:
    # Eight rows of b stay in the cache while every row of out takes its share of them.
    whole = len(b) - len(b) % 8
    for p in range(0, whole, 8):
        for i in range(len(a)):
            a0, a1, a2, a3 = a[i, p], a[i, p + 1], a[i, p + 2], a[i, p + 3]
            a4, a5, a6, a7 = a[i, p + 4], a[i, p + 5], a[i, p + 6], a[i, p + 7]
            rows = b[p : p + 8]
            for j in range(b.shape[1]):
                first = a0 * rows[0, j] + a1 * rows[1, j] + a2 * rows[2, j] + a3 * rows[3, j]
                second = a4 * rows[4, j] + a5 * rows[5, j] + a6 * rows[6, j] + a7 * rows[7, j]
                out[i, j] += first + second
    for p in range(whole, len(b)):
        for i in range(len(a)):
            a0 = a[i, p]
            for j in range(b.shape[1]):
                out[i, j] += a0 * b[p, j]
