"""NumPy spells most ops in several ways."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from tensorviz.ops.families import Composed, Family, Reshape
from tensorviz.ops.site import Site

__all__ = ["both", "flattened", "function_of", "functions", "methods", "name_of"]


def functions(names: str, module: str = "numpy") -> list[str]:
    """Return the op names of a module's functions, given in one string."""
    return [f"{module}.{name}" for name in names.split()]


def methods(names: str) -> list[str]:
    """Return the op names of methods of `ndarray`."""
    return functions(names, "numpy.ndarray")


def both(names: str) -> list[str]:
    """Return the op names of functions that are also methods with the same arguments."""
    return functions(names) + methods(names)


def name_of(site: Site) -> str:
    """Return the op's name without its module."""
    return site.call.op.rpartition(".")[2]


def function_of(site: Site) -> Callable[..., Any]:
    """Return the NumPy function or method that was called."""
    function: Callable[..., Any] = resolve_name(site.call.op.replace(".", ":", 1))
    return function


def flattened(relation: Family, shape: tuple[int, ...]) -> Family:
    """Let a relation on a 1-D slot take any shape, as NumPy does for `axis=None`."""
    (flat,) = relation.shapes
    return relation if shape == flat else Composed(relation, [Reshape(shape, flat)])
