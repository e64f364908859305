"""A fast path for the commonest ops: those on nothing but arrays, numbers and constants.

They are recorded as lazy steps. The trace is the same as a plain `Dispatcher` would make.
"""

from collections import deque
from collections.abc import Callable
from functools import cache, partial
from types import BuiltinFunctionType, FunctionType, NoneType
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from tensorviz.ops import has_rule, meaning
from tensorviz.tracing.backends.numpy.dispatcher import Dispatcher
from tensorviz.tracing.model import Location, Value
from tensorviz.tracing.model.lazy_steps import VIEWING, LazyOp, OpInfo, step_of
from tensorviz.tracing.record.arrays import NotNumericError
from tensorviz.tracing.record.backend import Arguments
from tensorviz.tracing.record.floats import is_shared
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["FastDispatcher"]

_SCALARS = frozenset(np.dtype(code).type for code in "efdFD" + np.typecodes["AllInteger"])
_INT = frozenset({int})
_BOUNDS = frozenset({int, NoneType})
_CONSTANTS = frozenset({int, bool, str, NoneType, type(...), type})
_CONTAINERS = frozenset({list, dict, tuple, set, deque})
_SILENT = frozenset(map(id, (len, range, isinstance, int, bool)))
_FLOAT64 = np.dtype(np.float64)


class FastDispatcher(Dispatcher):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self._arrays, self._scalars = recorder.arrays, recorder.scalars
        self._emit_lazy = recorder.history.add_lazy
        # For each type of operand, the function that gives its value.
        self._notes: dict[type, Callable[[Any, Location], Any]] = {
            ndarray: self._arrays.value,
            **dict.fromkeys([float, *_SCALARS], self._number),
            **dict.fromkeys([int, bool], _itself),
        }

    def binary(self, info: OpInfo, a: Any, b: Any) -> Any:
        if type(a) is int and type(b) is int:
            return None
        left, right = self._notes.get(type(a)), self._notes.get(type(b))
        if left is None or right is None:
            return super().binary(info, a, b)
        try:
            op = (info, info.name, left(a, info.location), right(b, info.location))
        except NotNumericError:
            return super().binary(info, a, b)
        self._recorder.running = op
        return op

    def unary(self, info: OpInfo, a: Any) -> Any:
        if type(a) is ndarray or id(a) in self._scalars:
            return self._begin(info, info.name, a, ()) or super().unary(info, a)
        finite = type(a) is int or (type(a) is float and a - a == 0)
        return None if finite else super().unary(info, a)

    def get(self, info: OpInfo, owner: Any, key: Any) -> Any:
        if type(owner) is ndarray:
            whole = not _is_element(owner, key)
            if op := self._begin(info, info.name, owner, (key,), whole):
                return op
        return None if type(owner) in _CONTAINERS else super().get(info, owner, key)

    def put(self, info: OpInfo, owner: Any, key: Any, value: Any) -> Any:
        if type(owner) is ndarray and (
            op := self._begin(info, info.name, owner, (key, value), whole=False)
        ):
            return partial(self._assigned, op, owner, key)
        return None if type(owner) in _CONTAINERS else super().put(info, owner, key, value)

    def call(self, info: OpInfo, function: Any, operands: Arguments) -> tuple[Any, Arguments]:
        given, name = operands, ""
        owner = function.__self__ if type(function) is BuiltinFunctionType else None
        if type(owner) is ndarray or type(owner) in _SCALARS:
            given, name = (owner, *operands), f"numpy.ndarray.{function.__name__}"
        elif type(owner) in _CONTAINERS or id(function) in _SILENT:
            # A `key=` is called back, and `extend` may take a vector's elements.
            if not info.keywords and function.__name__ != "extend":
                return None, operands
        elif known := self._names.get(id(function)):
            name = known[1]
        elif type(function) is FunctionType and self._instrumenter.traced.get(function):
            return None, operands
        positional = len(given) > len(info.keywords) and not info.starred
        if positional and _is_plain(name) and (op := self._begin(info, name, given[0], given[1:])):
            return partial(self._returned, op, given[0]), operands
        return super().call(info, function, operands)

    def done(self, pending: Any, result: Any) -> None:
        if type(pending) is not tuple:
            pending(result)
            return
        cls = type(result)
        if cls is ndarray and result.dtype.kind in "fiubc":
            value = self._arrays.capture(result)
            self._emit_lazy(pending, value)
            self._arrays.bind(result, value, pending[0].location)
        elif cls in _SCALARS or (cls is float and _is_followed(pending, result)):
            dtype = _FLOAT64 if cls is float else result.dtype
            value = self._scalars[id(result)] = Value((), dtype, result)
            self._emit_lazy(pending, value)
        elif cls is float or cls is bool or cls is int:
            self._recorder.running = None
            return
        else:
            self._ruled.finish(step_of(pending), None, result)
            return
        self._recorder.settle(value)

    def _begin(
        self, info: OpInfo, name: str, first: Any, others: Arguments, whole: bool = True
    ) -> LazyOp | None:
        """Begin an op if the fast path takes it. Without `whole`, it reads a part of `first`."""
        notes, location = self._notes, info.location
        for x in others:
            if type(x) not in notes and not _is_constant(x):
                return None
        try:
            if type(first) is ndarray:
                if whole and name in VIEWING and first.nbytes > self._arrays.small:
                    return None
                op: LazyOp = (info, name, self._arrays.value(first, location, whole))
            elif type(first) in notes or _is_constant(first):
                op, others = (info, name), (first, *others)
            else:
                return None
            for x in others:
                op += (note(x, location) if (note := notes.get(type(x))) else x,)
        except NotNumericError:
            return None
        self._recorder.running = op
        return op

    def _number(self, x: Any, location: Location) -> Any:
        if value := self._scalars.get(id(x)):
            return value
        return x if type(x) is float and x - x == 0 else self._recorder.value(x, location) or x

    def _returned(self, op: LazyOp, first: Any, result: Any) -> None:
        if type(result) in self._notes:
            self.done(op, result)
        else:
            self._ruled.finish(step_of(op), first, result)

    def _assigned(self, op: LazyOp, array: NDArray[Any], key: Any, result: None) -> None:
        if array.nbytes <= self._arrays.small:
            self.done(op, array)
        else:
            self._ruled.finish_assignment(step_of(op), array, key, result)


