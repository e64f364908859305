"""A tensor as it was at one step, and what is left of it once its numbers are dropped."""

import math
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.errors import NotKeptError
from tensorviz.core.stats.checks import peak
from tensorviz.ops.call import Index, Indices, Mask
from tensorviz.tracing.model.copies import COPIES

if TYPE_CHECKING:
    pass

__all__ = ["KINDS", "Bits", "Recipe", "Value", "first_marked", "is_kind", "kind_of"]

KINDS = ("nan", "inf")
_NUMBERS = (float, np.float32, np.integer, np.bool_)
_WORTH_COMPRESSING = 2**10
_MOST_REPLAYED_ELEMENTS = 2**30


def is_kind(array: NDArray[Any], kind: str) -> Mask:
    """Mark the elements that are `"nan"` or `"inf"`. A complex `inf + nanj` is a NaN."""
    if kind == "nan":
        return np.asarray(np.isnan(array))
    return np.asarray(np.isinf(array) & ~np.isnan(array))


def kind_of(element: Any) -> str | None:
    """Tell whether one element is `"nan"`, `"inf"` or neither."""
    return "nan" if element != element else "inf" if np.isinf(element) else None


def first_marked(mask: Mask) -> Index | None:
    """Give the index of the first marked element in C order."""
    if not mask.size or not mask.flat[first := int(mask.argmax())]:
        return None
    return tuple(int(i) for i in np.unravel_index(first, mask.shape))


class Bits:
    """A mask, stored small."""

    __slots__ = ("_packed", "shape")

    def __init__(self, mask: Mask) -> None:
        self.shape = mask.shape
        packed = np.packbits(mask).tobytes()
        self._packed = zlib.compress(packed, 1) if mask.size > _WORTH_COMPRESSING else packed

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bits) and (self._packed, self.shape) == (
            other._packed,
            other.shape,
        )

    def __hash__(self) -> int:
        return hash(self._packed)

    @property
    def nbytes(self) -> int:
        return len(self._packed)

    def mask(self) -> Mask:
        size = math.prod(self.shape)
        packed = zlib.decompress(self._packed) if size > _WORTH_COMPRESSING else self._packed
        bits = np.unpackbits(np.frombuffer(packed, np.uint8), count=size)
        return bits.view(np.bool_).reshape(self.shape)


class Recipe(NamedTuple):
    """How to rebuild a tensor that was not copied: `apply` reworks a writable copy of `base`."""

    base: "Value"
    apply: Callable[[NDArray[Any]], NDArray[Any]]
    in_place: bool = False


