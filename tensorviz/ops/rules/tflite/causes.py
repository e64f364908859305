"""What TFLite's kernels and integers make of a value that does not fit."""

import numpy as np

from tensorviz.ops import Diagnosis, meaning, registered
from tensorviz.ops.causes import Evidence, notices, number
from tensorviz.ops.rules.tflite import (
    computing,  # noqa: F401 (for their meanings)
    moving,  # noqa: F401 (for their meanings)
)

__all__ = ["FLOAT32_MAX"]

FLOAT32_MAX = np.finfo(np.float32).max

_MEANINGS = {meaning(op.name) for op in registered() if op.name.startswith("tflite.")}


@notices(*sorted(_MEANINGS))
def _clamped(e: Evidence) -> Diagnosis | None:
    """A quantised output carries `limits`: the real values that its extreme integers stand for."""
    if not e.call.op.startswith("tflite."):
        return None
    if (limits := getattr(e.tensor, "limits", None)) and e.result and e.result in limits:
        low, high = map(number, limits)
        source = e.first(np.isnan) or e.biggest()
        given = f" It was given {source}." if e.size == 1 else ""
        return e.say(
            f"{number(e.result)} is the end of this quantised tensor's range, {low} to {high}, "
            f"so it has probably saturated.{given}",
            "Calibrate the quantisation on data that covers such values, or keep this op in float.",
            source,
        )
    if e.dtype == np.float32 and abs(e.result) == FLOAT32_MAX:
        return e.say(
            f"{number(e.result)} is the largest float32, to which some kernels clamp an Inf.",
            "Treat it as an overflow or a division by zero.",
            e.biggest(),
        )
    return None
