"""Record an op as a tuple, and make its `Step` only if somebody asks for it.

A small op takes less time than a `Step` takes to make, collect and free, and most steps of a
long run are never looked at.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.steps import NO_KEYWORDS, OPERAND, Step
from tensorviz.tracing.model.values import Value

__all__ = ["VIEWING", "LazyOp", "LazyStep", "OpInfo", "finished_step", "step_of"]


@dataclass(frozen=True, eq=False, slots=True)
class OpInfo:
    """What is known of an op before it runs. A call's operands end with its keywords' values."""

    location: Location
    name: str = ""
    starred: Sequence[bool] = ()
    keywords: Sequence[str | None] = ()


# After the op's name come its operands, with a `Value` for each tensor. Once it has run, the
# value of its result is added.
LazyOp = tuple[OpInfo, str, *tuple[object, ...]]
LazyStep = tuple[OpInfo, str, *tuple[object, ...], Value]

# These may only view their first operand, so a large one is not read for them.
VIEWING = {"numpy.getitem"} | {
    f"numpy.{owner}{name}"
    for owner in ("", "ndarray.")
    for name in ("T", "mT", "reshape", "ravel", "transpose", "swapaxes", "squeeze", "item")
}


def step_of(lazy: LazyOp) -> Step:
    """Make the step of an op that has no result yet."""
    info, name, *args = lazy
    inputs: list[Value] = []
    for position, x in enumerate(args):
        if type(x) is Value:
            args[position] = OPERAND(len(inputs))
            inputs.append(x)
    if not info.keywords:
        return Step(info.location, name, tuple(args), NO_KEYWORDS, inputs)
    count = len(args) - len(info.keywords)
    kwargs = dict(zip(map(str, info.keywords), args[count:], strict=True))
    return Step(info.location, name, tuple(args[:count]), kwargs, inputs)


def finished_step(lazy: LazyStep) -> Step:
    """Make the step of an op that ends with its result."""
    step = step_of(lazy[:-1])
    step.outputs = (lazy[-1],)
    step.by_name = not (step.name in VIEWING and lazy[-1].shape)
    return step
