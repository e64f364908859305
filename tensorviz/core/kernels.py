"""Every compiled loop of the scans. Each takes contiguous 1-D arrays of native numbers.

Floats are classified on an integer view of their bits. Each loop works through short runs with
counters as narrow as the elements, and casts after every integer operation, because numba would
otherwise widen to 64 bits and LLVM would vectorise badly. A run is a range of unsigned
indices: a slice would count references, and a signed index would be checked for wrapping round.
"""

from typing import Any

import numpy as np

from tensorviz.core.jit import kernel, prefetch, summing_kernel

__all__ = [
    "compare_floats",
    "count_bits",
    "find_bits",
    "largest_bits",
    "look_up",
    "scan_floats",
    "scan_integers",
    "sum_diagonals",
    "sum_middle",
    "weigh",
]

_RUN = 512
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
    after_zeros = False
    address, half = np.intp(bits.ctypes.data), _RUN * bits.itemsize // 2
    for start in range(0, bits.size, _RUN):
        run = range(np.uintp(start), np.uintp(min(start + _RUN, bits.size)))
        length = min(_RUN, bits.size - start)
        if after_zeros:
            # Zeros come in long runs, which change only the counts.
            seen = Int(0)
            for i in run:
                seen = Int(seen | bits[i])
            if seen & magnitude == 0:
                zeros += length
                total -= shift * length
                squares += shift * shift * length
                continue
        ahead = address + (start + _RUN) * bits.itemsize
        prefetch(ahead, half)
        run_low, run_high, run_top, run_zeros = low, high, top, Int(0)
        for i in run:
            run_low, run_high = min(run_low, bits[i]), max(run_high, bits[i])
            run_top = max(run_top, Unsigned(bits[i]))
            run_zeros = Int(run_zeros + (Int(bits[i] & magnitude) == 0))
        zeros += run_zeros
        after_zeros = run_zeros == length
        prefetch(ahead + half, half)
        run_total = run_squares = 0.0
        if run_high < infinity and run_top < Unsigned(minus_infinity):
            low, high, top = run_low, run_high, run_top
            for i in run:
                offset = np.float64(values[i]) * scale - shift
                run_total += offset
                run_squares += offset * offset
        else:
            finite = above = below = Int(0)
            for i in run:
                usable = Int(bits[i] & magnitude) < infinity
                kept = bits[i] if usable else pivot_bits
                low, high, top = min(low, kept), max(high, kept), max(top, Unsigned(kept))
                finite = Int(finite + usable)
                above = Int(above + (bits[i] == infinity))
                below = Int(below + (bits[i] == minus_infinity))
            for i in run:
                value = values[i]
                offset = np.float64(value if abs(value) < np.inf else pivot) * scale - shift
                run_total += offset
                run_squares += offset * offset
            nonfinite, posinf, neginf = (
                nonfinite + length - finite,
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
    address, length = np.intp(values.ctypes.data), 4 * _RUN // values.itemsize
    for start in range(0, values.size, length):
        run = range(np.uintp(start), np.uintp(min(start + length, values.size)))
        prefetch(address + (start + length) * values.itemsize, 4 * _RUN)
        run_zeros = np.int16(0)
        for i in run:
            run_zeros = np.int16(run_zeros + (values[i] == 0))
            low, high = min(low, values[i]), max(high, values[i])
        run_total = run_squares = 0.0
        if values.itemsize == 1:
            small_total = small_squares = np.int32(0)
            for i in run:
                step = np.int32(np.int32(values[i]) - np.int32(pivot))
                small_total = np.int32(small_total + step)
                small_squares = np.int32(small_squares + np.int32(step * step))
            run_total, run_squares = float(small_total), float(small_squares)
        elif subtract_first:
            for i in run:
                offset = np.float64(np.int64(values[i]) - np.int64(pivot))
                run_total += offset
                run_squares += offset * offset
        else:
            for i in run:
                offset = np.float64(values[i]) - np.float64(pivot)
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
    words = np.empty(_RUN // 8, np.uint64)
    marks = words.view(np.uint8)
    found = 0
    for start in range(0, bits.size, _RUN):
        run = range(np.uintp(start), np.uintp(min(start + _RUN, bits.size)))
        nearest = Unsigned(span + Unsigned(1))
        for i in run:
            nearest = min(nearest, Unsigned(Unsigned(bits[i] & keep) - least))
        if nearest <= span:
            # Marking vectorises, and the marks can then be skipped eight at a time.
            prefetch(np.intp(bits.ctypes.data) + (start + _RUN) * bits.itemsize, 4 * _RUN)
            for word in range(words.size):  # A slice would take longer to compile.
                words[word] = 0
            for i in run:
                marks[i - np.uintp(start)] = Unsigned(Unsigned(bits[i] & keep) - least) <= span
            for word in range(words.size):
                if words[word]:
                    for i in range(8 * word, 8 * word + 8):
                        out[found] = start + i
                        found += int(marks[i])
                        if found == out.size:
                            return found
    return found


@kernel
def count_bits(bits: Any, keep: Any, least: Any, span: Any, edges: Any, out: Any) -> None:
    """Add to `out` how many elements between each two edges pass the test of `find_bits`."""
    Unsigned = bits.dtype.type
    length = 128 if bits.itemsize == 1 else 8 * _RUN  # The count must fit an element.
    for place in range(out.size):
        for start in range(edges[place], edges[place + 1], length):
            found = Unsigned(0)
            for i in range(np.uintp(start), np.uintp(min(start + length, edges[place + 1]))):
                is_hit = Unsigned(Unsigned(bits[i] & keep) - least) <= span
                found = Unsigned(found + Unsigned(is_hit))
            out[place] += np.int64(found)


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
def sum_diagonals(plane: Any, out: Any) -> None:
    """Add the sums of a contiguous matrix's diagonals, from the bottom left to the top right."""
    rows, columns = plane.shape
    for row in range(rows):
        sums, line = out[rows - 1 - row :], plane[row]
        for i in range(columns):
            sums[i] += line[i]


@kernel
def look_up(codes: Any, table: Any, out: Any) -> None:
    """Decode narrow floats, which numba cannot read."""
    for i in range(codes.size):
        out[i] = table[codes[i]]


@kernel
def compare_floats(a: Any, b: Any, rtol: float, atol: float, differs: Any) -> Any:
    """Mark mismatches. Give the largest finite errors, and the run with the worst mismatch.

    Errors are never negative, so their bits order as they do, and integer maxima vectorise.
    """
    most_absolute = most_relative = worst = zero = np.int64(0)
    worst_start = worst_stop = 0
    absolute = relative = 0.0
    quiet = True
    for start in range(0, a.size, _RUN):
        run = range(np.uintp(start), np.uintp(min(start + _RUN, a.size)))
        ceiling = min(absolute, 1e308)
        if quiet or start % (8 * _RUN) == 0:
            # Most runs have no mismatch and no new maximum, which is far quicker to rule out.
            slope, calm = min(relative, 1e308), zero
            for i in run:
                size = abs(np.float64(b[i]))
                error = abs(np.float64(a[i]) - np.float64(b[i]))
                calm += (error <= ceiling) & (error <= slope * size) & (error <= atol + rtol * size)
            quiet = calm == min(_RUN, a.size - start)
            if quiet:
                for i in run:
                    differs[i] = False
                continue
        # Most of the others have no new maximum either, which can be checked without dividing.
        is_record = has_lone_nan = False
        worst_error = np.inf if worst == _WORST else np.int64(worst).view(np.float64)
        for i in run:
            x, y = np.float64(a[i]), np.float64(b[i])
            error, allowed, steep = abs(x - y), atol + rtol * abs(y), relative * abs(y)
            differs[i] = error > allowed
            record = allowed if allowed > worst_error else worst_error
            record = record if record < ceiling else ceiling
            record = steep if steep < record else record
            is_record |= bool(error > record)
            has_lone_nan |= (a[i] != a[i]) != (b[i] != b[i])
        if not (is_record or (has_lone_nan and worst != _WORST)):
            if has_lone_nan:
                for i in run:
                    differs[i] |= (a[i] != a[i]) != (b[i] != b[i])
            continue
        run_worst = zero
        for i in run:
            x, y = np.float64(a[i]), np.float64(b[i])
            error = abs(x - y)
            finite = (abs(x) < np.inf) & (abs(y) < np.inf)
            same = (x == y) | ((x != x) & (y != y))
            bad = not (same | (finite & (error <= atol + rtol * abs(y))))
            differs[i] = bad
            error_bits = np.float64(error).view(np.int64)
            ratio_bits = np.float64(error / abs(y)).view(np.int64)
            measured = finite & (x != y)
            most_absolute = max(most_absolute, error_bits if measured else zero)
            most_relative = max(most_relative, ratio_bits if measured else zero)
            run_worst = max(run_worst, (error_bits if finite else _WORST) if bad else zero)
        if run_worst > worst:
            worst, worst_start, worst_stop = run_worst, start, min(start + _RUN, a.size)
        absolute = np.int64(most_absolute).view(np.float64)
        relative = np.int64(most_relative).view(np.float64)
    return absolute, relative, worst_start, worst_stop


@kernel
def weigh(words: Any, weights: Any, out: Any) -> None:
    """Give `words.reshape(out.size, -1) @ weights` in 64 bits, for 32-bit words and weights."""
    for row in range(out.size):
        run = words[row * weights.size : (row + 1) * weights.size]
        total = np.uint64(0)
        for i in range(run.size):
            total += np.uint64(run[i]) * np.uint64(weights[i])
        out[row] = total
