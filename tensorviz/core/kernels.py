"""Every compiled loop of the scans. Each takes contiguous 1-D arrays of native numbers.

Floats are classified on an integer view of their bits. Each loop works through short runs with
counters as narrow as the elements, and casts after every integer operation, because numba would
otherwise widen to 64 bits and LLVM would vectorise badly.
"""

from typing import Any

import numpy as np

from tensorviz.core.compiling import kernel, prefetch, summing_kernel

__all__ = [
    "checksum",
    "compare_floats",
    "find_bits",
    "largest_bits",
    "look_up",
    "scan_floats",
    "scan_integers",
    "sum_middle",
]

_RUN = 512
_CACHE_LINE = 64
_WORST = np.int64(2**63 - 1)


@summing_kernel
def scan_floats(values: Any, bits: Any, infinity: Any, scale: float, extremes: Any) -> Any:
    """Count, bound and sum in one pass. Sums are of `(value - pivot) * scale`.

    The pivot is the first finite value. It stands in for every non-finite one, which therefore
    moves neither the sums nor the extremes, whose bits go to the unsigned array `extremes`.
    """
    Int, Unsigned = bits.dtype.type, extremes.dtype.type
    magnitude = Int(np.iinfo(bits.dtype).max)
    minus_infinity = Int(infinity | ~magnitude)
    first = 0
    while first < bits.size - 1 and bits[first] & magnitude >= infinity:
        first += 1
    pivot, pivot_bits = values[first], bits[first]
    shift = np.float64(pivot) * scale
    # As signed integers the most positive float is the largest; as unsigned, the most negative.
    low = high = pivot_bits
    top = Unsigned(pivot_bits)
    nonfinite = posinf = neginf = zeros = 0
    total = squares = 0.0
    for start in range(0, bits.size, _RUN):
        run, run_values = bits[start : start + _RUN], values[start : start + _RUN]
        for byte in range(0, _RUN * bits.itemsize, _CACHE_LINE):
            prefetch(np.intp(run.ctypes.data) + _RUN * bits.itemsize + byte)
        run_low, run_high, run_top, run_zeros = low, high, top, Int(0)
        for i in range(run.size):
            run_low, run_high = min(run_low, run[i]), max(run_high, run[i])
            run_top = max(run_top, Unsigned(run[i]))
            run_zeros = Int(run_zeros + (Int(run[i] & magnitude) == 0))
        zeros += run_zeros
        run_total = run_squares = 0.0
        if run_high < infinity and run_top < Unsigned(minus_infinity):
            low, high, top = run_low, run_high, run_top
            if run_zeros == run.size:
                run_total, run_squares = -shift * run.size, shift * shift * run.size
            else:
                for i in range(run.size):
                    offset = np.float64(run_values[i]) * scale - shift
                    run_total += offset
                    run_squares += offset * offset
        else:
            finite = above = below = Int(0)
            for i in range(run.size):
                usable = Int(run[i] & magnitude) < infinity
                kept = run[i] if usable else pivot_bits
                low, high, top = min(low, kept), max(high, kept), max(top, Unsigned(kept))
                finite = Int(finite + usable)
                above = Int(above + (run[i] == infinity))
                below = Int(below + (run[i] == minus_infinity))
            for i in range(run.size):
                value = run_values[i]
                offset = np.float64(value if abs(value) < np.inf else pivot) * scale - shift
                run_total += offset
                run_squares += offset * offset
            nonfinite, posinf, neginf = (
                nonfinite + run.size - finite,
                posinf + above,
                neginf + below,
            )
        total += run_total
        squares += run_squares
    extremes[0] = top if low < 0 else Unsigned(low)
    extremes[1] = Unsigned(low if high < 0 else high)
    return nonfinite - posinf - neginf, posinf, neginf, zeros, pivot, total, squares


@summing_kernel
def scan_integers(values: Any, subtract_first: bool) -> Any:
    """Count zeros, bound and sum in one pass. Sums are of `value - values[0]`.

    Subtracting before converting keeps large integers apart, but is slower and can wrap.
    """
    low = high = pivot = values[0]
    zeros = 0
    total = squares = 0.0
    length = 4 * _RUN // values.itemsize
    for start in range(0, values.size, length):
        run = values[start : start + length]
        for byte in range(0, 4 * _RUN, _CACHE_LINE):
            prefetch(np.intp(run.ctypes.data) + 4 * _RUN + byte)
        run_zeros = np.int16(0)
        for i in range(run.size):
            run_zeros = np.int16(run_zeros + (run[i] == 0))
            low, high = min(low, run[i]), max(high, run[i])
        run_total = run_squares = 0.0
        if values.itemsize == 1:
            small_total = small_squares = np.int32(0)
            for i in range(run.size):
                step = np.int32(np.int32(run[i]) - np.int32(pivot))
                small_total = np.int32(small_total + step)
                small_squares = np.int32(small_squares + np.int32(step * step))
            run_total, run_squares = float(small_total), float(small_squares)
        elif subtract_first:
            for i in range(run.size):
                offset = np.float64(np.int64(run[i]) - np.int64(pivot))
                run_total += offset
                run_squares += offset * offset
        else:
            for i in range(run.size):
                offset = np.float64(run[i]) - np.float64(pivot)
                run_total += offset
                run_squares += offset * offset
        zeros += int(run_zeros)
        total += run_total
        squares += run_squares
    return zeros, low, high, total, squares


