"""Every compiled loop of the scans. Each takes contiguous 1-D arrays of native numbers.

Floats are classified on an integer view of their bits. Each loop works through short runs with
counters as narrow as the elements, and casts after every integer operation, because numba would
otherwise widen to 64 bits and LLVM would vectorise badly.
"""

from typing import Any

import numpy as np

from tensorviz.core.compiling import kernel, summing_kernel

__all__ = [
    "checksum",
    "compare_floats",
    "find_bits",
    "largest_bits",
    "look_up",
    "scan_floats",
    "scan_integers",
]

_RUN = 4096


@summing_kernel
def scan_floats(values: Any, bits: Any, infinity: Any, scale: float, extremes: Any) -> Any:
    """Count, bound and sum in one pass. Sums are of `(value - pivot) * scale`.

    The pivot is the first finite value. It stands in for every non-finite one, which therefore
    moves neither the sums nor the extremes, whose bits go to `extremes`.
    """
    Int = bits.dtype.type
    magnitude = Int(np.iinfo(bits.dtype).max)
    first = 0
    while first < bits.size - 1 and bits[first] & magnitude >= infinity:
        first += 1
    pivot, pivot_bits = values[first], bits[first]
    shift = np.float64(pivot) * scale
    # Flipping the magnitude of negative floats makes integer order the order of values.
    low = high = Int(pivot_bits ^ magnitude) if pivot_bits < 0 else pivot_bits
    nonfinite = posinf = neginf = zeros = 0
    total = squares = 0.0
    for start in range(0, bits.size, _RUN):
        run, run_values = bits[start : start + _RUN], values[start : start + _RUN]
        run_finite = run_zeros = Int(0)
        run_total = run_squares = 0.0
        for i in range(run.size):
            value, size = run_values[i], Int(run[i] & magnitude)
            finite = size < infinity
            run_finite = Int(run_finite + finite)
            run_zeros = Int(run_zeros + (size == 0))
            kept = run[i] if finite else pivot_bits
            key = Int(kept ^ magnitude) if kept < 0 else kept
            low, high = min(low, key), max(high, key)
            offset = np.float64(value if finite else pivot) * scale - shift
            run_total += offset
            run_squares += offset * offset
        zeros += run_zeros
        total += run_total
        squares += run_squares
        if run_finite < run.size:
            above = below = Int(0)
            for i in range(run.size):
                above = Int(above + (run[i] == infinity))
                below = Int(below + (run[i] == Int(infinity | ~magnitude)))
            nonfinite += run.size - run_finite
            posinf += above
            neginf += below
    extremes[0] = low ^ magnitude if low < 0 else low
    extremes[1] = high ^ magnitude if high < 0 else high
    return nonfinite - posinf - neginf, posinf, neginf, zeros, pivot, total, squares


@summing_kernel
def scan_integers(values: Any, subtract_first: bool) -> Any:
    """Count zeros, bound and sum in one pass. Sums are of `value - values[0]`.

    Subtracting before converting keeps large integers apart, but is slower and can wrap.
    """
    low = high = pivot = values[0]
    zeros = 0
    total = squares = 0.0
    for start in range(0, values.size, _RUN):
        run = values[start : start + _RUN]
        run_zeros = np.int32(0)
        run_total = run_squares = 0.0
        for i in range(run.size):
            run_zeros = np.int32(run_zeros + (run[i] == 0))
            low, high = min(low, run[i]), max(high, run[i])
        if subtract_first:
            for i in range(run.size):
                offset = np.float64(np.int64(run[i]) - np.int64(pivot))
                run_total += offset
                run_squares += offset * offset
        else:
            for i in range(run.size):
                offset = np.float64(run[i]) - np.float64(pivot)
                run_total += offset
                run_squares += offset * offset
        zeros += run_zeros
        total += run_total
        squares += run_squares
    return zeros, low, high, total, squares


@kernel
def find_bits(bits: Any, keep: Any, least: Any, span: Any, out: Any) -> int:
    """Write where `0 <= (bits & keep) - least <= span` to `out`, until it is full. Give how many."""
    Unsigned = bits.dtype.type
    found = 0
    for start in range(0, bits.size, 512):
        run = bits[start : start + 512]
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
def look_up(codes: Any, table: Any, out: Any) -> None:
    """Decode narrow floats, which numba cannot read."""
    for i in range(codes.size):
        out[i] = table[codes[i]]


@kernel
def compare_floats(a: Any, b: Any, rtol: float, atol: float, differs: Any) -> Any:
    """Mark mismatches. Give the largest finite errors, the worst mismatch and the run it is in.

    Errors are never negative, so their bits order as they do, and integer maxima vectorise.
    """
    most_absolute = most_relative = worst = 0
    worst_start = 0
    for start in range(0, a.size, _RUN):
        run_a, run_b = a[start : start + _RUN], b[start : start + _RUN]
        marks = differs[start : start + _RUN]
        run_worst = 0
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
            most_absolute = max(most_absolute, error_bits if measured else 0)
            most_relative = max(most_relative, ratio_bits if measured else 0)
            run_worst = max(run_worst, error_bits if bad else 0)
        if run_worst > worst:
            worst, worst_start = run_worst, start
    absolute = np.int64(most_absolute).view(np.float64)
    relative = np.int64(most_relative).view(np.float64)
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
