"""Random numbers that depend only on a key and on each element's position in C order.

The bits are SplitMix64's (Steele, Lea and Flood, 2014), whose n-th word is a hash of n, so any
thread can start anywhere. Each formula below is written once and runs both in NumPy, on vectors,
and in a kernel, on scalars. They use only operations that IEEE 754 rounds exactly, so the two
agree to the bit. Constants come typed, since a Python number would make numba widen to 64 bits.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.jit import kernel, once, start_numba, worth_compiling
from tensorviz.core.tensor.chunks import Chunk, write_runs

__all__ = ["farthest_sigma", "fill_normal", "fill_uniform"]

_U = np.uint64
_GAMMA, _MIX_1, _MIX_2 = _U(0x9E3779B97F4A7C15), _U(0xBF58476D1CE4E5B9), _U(0x94D049BB133111EB)
_LOG_2 = math.log(2)
# Values are drawn a group at a time. Box-Muller pairs each half of a group with the other.
_GROUP = 1024
_HALF = _GROUP // 2


def fill_uniform(out: NDArray[Any], key: int, low: float, high: float) -> None:
    """Fill `out` uniformly from `low` to `high`, which its dtype should hold exactly."""
    real = _precision(out)
    _fill(out, key, _uniform, _uniform_loop, real(low), real(high / 2 - low / 2), real(high))


def fill_normal(out: NDArray[Any], key: int, mean: float, std: float) -> None:
    """Fill `out` from a normal distribution."""
    real = _precision(out)
    _fill(out, key, _normal, _normal_loop, real(mean), real(std), *_normal_constants(real))


def farthest_sigma(out: NDArray[Any]) -> float:
    """Give how many standard deviations from the mean `fill_normal` can land."""
    return math.sqrt(2 * _LOG_2 * np.finfo(_precision(out)).bits)


def _precision(out: NDArray[Any]) -> Any:
    return np.float32 if out.itemsize <= 4 else np.float64


@functools.cache
def _normal_constants(real: Any) -> tuple[Any, ...]:
    """The layout of a float, and the series of 2 atanh(x) / x, sin(x) / x and cos(x) in x**2."""
    info = np.finfo(real)
    integer = np.dtype(f"i{info.bits // 8}").type
    root_half = real(math.sqrt(0.5)).view(integer)
    powers = range(4 if real is np.float32 else 9, -1, -1)
    return (
        (integer(-(1 << info.nmant)), root_half, real(_LOG_2 / (1 << info.nmant))),
        tuple(real(2 / (2 * n + 1)) for n in powers[1:]),
        tuple(real((-1) ** n / math.factorial(2 * n + 1)) for n in powers[1:]),
        tuple(real((-1) ** n / math.factorial(2 * n)) for n in powers),
    )


def _fill(
    out: NDArray[Any],
    key: int,
    formula: Callable[..., Any],
    loop: Callable[..., None],
    *parameters: Any,
) -> None:
    dtype = np.dtype(_precision(out))
    integer = np.dtype(f"i{dtype.itemsize}").type
    step = np.nextafter(dtype.type(2.0 ** (1 - 8 * dtype.itemsize)), dtype.type(0))
    form = (integer(np.iinfo(integer).max), step)
    words_per_group = _GROUP * dtype.itemsize // 8
    compiled = worth_compiling(out.size)
    if compiled:
        _share_formulas_with_numba()

    def write(flat: NDArray[Any], run: Chunk) -> None:
        first, skip = divmod(run.start, _GROUP)
        groups = math.ceil((skip + flat.size) / _GROUP)
        whole = flat if groups * _GROUP == flat.size else np.empty(groups * _GROUP, dtype)
        state = _U((key + first * words_per_group * int(_GAMMA)) % 2**64)
        if compiled:
            words = np.empty(words_per_group, _U)
            loop(whole.reshape(-1, _GROUP), words, words.view(integer), state, form, parameters)
        else:
            words = _word(state + np.arange(1, groups * words_per_group + 1, dtype=_U) * _GAMMA)
            with np.errstate(all="ignore"):
                whole[:] = formula(words.view(integer), form, parameters)
        if whole is not flat:
            flat[:] = whole[skip : skip + flat.size]

    write_runs(out.reshape(-1) if out.flags.c_contiguous else out, dtype, write)


@once
def _share_formulas_with_numba() -> None:
    """They must stay in this file, or numba's cache would not notice when one is edited."""
    start_numba()
    from numba.extending import lower_builtin, register_jitable, type_callable
    from numba.types import Number, NumberClass

    def bitcast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    type_callable(_view)(lambda _: lambda value, kind: kind.instance_type)
    lower_builtin(_view, Number, NumberClass)(bitcast)
    for formula in (_word, _draw, _fraction, _uniform, _radius, _turn, _series):
        register_jitable(error_model="numpy", fastmath=False, forceinline=True)(formula)


