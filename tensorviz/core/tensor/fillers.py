"""Fill weights in place. They are laid out `(out, in, *kernel)`, as in Caffe and PyTorch."""

import math
import numbers
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.dtypes import float_info
from tensorviz.core.errors import BadTypeError, BadValueError
from tensorviz.core.tensor.random_values import farthest_sigma, fill_normal, fill_uniform
from tensorviz.core.tensor.writing import fit, is_float, writing

__all__ = [
    "MSRA",
    "Bilinear",
    "Constant",
    "Filler",
    "Gaussian",
    "PositiveUnitball",
    "Uniform",
    "Xavier",
]

VarianceNorm = Literal["fan_in", "fan_out", "average"]


class Filler(ABC):
    """A way to fill a float tensor."""

    def fill[Target](self, x: Target, seed: int | None = None) -> Target:
        """Overwrite `x`, and return it.

        Parameters
        ----------
        x
            A NumPy array, `Tensor` or PyTorch tensor of any float dtype and any layout.
        seed
            Gives the same values whatever the layout and the number of threads.
            Without one, each call draws new values.

        Examples
        --------
        >>> Constant(2).fill(np.empty(3))
        array([2., 2., 2.])
        """
        if seed is not None:
            _check_count("seed", seed)
        key = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
        with writing(x, "fill") as array:
            if not is_float(array.dtype):
                raise BadTypeError(f"Cannot fill a tensor of {array.dtype}: use a float dtype.")
            if array.size:
                self._write(array, key)
        return x

    @abstractmethod
    def _write(self, array: NDArray[Any], key: int) -> None:
        """Refuse an array that does not suit, before writing to it; else fill it."""


@dataclass(frozen=True)
class Constant(Filler):
    """Every element is `value`, which may be NaN or infinite."""

    value: float = 0

    def __post_init__(self) -> None:
        _check_number("value", self.value, finite=False)

    def _write(self, array: NDArray[Any], key: int) -> None:
        array[...] = fit(self.value, array.dtype)


@dataclass(frozen=True)
class Uniform(Filler):
    """Uniform from `low` to `high`, both included. Rounding never leaves that range."""

    low: float = 0
    high: float = 1

    def __post_init__(self) -> None:
        _check_number("low", self.low)
        _check_number("high", self.high)
        if self.low > self.high:
            raise BadValueError(f"Cannot fill from {self.low} to {self.high}: low is above high.")

    def _write(self, array: NDArray[Any], key: int) -> None:
        low, high = fit([float(self.low), float(self.high)], array.dtype)
        inner_low = np.nextafter(low, high) if float(low) < self.low else low
        inner_high = np.nextafter(high, low) if float(high) > self.high else high
        if inner_low > inner_high:  # the dtype has no value in the range
            inner_low = inner_high = low
        fill_uniform(array, key, float(inner_low), float(inner_high))


@dataclass(frozen=True)
class Gaussian(Filler):
    """Normal, not truncated.

    With `sparse=k`, each element is kept with probability `k / shape[0]` and is otherwise zero,
    which leaves each input `k` weights on average.
    """

    mean: float = 0
    std: float = 1
    sparse: int | None = None

    def __post_init__(self) -> None:
        _check_number("mean", self.mean)
        _check_number("std", self.std)
        if self.std <= 0:
            raise BadValueError(f"Cannot fill with std={self.std}: it must be above 0.")
        if self.sparse is not None:
            _check_count("sparse", self.sparse)

    def _write(self, array: NDArray[Any], key: int) -> None:
        largest = float(float_info(array.dtype).max)
        reach = abs(float(self.mean)) + farthest_sigma(array) * float(self.std)
        if reach > largest or math.isinf(reach):
            raise BadValueError(
                f"Cannot fill {array.dtype} with {self}: its tails would overflow {largest:.3g}."
            )
        if self.sparse is not None and self.sparse > _outputs(array, self):
            raise BadValueError(
                f"Cannot keep sparse={self.sparse} weights per input in shape {array.shape}. "
                f"Choose from 0 to {len(array)}."
            )
        fill_normal(array, key, float(self.mean), float(self.std))
        if self.sparse is not None:
            dice = np.empty(array.shape, np.float32)
            fill_uniform(dice, key ^ 2**63, 0, 1)  # half the generator's period away
            np.copyto(array, array.dtype.type(0), where=dice > self.sparse / len(array))


