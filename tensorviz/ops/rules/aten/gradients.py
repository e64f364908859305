"""Say what a NaN or Inf in a backward op means for the forward op that the user wrote."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from tensorviz.ops.call import Call, Diagnosis, Index
from tensorviz.ops.causes.evidence import Evidence

__all__ = ["in_gradient"]

_INSIDE = "Clamp the argument a little inside its domain"
_EPSILON = "Add a small epsilon to the argument"
# Where a derivative divides by zero, and what to do, by autograd's name for the function.
_POLES = {
    "sqrt": ("The slope of sqrt at 0 is infinite", "Add a small epsilon under the root"),
    "pow": (
        "The slope of x ** p at 0 is infinite for p below 1",
        "Add a small epsilon to the base",
    ),
    "div": (
        "The slope of a quotient is infinite where the divisor is 0",
        "Keep the divisor from 0",
    ),
    "atan2": ("atan2 has no slope at (0, 0)", "Keep one of the arguments from 0"),
    "hypot": ("hypot has no slope at (0, 0)", "Keep one of the arguments from 0"),
    "std": ("The slope of std is infinite where all values are equal", "Use (var + eps).sqrt()"),
    "log1p": ("The slope of log1p at -1 is infinite", _INSIDE),
    "acosh": ("The slope of acosh at 1 is infinite", _INSIDE),
    "xlogy": ("The slope of xlogy at y = 0 is infinite", "Add a small epsilon to y"),
    **{f: (f"The slope of {f} at 0 is infinite", _EPSILON) for f in ("log", "log2", "log10")},
    **{
        f: (f"The slope of {f} at 1 and -1 is infinite", _INSIDE) for f in ("acos", "asin", "atanh")
    },
}
_REPEATED = {
    "linalgeigh": "Two eigenvalues are equal",
    "linalgeig": "Two eigenvalues are equal",
    "linalgsvd": "Two singular values are equal, or one is 0",
}
_SEPARATE = "Add a little noise to the matrix, or use the values alone, whose gradient is finite."
# The gradients of these are one op, which multiplies its first operand by the slope.
_SCALING = ("mse_loss", "smooth_l1_loss", "huber_loss", "sigmoid", "tanh", "gelu", "silu")
_DIVIDING = ("divide", "reciprocal", "rsqrt", "power")
_MASK_THE_INPUT = (
    "where and masks drop a value but not its slope: mask the input of {} too, as in "
    "f(torch.where(keep, x, 1.0))."
)


def in_gradient(
    node: str, call: Call, index: Index, output: int, gradients: Sequence[bool], found: Diagnosis
) -> Diagnosis:
    """Put before the arithmetic of a backward op what it means.

    `node` is autograd's name for the derivative. `gradients` tells which inputs flow back from the
    loss: the others belong to the slope.
    """
    name = re.sub(r"Backward\d*$", "", node.rpartition("::")[2])
    name = name.lower() if name.lower() in _POLES or node[-1].isdigit() else name
    e = Evidence(call, index, output)
    if e.size > (3 if e.meaning.endswith("loss_backward") else 2) or not e.size:
        return found
    with np.errstate(all="ignore"):
        zeros, infinite = list(e.find(lambda x: x == 0)), e.first(np.isinf)
        alone = len(list(e.find(np.isinf))) == 1
    if e.meaning.endswith("_backward") and e.nan and alone and infinite and infinite.at:
        name = e.meaning.removesuffix("_backward")
        if infinite.at[0] == 0 and name in _SCALING:
            told = f"An infinite gradient reaches {name} where its slope is 0, and inf * 0 is NaN."
            return dataclasses.replace(found, cause=told)
    flowing = [zero for zero in zeros if zero.at and gradients[zero.at[0]]]
    dropped = "The gradient that reaches it is 0, as for an element that is masked or unused"
    if e.meaning in _DIVIDING and name in _POLES and len(zeros) > len(flowing):
        fact, remedy = _POLES[name]
        if flowing:
            return _told(found, f"{fact}. {dropped}.", _MASK_THE_INPUT.format(name))
        return _told(found, f"{fact}.", f"{remedy}, or leave such elements out before {name}.")
    if e.meaning == "divide" and name in _REPEATED and len(zeros) > len(flowing):
        told = f"{_REPEATED[name]}, so the vectors have no derivative."
        return _told(found, told, _SEPARATE)
    if e.meaning == "divide" and name == "prod":
        told = "PyTorch finds the slope of prod by dividing the product by each factor."
        return _told(found, told, "Keep the product finite, or add logarithms instead.")
    if e.meaning == "multiply" and e.nan and infinite and infinite.at and zeros:
        if flowing:
            told = f"The slope of {name} is infinite here. {dropped}."
            return _told(found, told, _MASK_THE_INPUT.format(name))
        if gradients[infinite.at[0]]:
            return _told(found, f"An infinite gradient reaches {name} where its slope is 0.")
    return found


def _told(found: Diagnosis, meaning: str, hint: str | None = None) -> Diagnosis:
    return dataclasses.replace(found, cause=f"{meaning} {found.cause}", hint=hint or found.hint)
