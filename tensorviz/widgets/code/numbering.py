"""A trace's steps by number. The op that raised, if one did, is one more after the last."""

from numbers import Integral

from tensorviz.core.errors import BadIndexError, BadTypeError
from tensorviz.core.sources.text import count_text
from tensorviz.tracing.analysis.trace import Trace
from tensorviz.tracing.model import Step

__all__ = ["check_step", "count_steps", "step_at"]


def count_steps(trace: Trace) -> int:
    """Give the number of steps that can be shown."""
    return len(trace.steps) + (trace.failed is not None)


def check_step(trace: Trace, number: object) -> int:
    """Give a step's number, counted from the front."""
    if isinstance(number, bool) or not isinstance(number, Integral):
        raise BadTypeError(f"A step is given by its number, not by {number!r}.")
    count = count_steps(trace)
    if not -count <= int(number) < count:
        raise BadIndexError(
            f"There is no step {number}: the trace has {count_text(count, 'step')}."
        )
    return int(number) % count


def step_at(trace: Trace, number: int) -> Step:
    """Give the step of a number that has been checked."""
    return trace.failed if trace.failed and number == len(trace.steps) else trace.steps[number]
