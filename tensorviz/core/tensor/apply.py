"""Call a user's function on every element: in Python, or compiled when that gives the same."""

import builtins
import dis
import functools
import inspect
import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.dtypes import plain_dtype
from tensorviz.core.errors import BadTypeError, BadValueError
from tensorviz.core.jit import start_numba
from tensorviz.core.tensor.chunks import write_runs
from tensorviz.core.tensor.writing import is_float

__all__ = ["apply", "holds"]

Function = Callable[[Any], Any]
Path = tuple[str, ...]

# Python gets through about this many elements in the time that compiling takes, or less.
_WORTH_COMPILING = 2**19
_WORTH_CALLING = 2**10
_PYTHON_BLOCK = 2**16


def apply(function: Function, array: NDArray[Any]) -> NDArray[Any]:
    """Give the results in the array's dtype if that holds them, and truth values as bool."""
    _check_callable(function)
    compiled = _run_compiled(function, array, None)
    if compiled is not None:
        return compiled
    results = _run_in_python(function, array)
    kinds = {_kind_of(kind) for kind in set(map(type, results.ravel()))}
    if not kinds:
        return array.copy()
    kind = max(kinds, key="bifc".index)
    dtype = _result_dtype(kind, array.dtype)
    if kind != "i" or dtype.kind not in "iu":
        with np.errstate(over="ignore"):
            return results.astype(np.complex128 if kind == "c" else np.longdouble).astype(dtype)
    exact = np.array(list(map(int, results.ravel())), object).reshape(array.shape)
    low, high = exact.min(), exact.max()
    for candidate in (dtype, np.dtype(np.int64), np.dtype(np.uint64)):
        if np.iinfo(candidate).min <= low and high <= np.iinfo(candidate).max:
            return exact.astype(candidate)
    raise BadValueError(f"Cannot store results from {low} to {high} in 64 bits. Return floats.")