@dataclass(frozen=True)
class PositiveUnitball(Filler):
    """Uniform and positive, then scaled so that each `x[i]` sums to 1."""

    def _write(self, array: NDArray[Any], key: int) -> None:
        shape = _outputs(array, self), array[0].size
        rows: NDArray[Any] = np.empty(shape, np.float32 if array.itemsize <= 4 else np.float64)
        fill_uniform(rows, key, 0, 1)
        rows /= rows.sum(axis=1, keepdims=True, dtype=np.float64).astype(rows.dtype)
        array[...] = rows.reshape(array.shape)


@dataclass(frozen=True)
class _ScaledByFan(Filler):
    variance_norm: VarianceNorm = "fan_in"

    def __post_init__(self) -> None:
        if self.variance_norm not in get_args(VarianceNorm):
            raise BadValueError(
                f"Cannot scale by variance_norm={self.variance_norm!r}. "
                "Choose 'fan_in', 'fan_out' or 'average'."
            )

    def _fan(self, array: NDArray[Any]) -> float:
        fan_in = array.size / _outputs(array, self)
        fan_out = array.size / (array.shape[1] if array.ndim > 1 else 1)
        fans = {"fan_in": fan_in, "fan_out": fan_out, "average": (fan_in + fan_out) / 2}
        return float(fans[self.variance_norm])


class Xavier(_ScaledByFan):
    """Uniform within ±sqrt(3 / n), so that a linear layer keeps the variance.

    `variance_norm` picks n: `"fan_in"` is `size / shape[0]`, `"fan_out"` is `size / shape[1]`,
    and `"average"` is their mean.
    """

    def _write(self, array: NDArray[Any], key: int) -> None:
        bound = math.sqrt(3 / self._fan(array))
        Uniform(-bound, bound)._write(array, key)


class MSRA(_ScaledByFan):
    """Normal with std sqrt(2 / n), which suits ReLU. `variance_norm` picks n as for `Xavier`."""

    def _write(self, array: NDArray[Any], key: int) -> None:
        Gaussian(0, math.sqrt(2 / self._fan(array)))._write(array, key)


@dataclass(frozen=True)
class Bilinear(Filler):
    """The kernel of bilinear upsampling, in each `x[i, j]` of a `(out, in, K, K)` tensor."""

    def _write(self, array: NDArray[Any], key: int) -> None:
        if array.ndim != 4 or array.shape[2] != array.shape[3]:
            raise BadValueError(
                f"Cannot fill shape {array.shape} with a bilinear kernel: give (out, in, K, K)."
            )
        width = array.shape[3]
        weights = 1 - abs(np.arange(width) - (width - 1) / 2) / math.ceil(width / 2)
        array[...] = np.outer(weights, weights).astype(array.dtype)


def _outputs(array: NDArray[Any], filler: Filler) -> int:
    if array.ndim == 0:
        raise BadValueError(f"Cannot fill shape () with {filler}: it needs at least one axis.")
    return len(array)


def _check_number(name: str, value: Any, finite: bool = True) -> None:
    if not isinstance(value, numbers.Real):
        raise BadTypeError(f"Cannot fill with {name}={value!r}: give a real number.")
    if finite and not (abs(value) < 2**1023 if isinstance(value, int) else math.isfinite(value)):
        raise BadValueError(f"Cannot fill with {name}={value}: it must be finite.")


def _check_count(name: str, value: Any) -> None:
    if not isinstance(value, int | np.integer):
        raise BadTypeError(f"Cannot fill with {name}={value!r}: give a whole number or None.")
    if value < 0:
        raise BadValueError(f"Cannot fill with {name}={value}: give 0 or more, or None.")
