"""How the recorder treats an object, by its type. Nothing here runs the object's own code."""

import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.dtypes import is_numeric
from tensorviz.core.tensor.tensor import Tensor

__all__ = [
    "FRAMEWORK",
    "FRAMEWORKS",
    "KIND",
    "TENSORS",
    "Kind",
    "array_in",
    "attributes",
    "contents",
    "is_container",
    "is_stateless",
]


class Kind:
    """The kinds. An enum's members would take longer to look up than a small op takes to run."""

    PLAIN = "a constant that holds no floats: an int, a string, a dtype"
    FLOAT = "a Python float or complex number, followed by its identity"
    SCALAR = "a NumPy scalar"
    ARRAY = "an ndarray with NumPy's own behaviour"
    WRAPPER = "a tv.Tensor"
    FOREIGN = "a tensor whose ops have no rules: pandas, xarray, a subclass of ndarray"
    FRAMEWORK = "an object of a framework that has its own recorder"
    SEQUENCE = "a list or a tuple"
    MAPPING = "a dict"
    OTHER = "anything else"


TENSORS = frozenset({Kind.SCALAR, Kind.ARRAY, Kind.WRAPPER, Kind.FOREIGN})

_PLAIN = (int, str, bytes, range, slice, np.dtype, np.bool_, types.NoneType, types.EllipsisType)
# Objects of these packages hold no floats from earlier in the run.
_STATELESS = ("_io.", "gzip.", "io.", "numpy.random.", "pathlib.", "random.", "re.", "tempfile.")
_CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, np.ufunc)
# The frameworks that have a back end, by the packages that their classes come from.
FRAMEWORKS = {"jax": "jax", "jaxlib": "jax", "torch": "torch"}
_FOREIGN = {("pandas", "NDFrame"), ("xarray", "DataArray")}


class _ByType(dict[type, str]):
    def __init__(self, classify: Callable[[type], str]) -> None:
        self._classify = classify

    def __missing__(self, cls: type) -> str:
        if len(self) > 2**12:  # Classes can be made in a loop.
            self.clear()
        self[cls] = self._classify(cls)
        return self[cls]


def _framework_of(cls: type) -> str:
    packages = (str(base.__module__).partition(".")[0] for base in cls.__mro__ or ())
    return next((FRAMEWORKS[package] for package in packages if package in FRAMEWORKS), "")


def _classify(cls: type) -> str:
    exact = {
        float: Kind.FLOAT,
        complex: Kind.FLOAT,
        list: Kind.SEQUENCE,
        tuple: Kind.SEQUENCE,
        dict: Kind.MAPPING,
        np.ndarray: Kind.ARRAY,
        np.memmap: Kind.ARRAY,
    }
    bases = {(str(base.__module__).partition(".")[0], base.__name__) for base in cls.__mro__ or ()}
    if cls in exact:
        return exact[cls]
    if issubclass(cls, _PLAIN):
        return Kind.PLAIN
    if issubclass(cls, np.generic):
        return Kind.SCALAR if is_numeric(np.dtype(cls)) else Kind.PLAIN
    if issubclass(cls, Tensor):
        return Kind.WRAPPER
    if issubclass(cls, np.ndarray) or bases & _FOREIGN:
        return Kind.FOREIGN
    return Kind.FRAMEWORK if FRAMEWORK[cls] else Kind.OTHER


KIND: Mapping[type, str] = _ByType(_classify)
FRAMEWORK: Mapping[type, str] = _ByType(
    _framework_of
)  # that a class or its base comes from, if any


def array_in(x: Any) -> NDArray[Any] | None:
    """Give the numeric ndarray that an array or a `Tensor` is."""
    kind = KIND[type(x)]
    if kind is Kind.WRAPPER and not x.is_placeholder:
        x, kind = x.array, Kind.ARRAY
    return x if kind is Kind.ARRAY and is_numeric(x.dtype) else None


def is_container(x: Any) -> bool:
    """Tell whether an object only stores others, so that what comes out is what went in."""
    return issubclass(type(x), dict | list | tuple | deque | set | frozenset)


def is_stateless(x: Any) -> bool:
    """Tell whether an object is sure not to carry a NaN from one call to another."""
    return issubclass(type(x), _CODE) or f"{type(x).__module__}.".startswith(_STATELESS)


def attributes(each: Any) -> dict[str, Any]:
    """Give an object's own attributes, past any `__getattr__`."""
    try:
        found = object.__getattribute__(each, "__dict__")
    except Exception:  # `__dict__` may be missing, or a proxy's property.
        return {}
    return found if type(found) is dict else {}


def contents(each: Any, most: int) -> Iterator[Any]:
    """Give the first items of a built-in container, or the attributes of any other object."""
    cls = type(each)
    if issubclass(cls, dict):
        return islice(dict.values(each), most)
    for base in (list, tuple, deque):
        if issubclass(cls, base):
            return islice(base.__iter__(each), most)
    return islice(() if issubclass(cls, _CODE) else attributes(each).values(), most)