def holds(predicate: Function, array: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the elements for which `predicate` gives a true value."""
    _check_callable(predicate)
    compiled = _run_compiled(predicate, array, np.dtype(bool))
    return _run_in_python(predicate, array).astype(bool) if compiled is None else compiled


def _check_callable(function: object) -> None:
    if not callable(function):
        raise BadTypeError(f"Cannot call {function!r:.60} on each element: give a function.")


def _kind_of(result: type) -> str:
    if issubclass(result, bool | np.bool_):
        return "b"
    for kind, family in zip("ifc", (numbers.Integral, numbers.Real, numbers.Complex), strict=True):
        if issubclass(result, family):
            return kind
    if issubclass(result, np.generic) and is_float(np.dtype(result)):
        return "f"
    raise BadTypeError(f"The function gave a {result.__name__}; it must give one number.")


def _result_dtype(kind: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    dtype = dtype.newbyteorder("=")
    if kind == "b":
        return np.dtype(bool)
    if kind == "c":
        return np.result_type(dtype, 1j)
    if dtype.kind == "c":
        return np.finfo(dtype).dtype
    if is_float(dtype) or (kind == "i" and dtype.kind in "iu"):
        return dtype
    return np.dtype(np.int64 if kind == "i" else np.float64)


def _run_in_python(function: Function, array: NDArray[Any]) -> NDArray[Any]:
    flat, results = array.ravel(), np.empty(array.size, object)
    with np.errstate(all="ignore"):  # compiled code does not warn either
        for start in range(0, array.size, _PYTHON_BLOCK):
            block = slice(start, start + _PYTHON_BLOCK)
            given = [function(element) for element in flat[block].tolist()]
            if np.ndarray in set(map(type, given)):  # `np.where` gives numbers as 0-d arrays
                given = [x[()] if type(x) is np.ndarray else x for x in given]
            results[block] = np.fromiter(given, object, len(given))
    return results.reshape(array.shape)


@dataclass
class _Plan:
    """What is known about one piece of code, whichever function object carries it."""

    paths: tuple[Path, ...]
    elements_seen: int = 0
    loops: dict[Any, Any] = field(default_factory=dict)


@functools.lru_cache(maxsize=256)
def _plan(code: CodeType) -> _Plan:
    """Find the dotted names that the code reads from outside, such as `("math", "sqrt")`."""
    paths: list[Path] = []
    chained = False
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            paths.append((step.argval,))
            chained = True
        elif chained and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            paths[-1] += (step.argval,)
        else:
            chained = False
    return _Plan(tuple(dict.fromkeys(paths)))


def _outside_values(function: FunctionType, paths: tuple[Path, ...]) -> dict[Path, Any]:
    """Read, as they are now, the function's globals, closure and default arguments."""
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    values = {}
    for name, *attributes in paths:
        scope = function.__globals__ if name in function.__globals__ else vars(builtins)
        value = cells[name].cell_contents if name in cells else scope[name]
        # Look it up statically, so that a property, which may change each time, is refused.
        values[name, *attributes] = functools.reduce(inspect.getattr_static, attributes, value)
    defaults = zip(code.co_varnames[1 : code.co_argcount], function.__defaults__ or (), strict=True)
    return values | {(name,): value for name, value in defaults}


def _run_compiled(
    function: Any, array: NDArray[Any], dtype: np.dtype[Any] | None
) -> NDArray[Any] | None:
    """Give `None` unless the result is sure to be Python's."""
    element = _element_dtype(array)
    if array.size < _WORTH_CALLING or element is None:
        return None
    if not isinstance(function, FunctionType):
        function = _calling(function)
    plan = _plan(function.__code__)
    plan.elements_seen += array.size
    if plan.elements_seen < _WORTH_COMPILING:
        return None
    try:
        outside = _outside_values(function, plan.paths)
    except (LookupError, AttributeError, ValueError):  # Python will say which name is missing
        return None
    start_numba()
    from tensorviz.core.tensor import apply_jit

    key = apply_jit.signature(element, outside)
    if key is None:
        return None
    if key not in plan.loops:
        plan.loops[key] = apply_jit.translate(function, element, outside)
    if plan.loops[key] is None:
        return None
    loop, kind = plan.loops[key]
    captured = apply_jit.captured(outside)

    def run_into(dtype: np.dtype[Any]) -> NDArray[Any]:
        out = np.empty(array.shape, dtype)
        compilable = dtype if dtype.kind in "biu" or dtype.itemsize >= 4 else np.dtype(np.float64)
        limits = np.iinfo(dtype if dtype.kind in "iu" else np.int64)
        bounds = limits.min, min(limits.max, 2**63 - 1)
        write_runs(
            out,
            compilable,
            lambda flat, run: loop(run.read(array, element), captured, flat, *bounds),
        )
        return out

    try:
        if dtype is not None:
            return run_into(dtype)
        try:
            out = run_into(_result_dtype(kind, array.dtype))
        except apply_jit.TooWideError:
            out = run_into(np.dtype(np.int64))
        return out if _python_agrees_on_dtype(function, array, out, kind) else None
    # Python will raise it again as the user's own error, or will not hit this limit.
    except Exception:
        return None


def _element_dtype(array: NDArray[Any]) -> np.dtype[Any] | None:
    dtype = array.dtype if array.dtype == bool else plain_dtype(array.dtype)
    return dtype if dtype.kind != "c" and dtype.itemsize <= 8 else None


def _calling(function: Function) -> Any:
    return lambda x: function(x)


def _python_agrees_on_dtype(
    function: Function, array: NDArray[Any], out: NDArray[Any], kind: str
) -> bool:
    """Compiled code has one type for all its branches, even those that no element took."""
    first = _kind_of(type(_run_in_python(function, np.asarray(array[(0,) * array.ndim])).item()))
    if _result_dtype(first, array.dtype) == _result_dtype(kind, array.dtype):
        return True
    # Otherwise only a value that the first result's type cannot have proves the wider type.
    return bool((out != (np.trunc(out) if first == "i" else out.astype(bool))).any())
