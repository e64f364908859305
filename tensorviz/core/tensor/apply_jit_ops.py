"""Operations for compiled code that give Python's answer, or raise where they cannot.

numba's integers wrap, its `math.log(0)` is -inf and its `2 ** -1` is 0. Each stand-in here takes
numba types and returns an implementation, or `None` for types that it cannot be sure of.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

__all__ = ["STAND_INS"]

_LARGEST = 9_200_000_000_000_000_000  # below 2**63 by more than any rounding in a float estimate
_EXACT = 2**53  # up to here, integers are also floats

STAND_INS: dict[Any, Any] = {}


def _stands_in(*functions: Any) -> Callable[[Any], Any]:
    """Register `choose(function, *types)` for each function."""

    def register(choose: Any) -> Any:
        for function in functions:
            STAND_INS[function] = _stand_in(function, choose)
        return choose

    return register


def _stand_in(function: Any, choose: Any) -> Any:
    def stand_in(*args: Any) -> None: ...

    def resolve(*args: Any) -> Any:
        return choose(function, *map(types.unliteral, args))

    overload(stand_in, {"forceinline": True, "boundscheck": True}, strict=False)(resolve)
    return stand_in


def _kinds(*args: Any) -> str:
    known = {types.boolean: "b", types.int64: "i", types.float64: "f"}
    return "".join(known.get(arg, "?") for arg in args)


@register_jitable(forceinline=True)  # type: ignore[untyped-decorator]
def _need(condition: bool) -> None:
    if not condition:
        raise ArithmeticError


@register_jitable(forceinline=True)  # type: ignore[untyped-decorator]
def _as_float(x: Any) -> Any:
    """Python compares and divides integers exactly, without rounding them first."""
    _need(isinstance(x, float) or -_EXACT <= x <= _EXACT)
    return np.float64(x)


@register_jitable(forceinline=True)  # type: ignore[untyped-decorator]
def _quiet(result: float, a: Any, b: Any) -> float:
    """Python raises, or goes complex, where C makes a new NaN or Inf."""
    if math.isnan(result):
        _need(math.isnan(a) or math.isnan(b))
    elif math.isinf(result):
        _need(math.isinf(a) or math.isinf(b))
    return result


@register_jitable(forceinline=True)  # type: ignore[untyped-decorator]
def _pow(a: float, b: float) -> float:
    """C's `pow`, as Python calls it. It rounds a square as `a * a` does, except near a tie."""
    if b == 2 and 1e-100 < abs(a) < 1e100:
        scaled = a * (2**27 + 1)
        high = scaled - (scaled - a)
        low, square = a - high, a * a
        error = high * high - square + 2 * high * low + low * low  # exact, by Dekker's product
        if square + 1.05 * error == square:
            return square
    # A zero that LLVM cannot see through, or it would swap `pow` for `a * a`, `sqrt` or `exp2`.
    zero = (a - a) + (b - b)
    return math.pow(a - zero, b - zero) if zero == zero else math.pow(a, b)


@_stands_in(operator.add, operator.sub, operator.mul)
def _ring(op: Any, *args: Any) -> Any:
    safe = 2**31 if op is operator.mul else 2**61

    def integers(a: int, b: int) -> Any:
        # For narrow elements LLVM can prove this test true, and removes the branch.
        if not (-safe <= a <= safe and -safe <= b <= safe):
            _need(abs(op(np.float64(a), np.float64(b))) < _LARGEST)
        return op(np.int64(a), np.int64(b))

    # Two truth values might be NumPy's, which add as `or`.
    if _kinds(*args) in ("ii", "ib", "bi"):
        return integers
    if _kinds(*args) in ("ff", "fi", "if", "fb", "bf"):
        return lambda a, b: op(np.float64(a), np.float64(b))
    return None


@_stands_in(operator.truediv)
def _true_divide(op: Any, *args: Any) -> Any:
    return None if "?" in _kinds(*args) else lambda a, b: _as_float(a) / _as_float(b)


