"""Remarks on a zero that stands for something too small to hold.

Each is checked against the exact result, because an op may share a meaning and yet compute
something else, as a division that rounds down does.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorviz.ops.call import Diagnosis
from tensorviz.ops.causes.arithmetic import FOLLOW_INF, described, is_zero
from tensorviz.ops.causes.evidence import Evidence, notices
from tensorviz.ops.causes.wording import is_float, limits, raise_epsilon

_SIGMOID = (
    " If this is a sigmoid, it has saturated to 0: compute from the logits z, where "
    "log(sigmoid(z)) is -logaddexp(0, -z)."
)


def _log(x: Any) -> Any:
    return np.log(np.abs(x))


# The number of operands, and the logarithm of the size of the exact result.
_LOG_SIZES: dict[str, tuple[int | None, Callable[[Any], Any]]] = {
    **dict.fromkeys(("cast", "assign"), (1, lambda x: _log(x[0]))),
    **dict.fromkeys(("multiply", "prod", "cumprod"), (None, lambda x: _log(x).sum())),
    "divide": (2, lambda x: _log(x[0]) - _log(x[1])),
    "reciprocal": (1, lambda x: -_log(x[0])),
    "square": (1, lambda x: 2 * _log(x[0])),
    "power": (2, lambda x: _log(x[0]) * x[1].real - np.angle(x[0]) * x[1].imag),
    "exp": (1, lambda x: x[0].real),
    "exp2": (1, lambda x: x[0].real * np.log(2)),
    "expit": (1, lambda x: -np.logaddexp(0, -x[0].real)),
}


def _log_size(e: Evidence) -> Any:
    """Return the logarithm of the size of the exact result, or NaN if that is unknown."""
    wide = [x.astype(np.clongdouble if x.dtype.kind == "c" else np.longdouble) for x in e.columns]
    if e.meaning == "softmax":
        lane, indices = wide[0].real, e.feeds[0].indices
        own = lane[(indices == e.index).all(1)] if indices.shape[1] == len(e.index) else lane[:0]
        return own[0] - np.logaddexp.reduce(lane) if len(own) else np.nan
    arity, log_size = _LOG_SIZES[e.meaning]
    return log_size(np.concatenate(wide)) if arity in (None, e.size) else np.nan


@notices(*_LOG_SIZES, "softmax")
def _underflow(e: Evidence) -> Diagnosis | None:
    if e.result != 0 or not is_float(e.dtype) or not e.size:
        return None
    if e.meaning != "softmax" and e.first(is_zero):
        return None
    what = f"The cast of {e.scalar(0, 0)}" if e.meaning in ("cast", "assign") else described(e)
    size, info, dtype = _log_size(e), limits(e.dtype), e.dtype.name
    if size == -np.inf:
        infinite = e.first(np.isinf)
        if infinite is None or e.meaning in ("softmax", "exp"):  # Those are masked on purpose.
            return None
        sigmoid = _SIGMOID if what in ("1 / inf", "reciprocal(inf)") else ""
        return e.say(f"{what} is 0 because of the Inf.", FOLLOW_INF + sigmoid, infinite)
    least = e.scalar(0, int(np.abs(e.columns[0]).argmin()))
    suspect = e.biggest() if "exp" in e.meaning else least
    hint = "Work with logarithms (log_softmax, logaddexp), rescale, or use a wider dtype."
    smallest, normal = np.longdouble(info.smallest_subnormal), np.longdouble(info.tiny)
    if size < np.log(smallest):
        why = f"the result is below the smallest {dtype}, {float(smallest):.2g}"
    elif "prod" in e.meaning and _log(e.columns[0].astype(complex)).cumsum().min() < np.log(normal):
        why = f"a partial product is too small for {dtype}"
    elif e.meaning == "multiply" and (lost := e.first(lambda x: np.abs(x) < smallest)):
        why = f"{lost} is itself below the smallest {dtype}"
    elif size < np.log(normal):  # XLA and GPUs flush subnormal numbers to zero.
        why = f"the result is below the smallest normal {dtype}, {float(normal):.2g}"
    else:
        return None
    return e.say(f"{what} underflows to 0: {why}.", hint, suspect)


@notices("maximum", "clip")
def _lost_floor(e: Evidence) -> Diagnosis | None:
    if e.result != 0 or not is_float(e.dtype) or not (floor := e.first(lambda x: x > 0)):
        return None
    if float(floor.value) >= float(limits(e.dtype).smallest_subnormal):
        return None
    return e.say(f"The floor of {floor} underflows to 0 in {e.dtype.name}.", raise_epsilon(e.dtype))
