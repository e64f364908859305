"""A tensor as it was at one step, and what is left of it once its numbers are evicted."""

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.errors import NotKeptError
from tensorviz.core.kinds import mask_of
from tensorviz.core.stats.checks import peak
from tensorviz.ops.arguments import loaded
from tensorviz.ops.call import Index, Indices, Mask
from tensorviz.tracing.model.aliasing import Alias, Layout

__all__ = [
    "KINDS",
    "Bits",
    "Storage",
    "Value",
    "ViewRecipe",
    "WriteRecipe",
    "first_marked",
    "kind_of",
    "measure",
    "worst",
]

KINDS = ("nan", "inf")
_NUMBERS = (float, np.float32, np.integer, np.bool_)
_WORTH_COMPRESSING = 2**10
_MOST_REPLAYED_ELEMENTS = 2**30
_BATCH, _LARGEST_BATCHED = 128, 2**14
_BATCHED_TYPES = (np.dtype(np.float64), np.dtype(np.float32))


class _Readable(Protocol):
    def __array__(self) -> NDArray[Any]: ...


Data = bytes | memoryview | complex | _Readable


class Storage(Enum):
    """How much of a value's numbers the trace holds."""

    WHOLE = "whole"
    MASKS = "masks"  # its peak, and the places of its NaNs and Infs
    STATISTICS = "statistics"  # its peak
    LAZY = "lazy"  # nothing: it was never read whole, though a recipe may rebuild it


# Looking up an enum's member on its class is slow, and a value is made for every op.
_WHOLE, _MASKS, _STATISTICS, _LAZY = Storage


