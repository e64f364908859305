"""Remarks on finite values that lead to trouble later: wraps, cancellations and saturation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorviz.ops.call import Diagnosis
from tensorviz.ops.causes.accumulations import factors
from tensorviz.ops.causes.arithmetic import described, formula
from tensorviz.ops.causes.evidence import Evidence, notices
from tensorviz.ops.causes.wording import count, is_float, limits, number, raise_epsilon

# A difference within this many rounding errors of its operands has no reliable digits.
_ROUNDING = 16
# No integer dtype holds a power or a shift this high, and Python would take long to work it out.
_MAX_EXPONENT = 4096

# Each op in Python's unbounded integers, with the number of operands that it takes.
_EXACT: dict[str, tuple[int | None, Callable[[list[int]], int | None]]] = {
    "add": (2, sum),
    "sum": (None, sum),
    "cumsum": (None, sum),
    "multiply": (2, math.prod),
    "prod": (None, lambda x: math.prod(x) if len(x) <= _MAX_EXPONENT else None),
    "cumprod": (None, lambda x: math.prod(x) if len(x) <= _MAX_EXPONENT else None),
    "subtract": (2, lambda x: x[0] - x[1]),
    "diff": (2, lambda x: x[1] - x[0]),
    "square": (1, lambda x: x[0] ** 2),
    "negative": (1, lambda x: -x[0]),
    "absolute": (1, lambda x: abs(x[0])),
    "power": (2, lambda x: x[0] ** x[1] if 0 <= x[1] <= _MAX_EXPONENT else None),
    "left_shift": (2, lambda x: x[0] << x[1] if 0 <= x[1] <= _MAX_EXPONENT else None),
}


def _wrapped(e: Evidence, what: str, exact: int | None) -> Diagnosis | None:
    span = np.iinfo(e.dtype)
    if exact is None or span.min <= exact <= span.max or (exact - int(e.result)) % 2**span.bits:
        return None
    wider = "float64" if span.bits == 64 else "int64 or a float"
    return e.say(
        f"{what} is {number(exact)}, which does not fit {e.dtype.name} ({span.min} to {span.max}), "
        f"so it wrapped around to {e.result}.",
        f"Convert to {wider} before this step.",
        e.biggest(),
    )


@notices(*_EXACT)
def _integer_wraps(e: Evidence) -> Diagnosis | None:
    arity, exact = _EXACT[e.meaning]
    if (
        e.dtype.kind not in "iu"
        or arity not in (None, e.size)
        or e.first(lambda x: ~np.isfinite(x))
    ):
        return None
    return _wrapped(e, described(e), exact([int(x) for values in e.columns for x in values]))


@notices("matmul", "convolve")
def _products_wrap(e: Evidence) -> Diagnosis | None:
    feeds = factors(e) if e.dtype.kind in "iu" else None
    if feeds is None:
        return None
    terms = zip(*(feed.values.tolist() for feed in feeds), strict=True)
    return _wrapped(e, "This sum of products", int(sum(map(math.prod, terms))))


@notices("cast", "assign")
def _cast_loses(e: Evidence) -> Diagnosis | None:
    single = e.scalars(1)
    if not single or e.dtype.kind not in "iu":
        return None
    (x,), span = single, np.iinfo(e.dtype)
    if not np.isfinite(x.value):
        cause = f"{x} has no {e.dtype.name} value, so the cast made it an arbitrary {e.result}."
        return e.say(cause, "Replace NaN and Inf before casting to integers.", x)
    if not span.min <= int(x.value.real) <= span.max:
        wraps = (int(x.value.real) - int(e.result)) % 2**span.bits == 0
        return e.say(
            f"{x} does not fit {e.dtype.name} ({span.min} to {span.max}), so the cast "
            f"{'wrapped it around to' if wraps else 'made it'} {e.result}.",
            "Use a wider dtype, or clip before the cast.",
            x,
        )
    if e.result == 0 and 0 < abs(x.value.real) < 1:
        cause = f"The cast to {e.dtype.name} truncated {x} to 0."
        return e.say(cause, "Keep a float dtype, or scale and round first.", x)
    return None


@notices("add", "subtract", "diff")
def _cancellation(e: Evidence) -> Diagnosis | None:
    pair, biggest = e.scalars(2), e.biggest()
    if not pair or biggest is None or biggest.value == 0 or e.dtype.kind == "b":
        return None
    form = formula(e, pair)
    if not is_float(e.dtype):
        noise = 0.0
    elif e.result == 0 and e.dtype.type(biggest.value) == 0:
        hint = raise_epsilon(e.dtype)
        return e.say(f"{form} is 0: {biggest} underflows to 0 in {e.dtype.name}.", hint, biggest)
    else:
        noise = _ROUNDING * float(limits(e.dtype).eps) * float(abs(biggest.value))
    a, b = (complex(x.value) if is_float(e.dtype) else int(x.value) for x in pair)
    exact = a + b if e.meaning == "add" else a - b
    if max(abs(exact), abs(e.result)) > noise:
        return None
    if e.result == exact == 0:
        hint = "Follow them back to see why they match."
        if is_float(e.dtype) and e.meaning == "subtract" and pair[0] == (1, None):
            hint = (
                "If the second 1 is a probability, such as a sigmoid, it has rounded to 1 in "
                f"{e.dtype.name}: compute from the logits z, where log(1 - sigmoid(z)) is "
                "-logaddexp(0, z). If not, follow it back."
            )
        return e.say(f"{form} is 0: the two values cancel exactly.", hint, pair[0])
    return e.say(
        f"{form} is {number(e.result)}: the values differ only in their last digits, and that "
        "cancellation leaves nothing but rounding error, even in the sign.",
        "Rearrange the formula to avoid the subtraction, or use a wider dtype.",
        pair[0],
    )


@notices("std", "var", "nanstd", "nanvar", "ptp")
def _no_spread(e: Evidence) -> Diagnosis | None:
    if not e.columns or (e.columns[0] != e.columns[0][0]).any():
        return None
    value, size = e.scalar(0, 0), len(e.columns[0])
    why = f"the {size} values are constant, all {value}" if size > 1 else "there is only one value"
    return e.say(
        f"{e.name} is {number(e.result)} because {why}.",
        "Drop constant features, or add a small epsilon before dividing by their spread.",
        value,
    )


@notices("sum", "nansum", "mean", "norm", "max", "cumsum")
def _zero_total(e: Evidence) -> Diagnosis | None:
    if e.result != 0:
        return None
    hint = "Handle the empty or all-zero case before dividing by this or taking its logarithm."
    if not e.size:
        return e.say(f"{e.name} is 0 because there are no values to work on.", hint)
    nonzero = e.first(lambda x: x != 0)
    if nonzero is None:
        why = f"its {count(e.size, 'value')} are all" if e.size > 1 else "its only value is"
        return e.say(f"{e.name} is 0 because {why} zero.", hint, e.scalar(0, 0))
    values = np.concatenate([column.astype(np.complex128) for column in e.columns])
    sizes = np.abs(values)
    if e.meaning == "norm":
        # A distance is a norm too, and is 0 between equal points.
        if not (is_float(e.dtype) and sizes.max() ** 2 < float(limits(e.dtype).tiny)):
            return None
        cause = f"{e.name} is 0 because the squares of values like {nonzero} underflow."
        return e.say(cause, "Rescale the values, or use a wider dtype.", nonzero)
    eps = float(limits(e.dtype).eps) if is_float(e.dtype) else 0
    if e.meaning == "max" or not abs(values.sum()) <= min(_ROUNDING * eps, 0.5) * sizes.sum():
        return None
    return e.say(f"{e.name} is 0 because its {count(e.size, 'value')} cancel.", hint, nonzero)


@notices("expit", "tanh", "erf")
def _saturation(e: Evidence) -> Diagnosis | None:
    single: Any = e.scalars(1)
    if not single or abs(e.result) != 1:
        return None
    return e.say(
        f"{formula(e, single)} rounds to exactly {number(e.result)} in {e.dtype.name}.",
        "Work from the argument itself, as logaddexp, log_expit and losses on logits do.",
        single[0],
    )
