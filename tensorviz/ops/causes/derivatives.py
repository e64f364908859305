"""What a NaN or Inf in a backward op means for the forward op that the user wrote."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from tensorviz.ops.call import Diagnosis
from tensorviz.ops.causes.evidence import Evidence

__all__ = ["in_autograd", "in_jax_derivative"]

_INSIDE = "Clamp the argument a little inside its domain"
_EPSILON = "Add a small epsilon to the argument"
# Where a derivative divides by zero, and what to do, by the function's name.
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
    **{f: (f"{f} has no slope at (0, 0)", "Keep one argument from 0") for f in ("atan2", "hypot")},
    "std": ("The slope of std is infinite where all values are equal", "Use (var + eps).sqrt()"),
    "log1p": ("The slope of log1p at -1 is infinite", _INSIDE),
    "acosh": ("The slope of acosh at 1 is infinite", _INSIDE),
    "xlogy": ("The slope of xlogy at y = 0 is infinite", "Add a small epsilon to y"),
    **{f: (f"The slope of {f} at 0 is infinite", _EPSILON) for f in ("log", "log2", "log10")},
    **{f: (f"The slope of {f} at 0 is infinite", _EPSILON) for f in ("cbrt", "rsqrt")},
    **{
        f: (f"The slope of {f} at 1 and -1 is infinite", _INSIDE) for f in ("acos", "asin", "atanh")
    },
}
_REPEATED = {
    **dict.fromkeys(("eig", "eigh"), ("Two eigenvalues are equal", "eigenvalues")),
    "svd": ("Two singular values are equal, or one is 0", "singular values"),
}
_SEPARATE = (
    "Add small random jitter to the diagonal, or use the values alone, whose gradient is finite."
)
# The gradients of these are one op, which multiplies its first operand by the slope.
_SCALING = ("mse_loss", "smooth_l1_loss", "huber_loss", "sigmoid", "tanh", "gelu", "silu")
_DIVIDING = ("divide", "reciprocal", "rsqrt", "power")
# JAX's derivative of these divides the gradient, in an op that does not name its primitive.
_ONE_DIVISION = ("log", "log1p", "atanh")
_MASK_THE_INPUT = (
    "where and masks drop a value but not its slope: mask the input of {} too, as in "
    "f({}where(keep, x, 1.0))."
)


def in_autograd(found: Diagnosis, e: Evidence, node: str, gradients: Sequence[bool]) -> Diagnosis:
    """Explain one of PyTorch's backward ops in terms of its forward op.

    `node` is autograd's name for the derivative. `gradients` tells which inputs flow back from the
    loss: the others belong to the slope.
    """
    name = re.sub(r"Backward\d*$", "", node.rpartition("::")[2])
    name = name.lower() if name.lower() in _POLES or node[-1].isdigit() else name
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
    if e.meaning in _DIVIDING and len(zeros) > len(flowing):
        if name in _POLES and flowing:
            return _told(
                found, f"{_POLES[name][0]}. {dropped}.", _MASK_THE_INPUT.format(name, "torch.")
            )
        if singular := _at_singularity(found, name.removeprefix("linalg")):
            return singular
    if e.meaning == "divide" and name == "prod":
        told = "PyTorch finds the slope of prod by dividing the product by each factor."
        return _told(found, told, "Keep the product finite, or add logarithms instead.")
    if e.meaning == "multiply" and e.nan and infinite and infinite.at and zeros:
        if flowing:
            told = f"The slope of {name} is infinite here. {dropped}."
            return _told(found, told, _MASK_THE_INPUT.format(name, "torch."))
        if gradients[infinite.at[0]]:
            return _told(found, f"An infinite gradient reaches {name} where its slope is 0.")
    return found


def in_jax_derivative(found: Diagnosis, e: Evidence, name: str, function: str) -> Diagnosis:
    """Do the same for a part of the derivative of the primitive `name`, in a call of `function`."""
    if not name and function in _ONE_DIVISION and e.meaning == "divide":
        name = function
    zero = 0 in found.operands
    # These have other infinite factors, so a 0 proves nothing unless it is divided by.
    at_pole = zero and (name not in ("div", "pow") or e.meaning in _DIVIDING)
    told = _at_singularity(found, name) if at_pole else None
    if told is None:
        told = _told(found, f"The derivative of {name} is not finite here.") if name else found
    if not zero or name in _REPEATED:
        return told
    hint = f"{told.hint} {_MASK_THE_INPUT.format(name or 'the op', 'jnp.')}"
    return dataclasses.replace(told, hint=hint)


def _at_singularity(found: Diagnosis, name: str) -> Diagnosis | None:
    if name in _POLES:
        fact, remedy = _POLES[name]
        return _told(found, f"{fact}.", f"{remedy}, or leave such elements out before {name}.")
    if name in _REPEATED:
        fact, values = _REPEATED[name]
        told = f"{fact}: the vectors' derivative divides by the gap between two {values}."
        return _told(found, told, _SEPARATE)
    return None


def _told(found: Diagnosis, meaning: str, hint: str | None = None) -> Diagnosis:
    return dataclasses.replace(found, cause=f"{meaning} {found.cause}", hint=hint or found.hint)
