"""Causes in arithmetic: undefined forms, division by zero and overflow."""

import math
from decimal import Decimal
from typing import Any

import numpy as np

from tensorviz.ops.call import Diagnosis
from tensorviz.ops.causes.evidence import Evidence, Scalar, explains
from tensorviz.ops.causes.wording import count, is_float, largest, limits, magnitude, number, widen

__all__ = ["FOLLOW_INF", "SIGNS", "described", "formula", "in_general", "is_zero"]

SIGNS = {
    "add": "+",
    "subtract": "-",
    "diff": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "power": "**",
    "float_power": "**",
    "left_shift": "<<",
}
FOLLOW_INF = "Follow the Inf back to where it was born, and prevent it there."
_GUARD_DIVISOR = (
    "Follow the zero back; if it is legitimate, add a small epsilon to the divisor or skip "
    "those elements."
)


def is_zero(values: Any) -> Any:
    """Mark the zeros."""
    return values == 0


def formula(e: Evidence, scalars: list[Scalar]) -> str:
    """Write the op as it applied to these scalars, such as `0 / 0` or `log(-1)`."""
    words = [str(scalar) for scalar in (scalars[::-1] if e.meaning == "diff" else scalars)]
    if e.meaning == "square":
        return f"{_enclosed(words[0])} ** 2"
    if e.meaning not in SIGNS or len(words) != 2:
        return f"{e.meaning}({', '.join(words)})"
    left = _enclosed(words[0]) if SIGNS[e.meaning] == "**" else words[0]
    return f"{left} {SIGNS[e.meaning]} {_enclosed(words[1])}"


def described(e: Evidence, most: int = 2) -> str:
    """Write the op with its values, or with their number if there are more than `most`."""
    scalars = e.scalars(e.size) if e.size <= most else None
    return formula(e, scalars) if scalars else f"{e.name} of {count(e.size, 'value')}"


def _enclosed(word: str) -> str:
    return f"({word})" if word.startswith("-") else word


@explains("add", "subtract", "diff")
def _infinities_cancel(e: Evidence) -> Diagnosis | None:
    pair = e.scalars(2)
    if not (pair and e.nan and all(np.isinf(x.value) for x in pair)):
        return None
    form = formula(e, pair)
    note = "" if form == "inf - inf" else " (inf - inf)"
    return e.say(f"{form} is NaN: infinities that cancel{note} have no value.", FOLLOW_INF, pair[0])


@explains("multiply")
def _zero_times_inf(e: Evidence) -> Diagnosis | None:
    pair = e.scalars(2)
    if not (pair and e.nan and e.first(is_zero) and e.first(np.isinf)):
        return None
    return e.say(
        f"{formula(e, pair)} is NaN: zero times infinity has no value.",
        "Multiplying by 0 does not remove an Inf: select with where, or prevent the Inf "
        "(for p * log(p), use xlogy).",
        e.first(np.isinf),
    )


@explains("divide", "floor_divide", "remainder", "fmod", "divmod")
def _division(e: Evidence) -> Diagnosis | None:
    pair = e.scalars(2)
    if not pair:
        return None
    top, bottom = pair
    form = formula(e, pair)
    if bottom.value == 0:
        what = "zero divided by zero has no value" if top.value == 0 else "a division by zero"
        return e.say(f"{form} is {number(e.result)}: {what}.", _GUARD_DIVISOR, bottom)
    if is_float(e.dtype) and e.dtype.type(bottom.value) == 0:
        return e.say(
            f"{form} is {number(e.result)}: the divisor underflows to zero in {e.dtype.name}.",
            f"Use a divisor of at least {float(limits(e.dtype).tiny):.2g}, or a wider dtype.",
            bottom,
        )
    if e.nan and np.isinf(top.value) and np.isinf(bottom.value):
        return e.say(
            f"{form} is NaN: infinity divided by infinity has no value.",
            "Prevent the overflow before it; in a softmax, subtract the maximum before exp.",
            top,
        )
    if e.nan and np.isinf(top.value):
        return e.say(f"{form} is NaN: infinity has no quotient or remainder.", FOLLOW_INF, top)
    if not e.nan and abs(bottom.value) < 1 and np.isfinite(top.value):
        return e.say(
            f"{form} overflows: the divisor is so small that the result passes {largest(e.dtype)}.",
            "Follow the divisor back; keep it from zero with an epsilon, or use a wider dtype.",
            bottom,
        )
    return None