class Bits(NamedTuple):
    """A mask, stored small."""

    shape: tuple[int, ...]
    packed: bytes

    @classmethod
    def of(cls, mask: Mask) -> "Bits":
        packed = np.packbits(mask).tobytes()
        return cls(
            mask.shape, zlib.compress(packed, 1) if mask.size > _WORTH_COMPRESSING else packed
        )

    def mask(self) -> Mask:
        size, packed = math.prod(self.shape), self.packed
        if size > _WORTH_COMPRESSING:
            packed = zlib.decompressobj().decompress(packed, size // 8 + 1)
        bits = np.unpackbits(np.frombuffer(packed, np.uint8), count=size)
        return bits.view(np.bool_).reshape(self.shape)


class ViewRecipe(NamedTuple):
    """How to rebuild a large view: read it from `inputs`, which share its memory."""

    inputs: "Sequence[Value]"
    alias: Alias

    @property
    def sources(self) -> "Sequence[Value]":
        return self.inputs

    def apply(self, *arrays: NDArray[Any]) -> NDArray[Any]:
        return self.alias.carry(arrays, arrays[0].dtype)


class WriteRecipe(NamedTuple):
    """How to rebuild a large array after a small assignment: `inputs[0][key] = patch`."""

    inputs: "Sequence[Value]"
    key: object
    patch: "Value"

    @property
    def sources(self) -> "Sequence[Value]":
        return self.inputs[:1]

    def apply(self, first: NDArray[Any]) -> NDArray[Any]:
        first[loaded(self.key, self.inputs)] = self.patch.load()
        return first


class Value:
    """A tensor as it was at one step. `np.asarray(value)` gives its numbers while they are kept."""

    maker = -1  # the serial of the step that made it
    last_use = -1  # the serial of the last step that used it
    name = ""
    names: tuple[str | None, ...] | None = None  # of its axes
    labels: tuple[Sequence[object] | None, ...] | None = None  # of the positions along each axis
    limits: tuple[float, float] | None = None  # the range of a quantised tensor
    # Where it lay in memory, in bytes. A step's values that share memory have equal `buffer`s.
    strides: tuple[int, ...] | None = None
    offset = 0
    buffer = 0

    # What `storage` says is held.
    order: Literal["C", "F"] = "C"  # of `data`, if that is raw bytes
    masks: dict[str, Bits] | None = None  # by "nan", "inf" and "-inf"
    recipe: ViewRecipe | WriteRecipe | None = None
    patch: "Value | None" = None  # the part of a lazy value that its step wrote
    bound = 0.0  # an upper bound on a lazy value's peak

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], data: Data | None = None
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.data = data
        self.storage = _LAZY if data is None else _WHOLE
        self.known_peak: float | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> Layout:
        return Layout(self.offset, self.shape, self.strides or (), self.dtype.itemsize)

    @property
    def whole(self) -> bool:
        return self.storage is _WHOLE

    @property
    def lazy(self) -> bool:
        return self.storage is _LAZY

    @property
    def copy(self) -> bytes | memoryview | None:
        """Its raw bytes, if the trace made its own copy of them."""
        return data if type(data := self.data) is bytes or type(data) is memoryview else None

    @property
    def weight(self) -> int:
        """The bytes that it costs the trace."""
        size = len(data) if type(data := self.data) is bytes or type(data) is memoryview else 0
        return size + sum(len(bits.packed) for bits in self.masks.values()) if self.masks else size

    @property
    def peak(self) -> float:
        """NaN if it has a NaN, else its largest magnitude."""
        if self.known_peak is None:
            if self.storage is _LAZY:
                return self.bound
            self.known_peak = self._measure()
        return self.known_peak

    @property
    def finite(self) -> bool:
        return math.isfinite(self.known_peak or self.peak)

    def load(self) -> NDArray[Any]:
        """Return the values, read-only, or raise `NotKeptError`."""
        array = self._read() if self.storage is _WHOLE else self._replay()
        array.flags.writeable = False
        return array

    def take(self, indices: Indices) -> NDArray[Any]:
        """Return the elements at `(k, ndim)` indices. NaNs and Infs outlive the other numbers."""
        if self.storage is not _MASKS:
            return _pick(self.load(), indices)
        elements = np.zeros(len(indices), self.dtype)
        for element, bits in (self.masks or {}).items():
            elements[_pick(bits.mask(), indices)] = float(element)
        if not elements.all():
            raise self._not_kept()
        return elements

    def at(self, index: Index) -> Any:
        """Return one element."""
        if self.storage is _WHOLE:
            return self._read()[index]
        return self.take(np.array([index], np.int64))[0]

    def where(self, kind: str) -> Mask:
        """Mark the elements that are `"nan"` or `"inf"`, which is known when `load` fails."""
        if self.storage is _LAZY or (self.storage is _WHOLE and not self.finite):
            return mask_of(self.load(), kind)
        mask = np.zeros(self.shape, np.bool_)
        for element, bits in (self.masks or {}).items():
            if (element == "nan") == (kind == "nan"):
                mask |= bits.mask()
        return mask

    def has(self, kind: str, indices: Indices) -> Mask:
        """Tell which of the elements at `(k, ndim)` indices are of a kind."""
        if self.storage is _WHOLE:
            return mask_of(self.take(indices), kind)
        return _pick(self.where(kind), indices)

    def saturated(self) -> Mask:
        """Mark the elements at a quantised tensor's limits. A limit of 0 does not count."""
        return np.isin(self.load(), [limit for limit in self.limits or () if limit])

    def fill(self, data: Data) -> None:
        """Give it numbers."""
        self.data, self.storage, self.recipe = data, _WHOLE, None

    def refill(self, other: "Value") -> None:
        """Take the numbers of a value that agrees with this one."""
        self.data, self.storage, self.order = other.data, other.storage, other.order
        self.known_peak, self.masks, self.recipe = other.known_peak, other.masks, None

    def evict(self, masks: bool = True) -> None:
        """Drop the numbers, and keep their peak. Without `masks`, nothing may ask for its NaNs."""
        if self.storage is _WHOLE and not self.finite and masks and self.masks is None:
            array = self._read()
            found = {"nan": np.isnan(array)}
            if not found["nan"].all() and (infinite := mask_of(array, "inf")).any():
                negative = infinite & (array.real < 0)
                found |= {"inf": infinite ^ negative, "-inf": negative}
            self.masks = {key: Bits.of(np.asarray(m)) for key, m in found.items() if m.any()}
        self.discard()

    def discard(self) -> None:
        """Drop the numbers without reading them."""
        self.data = self.recipe = None
        self.storage = _MASKS if self.masks else _LAZY if self.known_peak is None else _STATISTICS

    def agrees_with(self, other: "Value") -> bool:
        """Tell whether what is left of this value fits the numbers of another."""
        if self.lazy:
            return True
        if self.finite or other.finite:
            return self.peak == other.peak
        return all(np.array_equal(self.where(kind), other.where(kind)) for kind in KINDS)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.load(), dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        return self.load()[key]

    def __repr__(self) -> str:
        state = "" if self.whole or self.recipe else ", not kept"
        return f"<{self.dtype.name} {self.shape}{state}>"

    def _read(self) -> NDArray[Any]:
        if type(data := self.data) is bytes or type(data) is memoryview:
            return np.ndarray(self.shape, self.dtype, data, order=self.order)
        return np.asarray(data, self.dtype).view()

    def _measure(self) -> float:
        return abs(float(self.data)) if isinstance(self.data, _NUMBERS) else peak(self._read())

    def _replay(self) -> NDArray[Any]:
        """Apply each recipe once, oldest first. A write through a view needs its base twice."""
        uses, needed, work = Counter([self]), [self], 0
        for value in needed:
            if not value.whole and (value.recipe is None or work > _MOST_REPLAYED_ELEMENTS):
                raise self._not_kept()
            work += value.size if isinstance(value.recipe, ViewRecipe) else 0
            for source in value.recipe.sources if value.recipe else ():
                if source not in uses:
                    needed.append(source)
                uses[source] += 1
        arrays: dict[Value, NDArray[Any]] = {}

        def use(value: Value) -> NDArray[Any]:
            uses[value] -= 1
            if value.whole:
                return value.load().copy()
            return arrays[value].copy() if uses[value] else arrays.pop(value)

        for value in [*sorted(needed[1:], key=attrgetter("maker")), self]:
            if value.recipe:
                arrays[value] = value.recipe.apply(*map(use, value.recipe.sources))
        return use(self)

    def _not_kept(self) -> NotKeptError:
        return NotKeptError(
            f"The values of this {self.shape} tensor were not kept. A larger memory= keeps more."
        )


