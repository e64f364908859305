"""Quick questions about a tensor that need less than a whole summary."""

import functools
import math
import zlib
from typing import Any

import numpy as np

from tensorviz.core import kernels
from tensorviz.core.blocks import PIECE, Shape, flatten, in_memory_order, pieces, runs
from tensorviz.core.dtypes import Array, has_ieee_bits, plain_dtype, real
from tensorviz.core.jit import worth_calling, worth_compiling
from tensorviz.core.kinds import Kind, bit_test, check_kind, mask_of, unmask
from tensorviz.core.sources import DeviceBlock, Source, SparseSource, adapt

__all__ = ["any_in_block", "any_of", "fingerprint", "peak"]

_TINY = 2**12
_WEIGHTS = 2048
_CRC_UP_TO = 2**17
_QUICK = frozenset("efd?" + np.typecodes["AllInteger"])


def peak(array: Array) -> float:
    """Give NaN if any element is NaN, else the largest magnitude. Masked elements do not count."""
    size = array.size
    if 0 < size <= _TINY and type(array) is np.ndarray and (code := array.dtype.char) in _QUICK:
        sizes = np.abs(array if code in "efd" else array.astype(np.float64))
        largest: float = sizes.item(sizes.argmax())  # argmax stops at the first NaN.
        return largest
    # NumPy is nearly as quick here, so a trace is never held up to start numba.
    visit = functools.partial(_peak_of_block, compiled=worth_calling(size))
    if size <= 4 * PIECE:
        return visit((), np.asanyarray(array))
    return _largest(list(adapt(array).map(visit)))


def _peak_of_block(origin: Shape, block: Array, compiled: bool) -> float:
    data, missing = unmask(in_memory_order(block))
    if missing is not None:
        data = data[~missing]
    if has_ieee_bits(data.dtype) and (compiled or data.itemsize == 2):
        bits = data.view(f"u{data.itemsize}")
        magnitude = bits.dtype.type(256**data.itemsize // 2 - 1)
        found = [
            kernels.largest_bits(run, magnitude) if compiled else (run & magnitude).max()
            for run in runs(bits, whole=compiled)
        ]
        return float(bits.dtype.type(max(found, default=0)).view(data.dtype))
    peaks = []
    for piece in map(real, pieces(data)):
        largest = max(piece.max().item(), -piece.min().item())
        # A long double can be finite and yet too large for a float.
        peaks.append(min(largest, np.finfo(float).max.item()) if largest < math.inf else largest)
    return _largest(peaks)


def _largest(peaks: list[Any]) -> float:
    return math.nan if any(map(math.isnan, peaks)) else float(max(peaks, default=0)) + 0.0


def any_of(x: Any, kind: Kind) -> bool:
    """Tell whether any element is of a kind, stopping early and allocating no large mask."""
    source, kind = adapt(x), check_kind(kind)
    if isinstance(source, SparseSource):
        if source.implied(kind):
            return True
        source = adapt(source.values)
    if plain_dtype(source.dtype).kind in "iu" and kind not in {"zero", "masked"}:
        return False
    visit = functools.partial(any_in_block, kind=kind, compiled=worth_compiling(source.size))
    return any(found for *_, found in source.visit(visit))


def any_in_block(origin: Shape, block: Array | DeviceBlock, kind: Kind, compiled: bool) -> bool:
    """Give one block's part of `any_of`."""
    if isinstance(block, DeviceBlock):
        return block.count(kind) > 0
    block = in_memory_order(block)
    if compiled and type(block) is np.ndarray and (test := bit_test(block.dtype, kind)):
        first = np.empty(1, np.int64)
        bits = block.view(test[0].dtype)
        return any(kernels.find_bits(run, *test, first) for run in runs(bits))
    return any(mask_of(piece, kind).any() for piece in pieces(block))


def fingerprint(source: Source) -> int:
    """Give a checksum that differs once a tensor in writable memory has changed.

    Version counters miss writes through views and other libraries, so every byte is read.
    """
    if not source.volatile:
        return 0
    visit = functools.partial(_checksums, compiled=worth_calling(source.size))
    return hash(tuple(source.map(visit)))


def _checksums(origin: Shape, block: Array | DeviceBlock, compiled: bool) -> tuple[int, ...]:
    if isinstance(block, DeviceBlock):
        return (block.checksum(),)
    sums = []
    for part in unmask(block):
        for run in () if part is None else runs(in_memory_order(part)):
            data = run.view(np.uint8)
            rows = data.size // (4 * _WEIGHTS) if data.size > _CRC_UP_TO else 0
            whole = rows * 4 * _WEIGHTS
            if rows:
                sums.append(zlib.crc32(_weighed(flatten(data[:whole].view("u4")), compiled).data))
            sums.append(zlib.crc32(data[whole:].data))
    return tuple(sums)


def _weighed(words: Array, compiled: bool) -> Array:
    """Sum each row of words times random weights, so that a moved value counts as a change."""
    sums = np.empty(words.size // _WEIGHTS, np.uint64)
    if compiled:
        kernels.weigh(words, _weights(), sums)
    else:
        np.einsum("ij,j", words.reshape(-1, _WEIGHTS), _weights(), out=sums, dtype=np.uint64)
    return sums


@functools.cache
def _weights() -> Array:
    return np.random.default_rng(0).integers(2**32, size=_WEIGHTS, dtype=np.uint32) | np.uint32(1)
