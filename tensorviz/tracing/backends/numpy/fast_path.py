"""Take the commonest ops by a shorter way: those on nothing but arrays, numbers and constants.

They are noted down as drafts. The trace is the same as a plain `Listener` would make.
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
from tensorviz.tracing.backends.numpy.dispatcher import Arguments, Dispatcher
from tensorviz.tracing.instrument.hooks import OpInfo
from tensorviz.tracing.model.lazy_steps import VIEWING, LazyStep, step_of
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.values import Value
from tensorviz.tracing.record.arrays import NotNumericError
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
        self._history, self._scalars = recorder.history, recorder.scalars
        # By an operand's type, what gives the operand as a draft has it.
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
            lazy_step = (info, info.name, left(a, info.location), right(b, info.location))
        except NotNumericError:
            return super().binary(info, a, b)
        self.recorder.running = lazy_step
        return lazy_step

    def unary(self, info: OpInfo, a: Any) -> Any:
        if type(a) is ndarray or id(a) in self._scalars:
            return self._lazy_step(info, info.name, a, ()) or super().unary(info, a)
        finite = type(a) is int or (type(a) is float and a - a == 0)
        return None if finite else super().unary(info, a)

    def get(self, info: OpInfo, owner: Any, key: Any) -> Any:
        if type(owner) is ndarray:
            whole = not _is_element(owner, key)
            if lazy_step := self._lazy_step(info, info.name, owner, (key,), whole):
                return lazy_step
        return None if type(owner) in _CONTAINERS else super().get(info, owner, key)

    def put(self, info: OpInfo, owner: Any, key: Any, value: Any) -> Any:
        if type(owner) is ndarray and (
            lazy_step := self._lazy_step(info, info.name, owner, (key, value), whole=False)
        ):
            return partial(self._assigned, lazy_step, owner, key)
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
        if (
            positional
            and _is_plain(name)
            and (lazy_step := self._lazy_step(info, name, given[0], given[1:]))
        ):
            return partial(self._returned, lazy_step, given[0]), operands
        return super().call(info, function, operands)

    def done(self, pending: Any, result: Any) -> None:
        if type(pending) is not tuple:
            pending(result)
            return
        cls = type(result)
        if cls is ndarray and result.dtype.kind in "fiubc":
            value = self._arrays.capture(result)
            self._history.add_lazy(pending, value)
            self._arrays.bind(result, value, pending[0].location)
        elif cls in _SCALARS or (cls is float and _is_followed(pending, result)):
            dtype = _FLOAT64 if cls is float else result.dtype
            value = self._scalars[id(result)] = Value((), dtype, result)
            value.live = object
            self._history.add_lazy(pending, value)
        elif cls is float or cls is bool or cls is int:
            self.recorder.running = None
            return
        else:
            self._ruled.finish(step_of(pending), None, result)
            return
        self.recorder.settle(value)

    def _lazy_step(
        self, info: OpInfo, name: str, first: Any, others: Arguments, whole: bool = True
    ) -> LazyStep | None:
        """Begin an op if it is of the common sort. Without `whole`, it reads a part of `first`."""
        notes, location = self._notes, info.location
        for x in others:
            if type(x) not in notes and not _is_constant(x):
                return None
        try:
            if type(first) is ndarray:
                if whole and name in VIEWING and first.nbytes > self._arrays.small:
                    return None
                lazy_step: LazyStep = (info, name, self._arrays.value(first, location, whole))
            elif type(first) in notes or _is_constant(first):
                lazy_step, others = (info, name), (first, *others)
            else:
                return None
            for x in others:
                lazy_step += (note(x, location) if (note := notes.get(type(x))) else x,)
        except NotNumericError:
            return None
        self.recorder.running = lazy_step
        return lazy_step

    def _number(self, x: Any, location: Location) -> Any:
        if value := self._scalars.get(id(x)):
            return value
        return x if type(x) is float and x - x == 0 else self.recorder.value(x, location) or x

    def _returned(self, lazy_step: LazyStep, first: Any, result: Any) -> None:
        if type(result) in self._notes:
            self.done(lazy_step, result)
        else:
            self._ruled.finish(step_of(lazy_step), first, result)

    def _assigned(self, lazy_step: LazyStep, array: NDArray[Any], key: Any, result: None) -> None:
        if array.nbytes <= self._arrays.small:
            self.done(lazy_step, array)
        else:
            self._ruled.finish_assignment(step_of(lazy_step), array, key, result)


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


def _is_followed(lazy_step: LazyStep, result: float) -> bool:
    """Tell whether a Python float is worth a step: it is bad, or comes from a tensor."""
    if result - result != 0:
        return not is_shared(result)
    for x in lazy_step:  # noqa: SIM110  # `any` takes three times as long.
        if type(x) is Value:
            return True
    return False


@cache
def _is_plain(name: str) -> bool:
    """Tell whether a call needs nothing but its rule, when it is given arrays and numbers."""
    ours = name.startswith(("numpy.", "scipy.", "ufunc.", "math.")) or name == "builtins.abs"
    return ours and has_rule(name) and meaning(name) != "load"