@explains("reciprocal", "rsqrt")
def _reciprocal(e: Evidence) -> Diagnosis | None:
    zero = e.first(is_zero)
    if zero is None:
        return None
    return e.say(f"{e.meaning}(0) is {number(e.result)}: a division by zero.", _GUARD_DIVISOR, zero)


@explains("power", "float_power")
def _power(e: Evidence) -> Diagnosis | None:
    pair = e.scalars(2)
    if not pair or e.dtype.kind == "c":
        return None
    base, exponent = pair
    if e.nan and base.value < 0:
        return e.say(
            f"{formula(e, pair)} is NaN: a negative number has no real fractional power.",
            "Clip the base at 0, or use sign(x) * abs(x) ** p if negative values are expected.",
            base,
        )
    if base.value == 0 and exponent.value < 0:
        cause = (
            f"{formula(e, pair)} is {number(e.result)}: a negative power of zero divides by zero."
        )
        return e.say(cause, _GUARD_DIVISOR, base)
    return None


@explains("exp", "expm1", "exp2", "sinh", "cosh")
def _exponential(e: Evidence) -> Diagnosis | None:
    single = e.scalars(1)
    if not single or e.nan or np.isinf(single[0].value):
        return None
    top = float(np.log(np.longdouble(limits(e.dtype).max)))
    halved = math.log(2) if e.meaning in ("sinh", "cosh") else 0
    limit = top / math.log(2) if e.meaning == "exp2" else top + halved
    return e.say(
        f"{formula(e, single)} overflows {e.dtype.name}, which holds {e.meaning}(x) only up to "
        f"x = {limit:.4g}.",
        "Subtract the maximum first, as a stable softmax does, or use logsumexp or expit.",
        single[0],
    )


@explains("cast", "assign", "copy", "concatenate")
def _narrowing(e: Evidence) -> Diagnosis | None:
    single = e.scalars(1)
    if not single or not is_float(e.dtype) or np.isnan(single[0].value):
        return None
    if np.isinf(single[0].value) and not e.nan:
        return None
    if e.name == "view":
        cause = f"The bits of {single[0]}, read as a {e.dtype.name}, are {e.result}."
        return e.say(cause, "Use astype to convert values; view only relabels bits.", single[0])
    return e.say(
        f"The cast to {e.dtype.name} overflows: {single[0]} is beyond {largest(e.dtype)}.",
        "Keep a wider dtype, or scale or clip the values before the cast.",
        single[0],
    )


def in_general(e: Evidence) -> Diagnosis | None:
    """Explain what no particular cause did, from the operands of an op that has a rule."""
    biggest = e.biggest()
    if biggest is None or not is_float(e.dtype):
        return None
    scalars = e.scalars(e.size) if e.size <= 3 else None
    form = described(e, 3)
    if np.isinf(biggest.value):
        verb = "is NaN: it has no value for" if e.nan else "passes on"
        return e.say(f"{form} {verb} an infinite operand.", FOLLOW_INF, biggest)
    # Unless an operand is near the limit or the op grows fast, the Inf may be a pole.
    huge = abs(biggest.value) > float(limits(e.dtype).max) ** 0.5
    if e.meaning in _GROWING or (huge and not (scalars and e.nan)):
        exact = _exact(e, scalars)
        size = f" is about {exact}, which" if exact else ""
        among = "" if scalars else f" (the largest is {biggest})"
        then = ", and the infinities then make NaN" if e.nan else ""
        cause = f"{form}{among}{size} overflows {largest(e.dtype)}{then}."
        return e.say(cause, widen(e.dtype), biggest)
    if not scalars:
        return None
    why = "is NaN: that is outside its domain" if e.nan else "is infinite: a pole or an overflow"
    return e.say(
        f"{form} {why}.", f"Check the range that {e.name} accepts, and clip to it.", biggest
    )


_GROWING = frozenset(
    {*SIGNS, "square", "ldexp", "sum", "cumsum", "prod", "cumprod", "nanprod", "nancumprod"}
    | {"det", "matrix_power", "matmul", "polyval", "logspace", "gamma"}
)


def _exact(e: Evidence, scalars: list[Scalar] | None) -> str | None:
    """Return the result that an overflowing sum or product would have had."""
    if not scalars or e.dtype.kind == "c":
        return None
    a, b = Decimal(float(scalars[0].value)), Decimal(float(scalars[-1].value))
    if e.meaning == "square" or (e.meaning == "multiply" and len(scalars) == 2):
        return magnitude(a * b)
    if e.meaning in ("add", "subtract") and len(scalars) == 2:
        return magnitude(a + b if e.meaning == "add" else a - b)
    return None