def _itself(x: Any, location: Location) -> Any:
    return x


def _is_constant(x: Any) -> bool:
    """Tell whether an operand holds no floats and cannot change, as most keys and axes."""
    if type(x) is slice:
        return type(x.start) in _BOUNDS and type(x.stop) in _BOUNDS and type(x.step) in _BOUNDS
    if type(x) is not tuple:
        return type(x) in _CONSTANTS
    for item in x:
        if type(item) is not int and (type(item) is tuple or not _is_constant(item)):
            return False
    return True


def _is_element(array: NDArray[Any], key: Any) -> bool:
    if type(key) is not tuple:
        return type(key) is int and array.ndim == 1
    return len(key) == array.ndim and _INT.issuperset(map(type, key))


def _is_followed(op: LazyOp, result: float) -> bool:
    """Tell whether a Python float needs a step: it is not finite, or comes from a tensor."""
    if result - result != 0:
        return not is_shared(result)
    for x in op:  # noqa: SIM110  # `any` takes three times as long.
        if type(x) is Value:
            return True
    return False


@cache
def _is_plain(name: str) -> bool:
    """Tell whether a call needs nothing but its rule, when it is given arrays and numbers."""
    ours = name.startswith(("numpy.", "scipy.", "ufunc.", "math.")) or name == "builtins.abs"
    return ours and has_rule(name) and meaning(name) != "load"
