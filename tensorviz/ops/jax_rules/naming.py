"""Register a rule under the names of JAX's primitives."""

from collections.abc import Callable
from typing import TypeVar

from tensorviz.ops.op import Hook
from tensorviz.ops.registry import rule

__all__ = ["primitive"]

_Rule = TypeVar("_Rule", bound=Hook)


def primitive(names: str, *, reads: bool = False) -> Callable[[_Rule], _Rule]:
    """Register a rule for each word of `names`: a primitive, or `primitive:meaning`."""

    def add(relate: _Rule) -> _Rule:
        for word in names.split():
            name, _, meaning = word.partition(":")
            rule(f"jax.{name}", meaning=meaning or name, reads=reads)(relate)
        return relate

    return add