class Value:
    """A tensor as it was at one step. `np.asarray(value)` gives its numbers while they are kept.

    It is in one of three states. *Kept*: `data` holds its numbers. *Outlined*: only its peak and
    the places of its NaNs and Infs are left. *Hollow*: it is a large array that was only viewed,
    or written in a small part, so it was never read whole, and a `recipe` may rebuild it.
    """

    maker = -1  # the serial of the step that made it
    seen = -1  # the serial of the last step that used it
    live: Callable[[], Any] | None = None  # gives the user's object while it holds these numbers
    parent: "Value | None" = None  # for a view, the whole array at that time
    order = "C"
    recipe: Recipe | None = None
    patch: "Value | None" = None  # for a hollow value, the part that its step wrote
    bound = 0.0  # for a hollow value, what its peak may be
    name = ""
    names: tuple[str | None, ...] | None = None  # of its axes, if the user gave any
    strides: tuple[int, ...] | None = None  # in bytes, if the framework has them
    buffer = 0  # equal for the operands and results of one step that share memory
    shown = False  # it was printed, plotted or saved
    handled = False  # a step that is no longer kept used it, and stayed finite
    shares: Any = None
    _peak: float | None = None
    _outline: dict[str, Bits] | None = None

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], data: Any = None) -> None:
        self.shape = shape
        self.dtype = dtype
        self.data = data
        # Python finds these faster on the object than on its class.
        self.parent = self._peak = self._outline = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def lazy(self) -> bool:
        return self.data is None and self._peak is None

    @property
    def weight(self) -> int:
        """The bytes that it costs the trace."""
        size = len(self.data) if type(self.data) in COPIES else 0
        return size + sum(bits.nbytes for bits in self._outline.values()) if self._outline else size

    @property
    def alive(self) -> bool:
        """Whether the traced program could still use it."""
        return self.live is not None and self.live() is not None

    @property
    def peak(self) -> float:
        """NaN if it has a NaN, else its largest magnitude."""
        if self._peak is None:
            if self.data is None:
                return self.bound
            self._peak = self._measure()
        return self._peak

    @property
    def finite(self) -> bool:
        return math.isfinite(self._peak or self.peak)

    def load(self) -> NDArray[Any]:
        """Return the values, read-only, or raise `NotKeptError`."""
        array = self._read() if self.data is not None else self._replay()
        array.flags.writeable = False
        return array

    def take(self, indices: Indices) -> NDArray[Any]:
        """Return the elements at `(k, ndim)` indices. NaNs and Infs outlive the other numbers."""
        if self.data is not None or not self._outline:
            return _pick(self.load(), indices)
        elements = np.zeros(len(indices), self.dtype)
        for element, bits in self._outline.items():
            elements[_pick(bits.mask(), indices)] = float(element)
        if not elements.all():
            raise self._not_kept()
        return elements

    def at(self, index: Index) -> Any:
        """Return one element."""
        if self.data is not None:
            return self._read()[index]
        return self.take(np.array([index], np.int64))[0]

    def where(self, kind: str) -> Mask:
        """Mark the elements that are `"nan"` or `"inf"`, which is known when `load` fails."""
        if self.lazy or (self.data is not None and not self.finite):
            return is_kind(self.load(), kind)
        mask = np.zeros(self.shape, np.bool_)
        for element, bits in (self._outline or {}).items():
            if (element == "nan") == (kind == "nan"):
                mask |= bits.mask()
        return mask

    def has(self, kind: str, indices: Indices) -> Mask:
        """Tell which of the elements at `(k, ndim)` indices are of a kind."""
        if self.data is not None:
            return is_kind(self.take(indices), kind)
        return _pick(self.where(kind), indices)

    def release(self, outline: bool = True) -> None:
        """Drop the numbers. Without an `outline`, nothing may ask where its NaNs are."""
        if self.data is not None and not self.finite and outline and self._outline is None:
            array = self._read()
            masks = {"nan": np.isnan(array)}
            if not masks["nan"].all() and np.isinf(array).any():
                infinite = is_kind(array, "inf")
                negative = infinite & (array.real < 0)
                masks |= {"inf": infinite ^ negative, "-inf": negative}
            self._outline = {key: Bits(np.asarray(m)) for key, m in masks.items() if m.any()}
        self.data = self.recipe = None

    def refill(self, other: "Value") -> None:
        """Take the numbers of a value that agrees with this one."""
        self.data, self.order, self.recipe = other.data, other.order, None
        self._peak, self._outline = other._peak, other._outline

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
        state = "" if self.data is not None or self.recipe else ", not kept"
        return f"<{self.dtype.name} {self.shape}{state}>"

    def _read(self) -> NDArray[Any]:
        if type(self.data) in COPIES:
            order: Any = self.order
            return np.ndarray(self.shape, self.dtype, self.data, order=order)
        return np.asarray(self.data, self.dtype).view()

    def _measure(self) -> float:
        return abs(float(self.data)) if isinstance(self.data, _NUMBERS) else peak(self._read())

    def _replay(self) -> NDArray[Any]:
        recipes: list[Recipe] = []
        value, work = self, 0
        while value.data is None:
            if value.recipe is None or work > _MOST_REPLAYED_ELEMENTS:
                raise self._not_kept()
            recipes.append(value.recipe)
            work += 0 if value.recipe.in_place else value.size
            value = value.recipe.base
        array = value.load().copy()
        for recipe in reversed(recipes):
            array = recipe.apply(array)
        return array

    def _not_kept(self) -> NotKeptError:
        return NotKeptError(
            f"The values of this {self.shape} tensor were not kept. A larger memory= keeps more."
        )


def _pick(array: NDArray[Any], indices: Indices) -> NDArray[Any]:
    return array[tuple(indices.T)] if array.ndim else np.repeat(array, len(indices))
