"""Register one rule under several of a framework's names, each with its own meaning."""

from collections.abc import Callable
from inspect import getfullargspec
from typing import Any

from tensorviz.ops.op import Hook
from tensorviz.ops.registry import rule
from tensorviz.ops.site import Site, Unsure

__all__ = ["builtin", "primitive"]


# These parameters of JAX's say where and how precisely to compute, and never from which elements.
_INCIDENTAL = ("sharding", "out_sharding", "accuracy", "precision", "preferred_element_type")


def _rules[R: Hook](framework: str, names: str, *, reads: bool = False) -> Callable[[R], R]:
    """Register a rule for each word of `names`, which is `name` or `name:meaning`."""

    def add(relate: R) -> R:
        for word in names.split():
            name, _, meaning = word.partition(":")
            rule(f"{framework}.{name}", meaning=meaning or name.lower(), reads=reads)(relate)
        return relate

    return add


def primitive[R: Hook](names: str, *, knows: str = "", reads: bool = False) -> Callable[[R], R]:
    """Register the rule of JAX primitives.

    `knows` lists the parameters that it allows for, besides those that it takes by keyword. Any
    other may come from a later JAX and mean anything, so the rule is then not trusted.
    """

    def add(relate: R) -> R:
        known = {*_INCIDENTAL, *knows.split(), *getfullargspec(relate).kwonlyargs}

        def guarded(site: Site, *operands: Any, **params: Any) -> Any:
            if unknown := params.keys() - known:
                raise Unsure(f"The parameters {sorted(unknown)} are not known.")
            return relate(site, *operands, **params)

        _rules("jax", names, reads=reads)(guarded)
        return relate

    return add


def builtin[R: Hook](names: str, *, reads: bool = False) -> Callable[[R], R]:
    """Register the rule of TFLite builtins."""
    return _rules("tflite", names, reads=reads)
