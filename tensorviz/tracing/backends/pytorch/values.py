"""A PyTorch tensor at one step. It borrows the tensor's storage until that is about to change."""

import ctypes
import math
from collections.abc import Iterable
from operator import mul
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tensorviz.core.sources import adapt
from tensorviz.core.stats.checks import peak
from tensorviz.tracing.backends.pytorch.compat import unobserved
from tensorviz.tracing.model import Storage, Value

__all__ = ["Key", "TorchValue", "key_of", "scan_together"]

# Where a tensor lies in its storage, and how it reads it: offset, shape, strides (in elements),
# dtype, and the conjugate and negative bits.
Key = tuple[int, tuple[int, ...], tuple[int, ...], Any, bool, bool]

_ANY_BYTES = ctypes.c_char * 2**60
_SCANNED_BY_TORCH = 2**14  # elements: below this, NumPy's calls cost less
_LIGHTEST_VIEW = 2**9  # bytes: a view keeps its whole storage alive, so it must be evicted too


class _DTypes(dict[Any, Any]):
    def __missing__(self, dtype: Any) -> np.dtype[Any] | None:
        name = str(dtype).removeprefix("torch.")
        if name.startswith(("bfloat", "float8")):
            import ml_dtypes  # noqa: F401 (it teaches NumPy these names, and is slow to import)
        self[dtype] = np.dtype(name) if name in np.sctypeDict and name != "complex32" else None
        return self.get(dtype)


_DTYPES = _DTypes()
_STRIDED, _WHOLE = torch.strided, Storage.WHOLE


def key_of(tensor: Any) -> Key | None:
    """Give a key for a tensor's place in its storage, or None if NumPy could not view it."""
    dtype = tensor.dtype
    if (
        tensor.layout is not _STRIDED
        or tensor.is_nested
        or tensor.is_meta
        or _DTYPES[dtype] is None
    ):
        return None
    offset, shape = tensor.storage_offset(), tuple(tensor.shape)
    return offset, shape, tensor.stride(), dtype, tensor.is_conj(), tensor.is_neg()


