"""Note an op down as a tuple, and make its step only if somebody asks for it.

A small op takes less time than a `Step` takes to make, collect and free, and most steps of a
long run are never looked at. A draft is `(mark, name, *operands)`, with a `Value` for each tensor
and any other operand as it is. The history appends the value of its result.
"""

from typing import Any

from tensorviz.tracing.steps import NO_KEYWORDS, OPERAND, Step
from tensorviz.tracing.values import Value

__all__ = ["VIEWING", "Draft", "finished_step", "step_of"]

Draft = tuple[Any, ...]

# These may only view their first operand, so a large one is not read for them.
VIEWING = {"numpy.getitem"} | {
    f"numpy.{owner}{name}"
    for owner in ("", "ndarray.")
    for name in ("T", "mT", "reshape", "ravel", "transpose", "swapaxes", "squeeze", "item")
}


def step_of(draft: Draft) -> Step:
    """Make the step of an op that has no result yet."""
    mark, name, *args = draft
    inputs: list[Value] = []
    for position, x in enumerate(args):
        if type(x) is Value:
            args[position] = OPERAND(len(inputs))
            inputs.append(x)
    if not mark.keywords:
        return Step(mark.place, name, tuple(args), NO_KEYWORDS, inputs)
    count = len(args) - len(mark.keywords)
    kwargs = dict(zip(mark.keywords, args[count:], strict=True))
    return Step(mark.place, name, tuple(args[:count]), kwargs, inputs)


def finished_step(draft: Draft) -> Step:
    """Make the step of a draft that ends with its result."""
    step = step_of(draft[:-1])
    step.outputs = draft[-1:]
    step.by_name = not (step.name in VIEWING and draft[-1].shape)
    return step
