"""Causes in functions that are defined on only part of the real line."""

from math import inf
from typing import NamedTuple

import numpy as np

from tensorviz.ops.call import Diagnosis
from tensorviz.ops.causes.arithmetic import FOLLOW_INF, formula
from tensorviz.ops.causes.evidence import Evidence, explains
from tensorviz.ops.causes.wording import limits, number

# An argument within this many rounding errors of a domain probably belongs inside it.
_ROUNDING = 64


class _Domain(NamedTuple):
    low: float
    high: float
    outside: str | None = None


_LOG = _Domain(0, inf, "the logarithm of a negative number is not real")
_ROOT = _Domain(0, inf, "the square root of a negative number is not real")
_DOMAINS = {
    **dict.fromkeys(("log", "log2", "log10"), _LOG),
    **dict.fromkeys(("sqrt", "rsqrt"), _ROOT),
    **dict.fromkeys(("arccos", "arcsin", "arctanh", "erfinv"), _Domain(-1, 1)),
    **dict.fromkeys(("logit", "ndtri"), _Domain(0, 1)),
    "log1p": _Domain(-1, inf),
    "arccosh": _Domain(1, inf),
    "erfcinv": _Domain(0, 2),
    "entr": _Domain(0, inf),
}


@explains(*_DOMAINS)
def _outside_domain(e: Evidence) -> Diagnosis | None:
    single = e.scalars(1)
    if not single or (e.nan and e.dtype.kind == "c"):
        return None
    (x,), (low, high, outside) = single, _DOMAINS[e.meaning]
    stated = f"{formula(e, single)} is {number(e.result)}"
    if x.value in (low, high) and np.isfinite(x.value):
        what = "the logarithm of zero" if _DOMAINS[e.meaning] is _LOG else "the edge of its domain"
        hint = f"Follow the {x} back; if it is legitimate, keep away from it by a small epsilon."
        return e.say(f"{stated}: {what}.", hint, x)
    value = float(x.value.real)
    gap = max(low - value, value - high)
    if not gap > 0:
        return None
    span = f"[{low}, {high}]" if high < inf else f"[{low}, inf)"
    side = f"above {high}" if value > high else f"below {low}"
    outside = outside or f"the argument is {side} by {gap:.3g}, outside the domain {span}"
    if gap <= _ROUNDING * float(limits(e.dtype).eps):
        hint = f"That is as small as a rounding error: clip the argument to {span} first."
    else:
        hint = f"Follow the {x} back to see why it is {side}; if that is expected, clip or mask it."
    return e.say(f"{stated}: {outside}.", hint, x)


@explains("xlogy", "xlog1py", "rel_entr", "kl_div")
def _logarithm_inside(e: Evidence) -> Diagnosis | None:
    pair = e.scalars(2)
    if not pair or e.dtype.kind == "c":
        return None
    inner = pair[1].value + (e.meaning == "xlog1py")
    if inner > 0:
        return None
    what = "zero" if inner == 0 else "a negative number"
    return e.say(
        f"{formula(e, pair)} is {number(e.result)}: it takes the logarithm of {what}.",
        "Keep the second argument inside the domain, for example by clipping it with an epsilon.",
        pair[1],
    )


@explains("sin", "cos", "tan", "sinc")
def _periodic(e: Evidence) -> Diagnosis | None:
    angle = e.first(np.isinf)
    if angle is None:
        return None
    return e.say(f"{e.meaning}({angle}) is NaN: an infinite angle has no value.", FOLLOW_INF, angle)


@explains("gamma", "gammaln", "lgamma", "loggamma", "digamma", "psi")
def _gamma(e: Evidence) -> Diagnosis | None:
    pole = e.first(lambda x: (x.real <= 0) & (x == np.round(x)))
    if pole is None:
        return None
    return e.say(
        f"{e.meaning}({pole}) is {number(e.result)}: it has poles at 0 and the negative integers.",
        "Keep the argument positive, for example by adding a small epsilon.",
        pole,
    )