class TorchValue(Value):
    """Its `data` is the user's storage, or else a copy: an ndarray, or a tensor on the device.

    Nothing is scanned until someone asks for the peak, so that recording never waits for a device.
    """

    data: Any
    known_peak: float | None = None
    depth = 0  # how many views lie between it and the op that wrote its memory
    derived = False  # it only views or gathers other values, and nothing has computed with it
    gradient = 0  # the backward pass in which it is a gradient
    source: "TorchValue | None" = None  # what it views: one scan may serve both
    viewed: "TorchValue | None" = None  # the value that is charged for the storage

    def __init__(self, key: Key, storage: Any, unscanned: list["TorchValue"] | None = None) -> None:
        """Off the CPU, `unscanned` holds the values that are to be scanned along with this one."""
        self.key, self.unscanned, self.storage = key, unscanned, _WHOLE
        self.shape = key[1]
        self.dtype = _DTYPES[key[3]]
        self.data = storage
        self.nbytes = math.prod(key[1]) * self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple([stride * self.dtype.itemsize for stride in self.key[2]])

    @property
    def offset(self) -> int:  # type: ignore[override]
        return self.key[0] * self.dtype.itemsize

    @property
    def span(self) -> tuple[int, int]:
        """The bytes of the storage from its first element to the end of its last."""
        first, size = self.key[0], self.dtype.itemsize
        reach = sum(map(mul, self.shape, self.key[2])) - sum(self.key[2]) + 1 if self.nbytes else 0
        return first * size, (first + reach) * size

    @property
    def borrows(self) -> bool:
        return type(self.data) is torch.UntypedStorage

    @property
    def weight(self) -> int:
        if self.data is None:
            return super().weight
        if self.borrows and self.depth:
            if self.viewed is not None and self.viewed.data is self.data:
                return _LIGHTEST_VIEW
            return max(min(self.nbytes, int(self.data.nbytes())), _LIGHTEST_VIEW)
        return int(self.nbytes)

    def view_of(self, source: "TorchValue | None") -> None:
        """Note that it only views other values: this one, if that is known."""
        self.derived, self.depth = True, 1
        if source is not None:
            self.source, self.viewed, self.depth = source, source.viewed or source, source.depth + 1

    def discard(self) -> None:
        self.source = None
        super().discard()

    def fills(self, storage: Any) -> bool:
        """Tell whether its elements are all that the storage holds."""
        # Only a broadcast has overlapping elements, so otherwise equal sizes are enough.
        size = storage.nbytes()
        return bool(self.nbytes == size and (0 not in self.key[2] or self.span == (0, size)))

    def overlaps(self, other: "TorchValue") -> bool:
        """Tell whether two values of one storage may have elements in common."""
        (start, stop), (other_start, other_stop) = self.span, other.span
        return start < other_stop and other_start < stop

    def secure(self) -> None:
        """Copy the numbers out of the user's storage."""
        if not self.borrows:
            return
        if not self.intact():
            self.discard()
        elif self.unscanned is not None:
            with unobserved():
                self.data = self._tensor().clone()
        elif 0 in self.key[2]:  # Copy each element of a broadcast only once.
            once = tuple([slice(None if stride else 1) for stride in self.key[2]])
            self.data = np.broadcast_to(self._read()[once].copy(), self.shape)
        else:
            self.data = self._read().copy("K")

    def _read(self) -> NDArray[Any]:
        if type(self.data) is np.ndarray:
            return self.data.view()
        if not self.intact():
            raise self._not_kept()
        if self.unscanned is not None:
            with unobserved():
                return np.asarray(adapt(self._tensor()).read())
        if not self.nbytes:
            return np.zeros(self.shape, self.dtype)
        # `Tensor.numpy()` would forbid resizing the user's storage for good.
        memory: Any = _ANY_BYTES.from_address(self.data.data_ptr())
        memory.owner = self.data
        array: NDArray[Any] = np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)
        array = np.asarray(array.conj()) if self.key[4] else array
        return np.asarray(-array) if self.key[5] else array

    def _measure(self) -> float:
        source, self.source = self.source, None
        same = source and source.key[3] is self.key[3] and source.nbytes == self.nbytes
        if source and same and not source.lazy and source.span == self.span == (0, self.nbytes):
            return source.peak
        if not self.nbytes or not self.intact():
            return 0.0
        if self.unscanned is not None:
            waiting, self.unscanned[:] = [self, *self.unscanned], []
            scan_together(waiting)
        elif self.borrows and self.size > _SCANNED_BY_TORCH and self.dtype.kind != "b":
            scan_together([self])
        return peak(self._read()) if self.known_peak is None else self.known_peak

    def intact(self) -> bool:
        """Tell whether the storage can be read. FSDP frees it, and a read would then crash."""
        if not self.borrows or not self.nbytes:
            return True
        try:
            return bool(self.data.data_ptr() and self.span[1] <= self.data.nbytes())
        except RuntimeError:  # PyTorch's stand-in for a gradient of zeros has no memory at all.
            return False

    def _tensor(self) -> Any:
        if not self.borrows:
            return self.data
        offset, shape, strides, dtype, conjugate, negative = self.key
        tensor = torch.empty(0, dtype=dtype, device=self.data.device)
        tensor.set_(self.data, offset, shape, strides)
        tensor = torch.conj_physical(tensor) if conjugate else tensor
        return -tensor if negative else tensor


def scan_together(values: Iterable[TorchValue]) -> None:
    """Find peaks on the tensors' own devices, and wait for each device once."""
    groups: dict[Any, dict[TorchValue, Any]] = {}
    with unobserved():
        for value in values:
            held = value.whole and type(value.data) is not np.ndarray
            if held and value.known_peak is None and value.nbytes and value.intact():
                ends = _extremes(value._tensor())
                groups.setdefault((ends.device, ends.dtype), {})[value] = ends
        for group in groups.values():
            pairs = torch.stack(list(group.values())).tolist()
            for value, (low, high) in zip(group, pairs, strict=True):
                value.known_peak = float(max(abs(low), abs(high)))


def _extremes(tensor: Any) -> Any:
    """Give the least and the greatest element, which are both NaN if any is."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    elif tensor.dtype not in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        tensor = tensor.float()
    # In the order of memory, or `aminmax` would copy.
    order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride(axis))
    return torch.stack(torch.aminmax(tensor.permute(order)))
