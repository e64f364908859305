"""Causes that depend on the library function around an op, or on how its kernel behaves."""

import math
from dataclasses import replace

import numpy as np

from tensorviz.ops.call import Diagnosis
from tensorviz.ops.causes.evidence import Evidence
from tensorviz.ops.causes.wording import number

__all__ = ["FILLING", "in_jax_function", "in_tflite"]

# JAX's primitives that can make a tensor of one constant.
FILLING = frozenset({"jax.broadcast_in_dim", "jax.convert_element_type", "jax.stage", "jax.copy"})
_GIVING_UP = {
    "var": "ddof leaves no degrees of freedom, or there are no values",
    "std": "ddof leaves no degrees of freedom, or there are no values",
    "segment_max": "the segment is empty",
    "segment_min": "the segment is empty",
    "expm": "the matrix is too large for max_squarings",
}


def in_tflite(found: Diagnosis, e: Evidence) -> Diagnosis:
    """Explain an Inf that one of TFLite's kernels made of a NaN."""
    if not e.nan and (nan := e.first(np.isnan)):
        cause = f"Its kernel was given a NaN, and clamped it to {number(e.result)}."
        return e.say(cause, "Follow the NaN back.", nan)
    return found


def in_jax_function(found: Diagnosis, e: Evidence, within: str) -> Diagnosis:
    """Explain a primitive in terms of the JAX function that the user called."""
    if "softmax" in within and found.operands == (-math.inf, -math.inf):
        return replace(
            found,
            cause=f"Every value in this {within} is -inf, so subtracting their maximum is "
            "inf - inf.",
            hint="The whole row is masked: leave one position open, or mask with a finite number.",
        )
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