def kind_of(element: Any) -> str | None:
    """Tell whether one element is `"nan"`, `"inf"` or neither."""
    return "nan" if element != element else "inf" if np.isinf(element) else None


def first_marked(mask: Mask) -> Index | None:
    """Give the index of the first marked element in C order."""
    if not mask.size or not mask.flat[first := int(mask.argmax())]:
        return None
    return tuple(int(i) for i in np.unravel_index(first, mask.shape))


def worst(values: Iterable[Value]) -> float:
    """Give NaN if any of the values has one, else their largest magnitude."""
    largest = 0.0
    for value in values:
        if (found := value.peak) > largest or math.isnan(found):
            largest = found
    return largest


def measure(values: Sequence[Value]) -> None:
    """Find the peaks of small values in batches, to avoid a NumPy call for each."""
    for start in range(0, len(values), _BATCH):
        waiting = {
            value: data
            for value in values[start : start + _BATCH]
            if type(data := value.data) is bytes and 0 < len(data) <= _LARGEST_BATCHED
            if value.known_peak is None
        }
        for dtype in _BATCHED_TYPES:
            if batch := [value for value in waiting if value.dtype is dtype]:
                copies = [*map(waiting.__getitem__, batch)]
                starts = np.cumsum([0, *map(len, copies[:-1])]) // dtype.itemsize
                peaks = np.maximum.reduceat(np.abs(np.frombuffer(b"".join(copies), dtype)), starts)
                for value, found in zip(batch, peaks.tolist(), strict=True):
                    value.known_peak = found


def _pick(array: NDArray[Any], indices: Indices) -> NDArray[Any]:
    return array[tuple(indices.T)] if array.ndim else np.repeat(array, len(indices))
