"""Which steps some tensors descend from."""

from collections.abc import Callable, Sequence

from tensorviz.tracing.model import Step, Value

__all__ = ["lineage"]


def lineage(
    steps: Sequence[Step], wanted: set[Value], follows: Callable[[Step, Value], bool]
) -> list[Step]:
    """Give the steps that lead to the `wanted` values, oldest first.

    Going back, each input that `follows` accepts is added to `wanted`.
    """
    found = []
    for step in reversed(steps):
        if not wanted.isdisjoint(step.outputs):
            found.append(step)
            for value in step.inputs:
                if follows(step, value):
                    wanted.add(value)
    return found[::-1]
