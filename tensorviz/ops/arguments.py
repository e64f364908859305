"""The one walk over a call's arguments, which may be nested in lists, tuples, dicts and slices."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorviz.ops.call import Operand, Recorded

__all__ = ["leaves", "loaded", "map_leaves"]


def map_leaves(function: Callable[[Any], Any], argument: Any) -> Any:
    """Copy an argument, with `function` applied to everything in it that is not a container."""
    if isinstance(argument, list | tuple):
        items = [map_leaves(function, item) for item in argument]
        return items if isinstance(argument, list) else tuple(items)
    if isinstance(argument, slice):
        return slice(*map_leaves(function, (argument.start, argument.stop, argument.step)))
    if isinstance(argument, dict):
        return {name: map_leaves(function, item) for name, item in argument.items()}
    return function(argument)


def leaves(argument: Any) -> Iterator[Any]:
    """Give everything in an argument that is not a container."""
    found: list[Any] = []
    map_leaves(found.append, argument)
    return iter(found)


def loaded(argument: Any, inputs: Sequence[Recorded]) -> Any:
    """Give an argument as it was passed, with values in place of its operands."""
    return map_leaves(
        lambda x: inputs[x.position].load()[()] if type(x) is Operand else x, argument
    )