@_stands_in(operator.floordiv, operator.mod)
def _floor_divide(op: Any, *args: Any) -> Any:
    def integers(a: int, b: int) -> Any:
        _need(a > -_LARGEST)
        return op(a, b)

    def floats(a: Any, b: Any) -> Any:
        # A large float may be an integer that was converted where two branches met.
        _need(not abs(a) >= _EXACT)
        return op(np.float64(a), np.float64(b))

    return {"ii": integers, "ff": floats, "fi": floats, "if": floats}.get(_kinds(*args))


@_stands_in(operator.pow, pow)
def _power(op: Any, *args: Any) -> Any:
    def integers(a: int, b: int) -> Any:
        _need(0 <= b < 64 and abs(float(a) ** b) < _LARGEST)
        return a**b

    def floats(a: Any, b: Any) -> Any:
        return _quiet(_pow(float(a), float(b)), a, b)

    return {"ii": integers, "ff": floats, "fi": floats, "if": floats}.get(_kinds(*args))


@_stands_in(operator.lshift, operator.rshift)
def _shift(op: Any, *args: Any) -> Any:
    leftward = op is operator.lshift

    def shift(a: int, b: int) -> Any:
        _need(0 <= b < 63 and (not leftward or (a << b) >> b == a))
        return op(a, b)

    return shift if _kinds(*args) == "ii" else None


@_stands_in(operator.and_, operator.or_, operator.xor)
def _bitwise(op: Any, *args: Any) -> Any:
    return (lambda a, b: op(a, b)) if _kinds(*args) in ("ii", "bb") else None


@_stands_in(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
def _compare(op: Any, *args: Any) -> Any:
    if _kinds(*args) in ("fi", "if"):
        return lambda a, b: op(_as_float(a), _as_float(b))
    return None if "?" in _kinds(*args) else lambda a, b: op(a, b)


@_stands_in(min, max)
def _extreme(op: Any, *args: Any) -> Any:
    beats = STAND_INS[operator.lt if op is min else operator.gt]
    return (lambda a, b: b if beats(b, a) else a) if len(args) == 2 else None


@_stands_in(operator.neg, operator.pos, operator.invert, abs, np.abs)
def _signed(op: Any, *args: Any) -> Any:
    def integer(a: int) -> Any:
        _need(a > -_LARGEST)
        return op(a)

    return {"i": integer, "f": lambda a: op(a)}.get(_kinds(*args))


@_stands_in(int, round, math.floor, math.ceil, math.trunc)
def _whole(op: Any, *args: Any) -> Any:
    def from_float(a: float) -> Any:
        _need(abs(a) < _LARGEST)
        return op(a)

    return {"b": lambda a: int(a), "i": lambda a: a, "f": from_float}.get(_kinds(*args))


_MATH = """sqrt exp expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh
atanh erf erfc fabs"""
_NUMPY = """sqrt exp expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh
isnan isinf isfinite"""


@_stands_in(*(getattr(math, name) for name in _MATH.split()))
def _math(op: Any, *args: Any) -> Any:
    return (lambda a: _quiet(op(float(a)), a, a)) if _kinds(*args) in ("i", "f") else None


@_stands_in(float, math.isnan, math.isinf, math.isfinite, *map(vars(np).get, _NUMPY.split()))
def _of_float(op: Any, *args: Any) -> Any:
    return (lambda a: op(float(a))) if _kinds(*args) in ("i", "f") else None


@_stands_in(bool, operator.not_)
def _truth(op: Any, *args: Any) -> Any:
    return (lambda a: op(a != 0)) if _kinds(*args) in ("b", "i", "f") else None


@_stands_in(operator.getitem)
def _look_up(op: Any, *args: Any) -> Any:
    return (lambda table, i: table[i]) if _kinds(*args) == "?i" else None


@_stands_in(operator.contains)
def _contains(op: Any, *args: Any) -> Any:
    table, item = args
    same = isinstance(table, types.UniTuple) and _kinds(table.dtype, item) == "ii"
    return (lambda table, item: item in table) if same else None


@_stands_in(range)
def _range(op: Any, *args: Any) -> Any:
    return (lambda *bounds: range(*bounds)) if set(_kinds(*args)) == {"i"} else None
