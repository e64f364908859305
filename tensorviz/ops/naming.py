"""Register one rule under several of a framework's names, each with its own meaning."""

from collections.abc import Callable
from typing import TypeVar

from tensorviz.ops.op import Hook
from tensorviz.ops.registry import rule

__all__ = ["builtin", "primitive"]

_Rule = TypeVar("_Rule", bound=Hook)


def _rules(framework: str, names: str, *, reads: bool = False) -> Callable[[_Rule], _Rule]:
    """Register a rule for each word of `names`, which is `name` or `name:meaning`."""

    def add(relate: _Rule) -> _Rule:
        for word in names.split():
            name, _, meaning = word.partition(":")
            rule(f"{framework}.{name}", meaning=meaning or name.lower(), reads=reads)(relate)
        return relate

    return add


def primitive(names: str, *, reads: bool = False) -> Callable[[_Rule], _Rule]:
    """Register the rule of JAX primitives."""
    return _rules("jax", names, reads=reads)


def builtin(names: str, *, reads: bool = False) -> Callable[[_Rule], _Rule]:
    """Register the rule of TFLite builtins."""
    return _rules("tflite", names, reads=reads)