@kernel
def find_bits(bits: Any, keep: Any, least: Any, span: Any, out: Any) -> int:
    """Write where `0 <= (bits & keep) - least <= span` to `out` until it is full, and count."""
    Unsigned = bits.dtype.type
    found = 0
    for start in range(0, bits.size, _RUN):
        run = bits[start : start + _RUN]
        for byte in range(0, _RUN * bits.itemsize, _CACHE_LINE):
            prefetch(np.intp(run.ctypes.data) + _RUN * bits.itemsize + byte)
        nearest = Unsigned(span + Unsigned(1))
        for i in range(run.size):
            nearest = min(nearest, Unsigned(Unsigned(run[i] & keep) - least))
        if nearest <= span:
            for i in range(run.size):
                if Unsigned(Unsigned(run[i] & keep) - least) <= span:
                    out[found] = start + i
                    found += 1
                    if found == out.size:
                        return found
    return found


@kernel
def largest_bits(bits: Any, magnitude: Any) -> Any:
    """Give the bits of the largest magnitude. Those of NaN are larger than those of Inf."""
    Unsigned = bits.dtype.type
    largest = Unsigned(0)
    for i in range(bits.size):
        largest = max(largest, Unsigned(bits[i] & magnitude))
    return largest


@kernel
def sum_middle(counts: Any, out: Any) -> None:
    """Add the sums over the middle axis of a contiguous 3-D array to a 2-D one."""
    for outer in range(counts.shape[0]):
        sums = out[outer]
        if sums.size == 1:
            line, total = counts[outer].ravel(), np.uint32(0)
            for i in range(line.size):
                total = np.uint32(total + line[i])
            sums[0] += total
        else:
            for row in counts[outer]:
                for i in range(sums.size):
                    sums[i] += row[i]


@kernel
def look_up(codes: Any, table: Any, out: Any) -> None:
    """Decode narrow floats, which numba cannot read."""
    for i in range(codes.size):
        out[i] = table[codes[i]]


@kernel
def compare_floats(a: Any, b: Any, rtol: float, atol: float, differs: Any) -> Any:
    """Mark mismatches. Give the largest finite errors, the worst mismatch and the run it is in.

    Errors are never negative, so their bits order as they do, and integer maxima vectorise.
    """
    most_absolute = most_relative = worst = zero = np.int64(0)
    worst_start = 0
    absolute = relative = 0.0
    quiet = True
    for start in range(0, a.size, _RUN):
        run_a, run_b = a[start : start + _RUN], b[start : start + _RUN]
        marks = differs[start : start + _RUN]
        for byte in range(0, _RUN * a.itemsize, _CACHE_LINE):
            prefetch(np.intp(run_a.ctypes.data) + _RUN * a.itemsize + byte)
            prefetch(np.intp(run_b.ctypes.data) + _RUN * b.itemsize + byte)
        if quiet:
            # Most runs hold no mismatch and set no record, which is far quicker to rule out.
            ceiling, slope, calm = min(absolute, 1e308), min(relative, 1e308), zero
            for i in range(run_a.size):
                size = abs(np.float64(run_b[i]))
                error = abs(np.float64(run_a[i]) - np.float64(run_b[i]))
                calm += (error <= ceiling) & (error <= slope * size) & (error <= atol + rtol * size)
            if calm == run_a.size:
                marks[:] = False
                continue
        run_worst = zero
        for i in range(run_a.size):
            x, y = np.float64(run_a[i]), np.float64(run_b[i])
            error = abs(x - y)
            finite = (abs(x) < np.inf) & (abs(y) < np.inf)
            same = (x == y) | ((x != x) & (y != y))
            bad = not (same | (finite & (error <= atol + rtol * abs(y))))
            marks[i] = bad
            error_bits = np.float64(error).view(np.int64)
            ratio_bits = np.float64(error / abs(y)).view(np.int64)
            measured = finite & (x != y)
            most_absolute = max(most_absolute, error_bits if measured else zero)
            most_relative = max(most_relative, ratio_bits if measured else zero)
            run_worst = max(run_worst, (error_bits if finite else _WORST) if bad else zero)
        if run_worst > worst:
            worst, worst_start = run_worst, start
        absolute = np.int64(most_absolute).view(np.float64)
        relative = np.int64(most_relative).view(np.float64)
        quiet = run_worst == 0
    return absolute, relative, worst_start, min(worst_start + _RUN, a.size)


@kernel
def checksum(words: Any, weights: Any) -> Any:
    """Sum 32-bit words times random weights, so that a moved value counts as a change."""
    digest = np.uint64(0)
    for start in range(0, words.size, weights.size):
        run = words[start : start + weights.size]
        total = np.uint64(0)
        for i in range(run.size):
            total += np.uint64(run[i]) * np.uint64(weights[i])
        digest = (digest ^ (digest >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15) + total
    return digest
