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
from tensorviz.tracing.arrays import NotNumericError
from tensorviz.tracing.drafts import VIEWING, Draft, step_of
from tensorviz.tracing.floats import is_shared
from tensorviz.tracing.hooks import Mark
from tensorviz.tracing.listener import Arguments, Listener
from tensorviz.tracing.places import Place
from tensorviz.tracing.recorder import Recorder
from tensorviz.tracing.values import Value

__all__ = ["QuickListener"]

_SCALARS = frozenset(np.dtype(code).type for code in "efdFD" + np.typecodes["AllInteger"])
_INT = frozenset({int})
_BOUNDS = frozenset({int, NoneType})
_CONSTANTS = frozenset({int, bool, str, NoneType, type(...), type})
_CONTAINERS = frozenset({list, dict, tuple, set, deque})
_SILENT = frozenset(map(id, (len, range, isinstance, int, bool)))
_FLOAT64 = np.dtype(np.float64)


class QuickListener(Listener):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self._history, self._scalars = recorder.history, recorder.scalars
        # By an operand's type, what gives the operand as a draft has it.
        self._notes: dict[type, Callable[[Any, Place], Any]] = {
            ndarray: self._arrays.value,
            **dict.fromkeys([float, *_SCALARS], self._number),
            **dict.fromkeys([int, bool], _itself),
        }

    def binary(self, mark: Mark, a: Any, b: Any) -> Any:
        if type(a) is int and type(b) is int:
            return None
        left, right = self._notes.get(type(a)), self._notes.get(type(b))
        if left is None or right is None:
            return super().binary(mark, a, b)
        try:
            draft = (mark, mark.name, left(a, mark.place), right(b, mark.place))
        except NotNumericError:
            return super().binary(mark, a, b)
        self.recorder.running = draft
        return draft

    def unary(self, mark: Mark, a: Any) -> Any:
        if type(a) is ndarray or id(a) in self._scalars:
            return self._draft(mark, mark.name, a, ()) or super().unary(mark, a)
        finite = type(a) is int or (type(a) is float and a - a == 0)
        return None if finite else super().unary(mark, a)

    def get(self, mark: Mark, owner: Any, key: Any) -> Any:
        if type(owner) is ndarray:
            whole = not _is_element(owner, key)
            if draft := self._draft(mark, mark.name, owner, (key,), whole):
                return draft
        return None if type(owner) in _CONTAINERS else super().get(mark, owner, key)

    def put(self, mark: Mark, owner: Any, key: Any, value: Any) -> Any:
        if type(owner) is ndarray and (
            draft := self._draft(mark, mark.name, owner, (key, value), whole=False)
        ):
            return partial(self._assigned, draft, owner, key)
        return None if type(owner) in _CONTAINERS else super().put(mark, owner, key, value)

    def call(self, mark: Mark, function: Any, operands: Arguments) -> tuple[Any, Arguments]:
        given, name = operands, ""
        owner = function.__self__ if type(function) is BuiltinFunctionType else None
        if type(owner) is ndarray or type(owner) in _SCALARS:
            given, name = (owner, *operands), f"numpy.ndarray.{function.__name__}"
        elif type(owner) in _CONTAINERS or id(function) in _SILENT:
            # A `key=` is called back, and `extend` may take a vector's elements.
            if not mark.keywords and function.__name__ != "extend":
                return None, operands
        elif known := self._names.get(id(function)):
            name = known[1]
        elif type(function) is FunctionType and self._instrumenter.traced.get(function):
            return None, operands
        positional = len(given) > len(mark.keywords) and not mark.starred
        if (
            positional
            and _is_plain(name)
            and (draft := self._draft(mark, name, given[0], given[1:]))
        ):
            return partial(self._returned, draft, given[0]), operands
        return super().call(mark, function, operands)

    def done(self, pending: Any, result: Any) -> None:
        if type(pending) is not tuple:
            pending(result)
            return
        cls = type(result)
        if cls is ndarray and result.dtype.kind in "fiubc":
            value = self._arrays.capture(result)
            self._history.add_draft(pending, value)
            self._arrays.bind(result, value, pending[0].place)
        elif cls in _SCALARS or (cls is float and _is_followed(pending, result)):
            dtype = _FLOAT64 if cls is float else result.dtype
            value = self._scalars[id(result)] = Value((), dtype, result)
            value.live = object
            self._history.add_draft(pending, value)
        elif cls is float or cls is bool or cls is int:
            self.recorder.running = None
            return
        else:
            self._ruled.finish(step_of(pending), None, result)
            return
        self.recorder.settle(value)

    def _draft(
        self, mark: Mark, name: str, first: Any, others: Arguments, whole: bool = True
    ) -> Draft | None:
        """Begin an op if it is of the common sort. Without `whole`, it reads a part of `first`."""
        notes, place = self._notes, mark.place
        for x in others:
            if type(x) not in notes and not _is_constant(x):
                return None
        try:
            if type(first) is ndarray:
                if whole and name in VIEWING and first.nbytes > self._arrays.small:
                    return None
                draft: Draft = (mark, name, self._arrays.value(first, place, whole))
            elif type(first) in notes or _is_constant(first):
                draft, others = (mark, name), (first, *others)
            else:
                return None
            for x in others:
                draft += (note(x, place) if (note := notes.get(type(x))) else x,)
        except NotNumericError:
            return None
        self.recorder.running = draft
        return draft

    def _number(self, x: Any, place: Place) -> Any:
        if value := self._scalars.get(id(x)):
            return value
        return x if type(x) is float and x - x == 0 else self.recorder.value(x, place) or x

    def _returned(self, draft: Draft, first: Any, result: Any) -> None:
        if type(result) in self._notes:
            self.done(draft, result)
        else:
            self._ruled.finish(step_of(draft), first, result)

    def _assigned(self, draft: Draft, array: NDArray[Any], key: Any, result: None) -> None:
        if array.nbytes <= self._arrays.small:
            self.done(draft, array)
        else:
            self._ruled.finish_assignment(step_of(draft), array, key, result)


def _itself(x: Any, place: Place) -> Any:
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


def _is_followed(draft: Draft, result: float) -> bool:
    """Tell whether a Python float is worth a step: it is bad, or comes from a tensor."""
    if result - result != 0:
        return not is_shared(result)
    for x in draft:  # noqa: SIM110  # `any` takes three times as long.
        if type(x) is Value:
            return True
    return False


@cache
def _is_plain(name: str) -> bool:
    """Tell whether a call needs nothing but its rule, when it is given arrays and numbers."""
    ours = name.startswith(("numpy.", "scipy.", "ufunc.", "math.")) or name == "builtins.abs"
    return ours and has_rule(name) and meaning(name) != "load"
