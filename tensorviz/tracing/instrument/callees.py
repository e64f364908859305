"""Name what is being called, the way that the op registry does."""

import functools
from collections import deque
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from tensorviz.core.stats.locate import locate
from tensorviz.core.stats.summary import summary
from tensorviz.core.tensor.tensor import Tensor
from tensorviz.tracing.instrument.type_kinds import KIND, Kind, attributes

__all__ = ["ITERATING", "is_lasting", "name_of", "package_of", "unbind"]

ITERATING = frozenset(
    f"builtins.{name}"
    for name in ("enumerate", "filter", "iter", "list", "map", "reversed", "sorted", "tuple", "zip")
) | {"builtins.list.extend", "collections.deque.extend"}
_RECORDED_BUILTINS = {
    "abs",
    "complex",
    "divmod",
    "eval",
    "float",
    "max",
    "min",
    "pow",
    "round",
    "sum",
}
_SHAPE_ONLY = {"numpy.shape", "numpy.ndim", "numpy.size", "numpy.errstate", "numpy.finfo"}
_CONTAINERS = (list, tuple, dict, set, frozenset, deque, str, bytes, int)
# Calls that only look at tensors.
_LOOKING = ("tensorviz.widgets", "tensorviz.tracing", summary.__module__, locate.__module__)


def unbind(function: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Split a bound method or a partial into a function and the arguments that it already has."""
    cls = type(function)
    if cls is MethodType:
        return function.__func__, (function.__self__,), {}
    if cls is BuiltinFunctionType:
        owner = function.__self__
        if owner is not None and type(owner) is not ModuleType and not isinstance(owner, type):
            if type(owner) is np.ufunc:
                return f"{name_of(owner)}.{function.__name__}", (), {}
            kind = KIND[type(owner)]
            array_like = kind is Kind.ARRAY or kind is Kind.SCALAR
            method = getattr(np.ndarray if array_like else type(owner), function.__name__, function)
            return method, (owner,), {}
    if cls is functools.partial:
        if type(forwarded := vars(function).get("__wrapped__")) is MethodDescriptorType:
            # This is how a Tensor forwards ndarray's methods.
            return forwarded, function.args[-1:], {}
        inner, args, kwargs = unbind(function.func)
        return inner, args + function.args, kwargs | function.keywords
    return function, (), {}


def name_of(function: Any) -> str:
    """Give a name such as `numpy.linalg.norm`, or nothing for a call that only moves objects."""
    if type(function) is str:
        return function
    if type(function) is np.ufunc:
        name = function.__name__
        return f"numpy.{name}" if getattr(np, name, None) is function else f"ufunc.{name}"
    if type(function) is MethodDescriptorType:
        owner = function.__objclass__
        name = f"{_public(owner.__module__)}.{owner.__name__}.{function.__name__}"
        return "" if issubclass(owner, _CONTAINERS) and name not in ITERATING else name
    named = (
        function if is_lasting(function) and hasattr(function, "__qualname__") else type(function)
    )
    module = str(
        getattr(named, "__module__", None)
        or ("__main__" if type(named) is FunctionType else "builtins")
    )
    name = f"{_public(module)}.{named.__qualname__}"
    if module == "builtins":
        return name if name in ITERATING or named.__name__ in _RECORDED_BUILTINS else ""
    if module == Tensor.__module__:
        return f"tensorviz.{named.__qualname__}"
    return "" if name in _SHAPE_ONLY or module.startswith(_LOOKING) else name


def package_of(x: Any) -> str:
    """Name the package that defines an object, even if it wraps a function from another."""
    if type(x) is FunctionType:
        module = x.__globals__.get("__name__")
    else:
        module = (x if issubclass(type(x), type) else type(x)).__module__
    return str(module).partition(".")[0]


def is_lasting(function: Any) -> bool:
    """Tell whether a callee is a function or a class, and not an object with state."""
    cls = type(function)
    if issubclass(cls, type | np.ufunc | MethodDescriptorType | str):
        return True
    return "__qualname__" in attributes(function) or cls.__name__.endswith(
        ("_or_method", "function")
    )


def _public(module: str) -> str:
    """Drop the private parts: `scipy.special._logsumexp` is `scipy.special`."""
    first, *rest = module.split(".")
    return ".".join([first, *(part for part in rest if not part.startswith("_"))])
