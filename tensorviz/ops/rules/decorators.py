"""Register one rule under several of a framework's names, each with its own meaning."""

from collections.abc import Callable
from inspect import getfullargspec
from typing import Any, TypeVar

from tensorviz.ops.op import Hook
from tensorviz.ops.registry import rule
from tensorviz.ops.site import Site, Unsure

__all__ = ["builtin", "primitive"]

_Rule = TypeVar("_Rule", bound=Hook)

# These parameters of JAX's say where and how precisely to compute, and never from which elements.
_INCIDENTAL = ("sharding", "out_sharding", "accuracy", "precision", "preferred_element_type")


def _rules(framework: str, names: str, *, reads: bool = False) -> Callable[[_Rule], _Rule]:
    """Register a rule for each word of `names`, which is `name` or `name:meaning`."""

    def add(relate: _Rule) -> _Rule:
        for word in names.split():
            name, _, meaning = word.partition(":")
            rule(f"{framework}.{name}", meaning=meaning or name.lower(), reads=reads)(relate)
        return relate

    return add


def primitive(names: str, *, knows: str = "", reads: bool = False) -> Callable[[_Rule], _Rule]:
    """Register the rule of JAX primitives.

    `knows` lists the parameters that it allows for, besides those that it takes by keyword. Any
    other may come from a later JAX and mean anything, so the rule is then not trusted.
    """

    def add(relate: _Rule) -> _Rule:
        known = {*_INCIDENTAL, *knows.split(), *getfullargspec(relate).kwonlyargs}

        def guarded(site: Site, *operands: Any, **params: Any) -> Any:
            if unknown := params.keys() - known:
                raise Unsure(f"The parameters {sorted(unknown)} are not known.")
            return relate(site, *operands, **params)

        _rules("jax", names, reads=reads)(guarded)
        return relate

    return add


def builtin(names: str, *, reads: bool = False) -> Callable[[_Rule], _Rule]:
    """Register the rule of TFLite builtins."""
    return _rules("tflite", names, reads=reads)
