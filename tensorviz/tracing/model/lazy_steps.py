"""Note an op down as a tuple, and make its step only if somebody asks for it.

A small op takes less time than a `Step` takes to make, collect and free, and most steps of a
long run are never looked at. A draft is `(mark, name, *operands)`, with a `Value` for each tensor
and any other operand as it is. The history appends the value of its result.
"""

from typing import Any

from tensorviz.tracing.model.steps import NO_KEYWORDS, OPERAND, Step
from tensorviz.tracing.model.values import Value

__all__ = ["VIEWING", "LazyStep", "finished_step", "step_of"]

LazyStep = tuple[Any, ...]

# These may only view their first operand, so a large one is not read for them.
VIEWING = {"numpy.getitem"} | {
    f"numpy.{owner}{name}"
    for owner in ("", "ndarray.")
    for name in ("T", "mT", "reshape", "ravel", "transpose", "swapaxes", "squeeze", "item")
}


def step_of(lazy_step: LazyStep) -> Step:
    """Make the step of an op that has no result yet."""
    info, name, *args = lazy_step
    inputs: list[Value] = []
    for position, x in enumerate(args):
        if type(x) is Value:
            args[position] = OPERAND(len(inputs))
            inputs.append(x)
    if not info.keywords:
        return Step(info.location, name, tuple(args), NO_KEYWORDS, inputs)
    count = len(args) - len(info.keywords)
    kwargs = dict(zip(info.keywords, args[count:], strict=True))
    return Step(info.location, name, tuple(args[:count]), kwargs, inputs)


def finished_step(lazy_step: LazyStep) -> Step:
    """Make the step of a draft that ends with its result."""
    step = step_of(lazy_step[:-1])
    step.outputs = lazy_step[-1:]
    step.by_name = not (step.name in VIEWING and lazy_step[-1].shape)
    return step
