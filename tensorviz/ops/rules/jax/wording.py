"""Speak of the function that the user called, where the primitive alone would puzzle."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tensorviz.core.errors import NotKeptError
from tensorviz.ops.call import Diagnosis
from tensorviz.ops.causes import Evidence, number
from tensorviz.ops.rules.jax.pointwise import FILLING
from tensorviz.tracing.backends.jax.source_info import Mode, SourceInfo

__all__ = ["reword"]

_KEEP_AWAY = "Keep the op's input away from that point, with a small epsilon."
_GUARD_INPUT = (
    "If where discards this element, that is too late for the gradient: give the op a safe input "
    "too, as in where(ok, f(where(ok, x, 1)), 0)."
)
_SLOPES = {
    "sqrt": "The slope of sqrt at 0 is infinite",
    "cbrt": "The slope of cbrt at 0 is infinite",
    "rsqrt": "The slope of rsqrt at 0 is infinite",
    "log": "The slope of log at 0 is infinite",
    "asin": "The slope of arcsin at -1 and 1 is infinite",
    "acos": "The slope of arccos at -1 and 1 is infinite",
    "acosh": "The slope of arccosh at 1 is infinite",
    "atan2": "arctan2 has no slope at (0, 0)",
}
_SPECTRA = {"eigh": "eigenvalues", "eig": "eigenvalues", "svd": "singular values"}
_GIVING_UP = {
    "var": "ddof leaves no degrees of freedom, or there are no values",
    "std": "ddof leaves no degrees of freedom, or there are no values",
    "segment_max": "the segment is empty",
    "segment_min": "the segment is empty",
    "expm": "the matrix is too large for max_squarings",
}


def reword(found: Diagnosis, e: Evidence, site: SourceInfo) -> Diagnosis:
    """Give the shared diagnosis of a primitive's element, in the terms of its site."""
    within = site.within.strip("_")
    if site.mode is Mode.DERIVATIVE:
        return _of_slope(found, within if "custom_" in site.slope_of else site.slope_of)
    if "softmax" in within and found.operands == (-math.inf, -math.inf):
        return replace(
            found,
            cause=f"Every value in this {within} is -inf, so subtracting their maximum is "
            "inf - inf.",
            hint="The whole row is masked: leave one position open, or mask with a finite number.",
        )
    with suppress(NotKeptError):
        if "tested" in e.call.kwargs and not e.nan and (nan := e.first(np.isnan)):
            cause = f"{within or 'where'} was given a NaN, and returns {number(e.result)} for it."
            return e.say(cause, "Follow the NaN back.", nan)
    chosen = e.call.op == "jax.select_n" and within not in ("", "where", "select", "select_n")
    filled = e.call.op in FILLING and within in _GIVING_UP
    if (chosen or filled) and found.suspect is None and found.operands:
        why = _GIVING_UP.get(within, "it has no finite answer for these arguments")
        return replace(
            found,
            cause=f"{within} returns {found.operands[0]} on purpose here: {why}.",
            hint=f"Check the arguments of {within} against the range that it accepts.",
        )
    return found


def _of_slope(found: Diagnosis, op: str) -> Diagnosis:
    pole = 0 in found.operands
    if pole and op in _SPECTRA:
        return replace(
            found,
            cause=f"The derivative of {op} divides by the gap between two {_SPECTRA[op]}, and "
            f"here they are equal: {found.cause}",
            hint=f"Use only the {_SPECTRA[op]}, or part them with a small uneven diagonal.",
        )
    lead = (pole and _SLOPES.get(op)) or (op and f"The derivative of {op} is not finite here")
    return replace(
        found,
        cause=f"{lead}: {found.cause}" if lead else found.cause,
        hint=f"{_KEEP_AWAY if lead else found.hint} {_GUARD_INPUT}" if pole else found.hint,
    )