def _view(value: Any, kind: Any) -> Any:
    """numba's own `view` of a scalar needs its type spelt out in the source."""
    return value.view(kind)


def _word(state: Any) -> Any:
    """The n-th word of SplitMix64, whose state is then `key + n * _GAMMA`."""
    z = (state ^ (state >> _U(30))) * _MIX_1
    z = (z ^ (z >> _U(27))) * _MIX_2
    return z ^ (z >> _U(31))


def _fraction(bits: Any, form: Any) -> Any:
    """All the bits but the sign, as a number strictly between 0 and 1."""
    magnitude, step = form
    integer, real = type(magnitude), type(step)
    return (real(integer(bits & magnitude)) + real(0.5)) * step


def _uniform(bits: Any, form: Any, parameters: Any) -> Any:
    low, half_range, high = parameters  # the whole range may overflow
    half = half_range * _fraction(bits, form)
    return np.minimum(low + half + half, high)


def _normal(bits: NDArray[Any], form: Any, parameters: Any) -> NDArray[Any]:
    """The Box-Muller transform, on series that vectorise where calls to libm would not."""
    first, second = bits.reshape(-1, 2, _HALF).swapaxes(0, 1)
    return np.hstack(_turn(_radius(first, form, parameters), second, form, parameters)).ravel()


def _radius(bits: Any, form: Any, parameters: Any) -> Any:
    """The square root of minus the log of a uniform number, with a random sign."""
    _, _, (exponent_bits, root_half, log_step), logs, _, _ = parameters
    integer, real = type(root_half), type(log_step)
    # Split the number into a power of two and a factor m, within sqrt(2) of 1.
    number = _view(_fraction(bits, form), integer)
    exponent = integer((number - root_half) & exponent_bits)
    m = _view(integer(number - exponent), real)
    z = (m - real(1)) / (m + real(1))
    return np.copysign(np.sqrt(real(exponent) * -log_step - z * _series(z * z, logs)), real(bits))


def _turn(radius: Any, bits: Any, form: Any, parameters: Any) -> tuple[Any, Any]:
    """Two signs choose the quadrant, and the other bits the angle from its diagonal."""
    mean, std, _, _, sines, cosines = parameters
    real = type(mean)
    angle = (_fraction(bits, form) - real(0.5)) * real(np.pi / 2)
    sin, cos = angle * _series(angle * angle, sines), _series(angle * angle, cosines)
    scale = std * radius
    return mean + scale * (cos - sin), mean + np.copysign(scale, real(bits)) * (cos + sin)


def _series(x: Any, coefficients: Any) -> Any:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


# In the kernels, `bits` is `words` seen as integers as wide as the floats. Each stage has its own
# loop: it gets its own width of vector lane, and short chains of instructions overlap better.


def _draw(words: NDArray[Any], state: Any) -> Any:
    for i in range(words.size):
        state += _GAMMA
        words[i] = _word(state)
    return state


@kernel
def _uniform_loop(out: Any, words: Any, bits: Any, state: Any, form: Any, parameters: Any) -> None:
    for group in range(len(out)):
        state = _draw(words, state)
        for i in range(_GROUP):
            out[group, i] = _uniform(bits[i], form, parameters)


@kernel
def _normal_loop(out: Any, words: Any, bits: Any, state: Any, form: Any, parameters: Any) -> None:
    radii = np.empty(_HALF, out.dtype)
    for group in range(len(out)):
        state = _draw(words, state)
        for i in range(_HALF):
            radii[i] = _radius(bits[i], form, parameters)
        for i in range(_HALF):
            pair = _turn(radii[i], bits[_HALF + i], form, parameters)
            out[group, i], out[group, _HALF + i] = pair
