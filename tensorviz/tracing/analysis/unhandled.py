"""For code with no result: the NaNs and Infs that it left behind and never dealt with."""

from collections.abc import Sequence

from tensorviz.ops import meaning
from tensorviz.tracing.model.history import History
from tensorviz.tracing.model.origin import Origin
from tensorviz.tracing.model.steps import InputStep, Step
from tensorviz.tracing.model.values import Value

__all__ = ["absorbs", "is_excused", "leftovers"]

_TESTS = ("isnan", "isinf", "isfinite")


def absorbs(step: Step) -> bool:
    """Tell whether a step that stayed finite dealt with its inputs, and did not merely peek."""
    if step.hidden or all(value.dtype.kind in "biu" for value in step.outputs):
        return False
    if meaning(step.name) in ("getitem", "item", "select", "slice"):
        by_mask = any(value.dtype.kind == "b" for value in step.inputs)
        return by_mask or 2 * step.outputs[0].size > step.inputs[0].size
    return not step.name.endswith("_like")


def leftovers(history: History) -> list[Value]:
    """Give the bad tensors at the ends of the run, the latest first.

    A tensor that fed a later bad one is left out, since that one speaks for it. So is one whose
    bad elements were used and did no harm.
    """
    used: set[Value] = set()
    tested: set[Value] = set()
    ends = []
    for step in reversed(history.troubled()):
        bad = [value for value in step.outputs if not value.finite]
        for value in bad:
            # A function's variables die with it, so there a result that nothing used counts.
            local = (
                step.by_name and step.location.function != "<module>" and value is step.outputs[0]
            )
            left = value.alive or value.shown or (local and value not in tested)
            if left and not value.handled and value not in used:
                ends.append(value)
        if isinstance(step, InputStep):
            continue
        if (
            step.views
            and bad
            and not any(v in used or v.handled or v in ends[-len(bad) :] for v in bad)
        ):
            continue
        if bad or absorbs(step):
            used.update(step.inputs)
        elif meaning(step.name) in _TESTS:
            tested.update(step.inputs)
    return ends


def is_excused(history: History, origin: Origin, ends: Sequence[Value]) -> bool:
    """Tell whether the leftovers that an origin reaches are no fault.

    Memory that was never read is none. Nor is an Inf that was put there on purpose, as a mask or a
    bound, and then used: to compare with, or to pick the largest.
    """
    if "empty" in origin.op:
        return True
    meant = origin.written or origin.op == "input" or meaning(origin.step.name).startswith("log")
    return origin.kind == "inf" and meant and all(_was_used(history, end) for end in ends)


def _was_used(history: History, value: Value) -> bool:
    maker = history.maker(value)
    return value.seen > value.maker or (maker is not None and maker.outputs[0].finite)
