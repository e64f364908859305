"""For code with no result: the NaNs and Infs that it never dealt with."""

from collections.abc import Sequence

from tensorviz.ops import meaning
from tensorviz.tracing.model import History, Origin, Step, StepKind, Value

__all__ = ["absorbs", "is_excused", "unhandled"]

_TESTS = ("isnan", "isinf", "isfinite")


def absorbs(step: Step) -> bool:
    """Tell whether a step with finite outputs used up its inputs, and did not just sample them."""
    if step.hidden or all(value.dtype.kind in "biu" for value in step.outputs):
        return False
    if meaning(step.name) in ("getitem", "item", "select", "slice"):
        by_mask = any(value.dtype.kind == "b" for value in step.inputs)
        return by_mask or 2 * step.outputs[0].size > step.inputs[0].size
    return not step.name.endswith("_like")


def unhandled(history: History) -> list[Value]:
    """Give the non-finite tensors that nothing dealt with, the latest first.

    A tensor that fed a later non-finite one is left out, since the later one leads back to it. So
    is one whose NaNs or Infs were used without reaching an output.
    """
    tables = history.tables
    used = set(tables.handled)
    tested: set[Value] = set()
    ends = []
    for step in reversed(history.nonfinite()):
        bad = [value for value in step.outputs if not value.finite]
        for value in bad:
            # Local variables die with their function, so there an unused result counts.
            local = (
                step.by_name and step.location.function != "<module>" and value is step.outputs[0]
            )
            left = (
                value in tables.alive or value in tables.escaped or (local and value not in tested)
            )
            if left and value not in used:
                ends.append(value)
        if step.kind is StepKind.INPUT:
            continue
        if step.views and bad and not any(v in used or v in ends[-len(bad) :] for v in bad):
            continue
        if bad or absorbs(step):
            used.update(step.inputs)
        elif meaning(step.name) in _TESTS:
            tested.update(step.inputs)
    return ends


def is_excused(history: History, origin: Origin, ends: Sequence[Value]) -> bool:
    """Tell whether the unhandled tensors that an origin reaches are harmless.

    Uninitialised memory that was never read is harmless. So is an Inf that was put there on
    purpose, as a mask or a bound, and then used: to compare with, or to pick the largest.
    """
    if "empty" in origin.op:
        return True
    meant = origin.written or origin.op == "input" or meaning(origin.step.name).startswith("log")
    return origin.kind == "inf" and meant and all(_was_used(history, end) for end in ends)


def _was_used(history: History, value: Value) -> bool:
    maker = history.maker(value)
    return value.last_use > value.maker or (maker is not None and maker.outputs[0].finite)
