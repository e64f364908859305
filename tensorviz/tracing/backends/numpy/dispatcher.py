"""Send each op of the user's code to its rule, to an opaque step or to a framework's back end."""

import cmath
import operator
import sys
from collections import deque
from collections.abc import Iterator, Sequence, ValuesView
from functools import partial
from types import FunctionType, MethodWrapperType
from typing import Any

import numpy as np

from tensorviz.tracing.backends.numpy.iteration import LoopListener
from tensorviz.tracing.instrument.callees import ITERATING, is_lasting, name_of, package_of, unbind
from tensorviz.tracing.instrument.type_kinds import FRAMEWORK as FRAMEWORK_OF
from tensorviz.tracing.instrument.type_kinds import (
    FRAMEWORKS,
    KIND,
    TENSORS,
    Kind,
    array_in,
    is_container,
)
from tensorviz.tracing.model import NO_KEYWORDS, Location
from tensorviz.tracing.model.lazy_steps import OpInfo
from tensorviz.tracing.record.backend import Arguments, Finish
from tensorviz.tracing.record.calls import begin_call
from tensorviz.tracing.record.dataframes import indexed_by
from tensorviz.tracing.record.opaque_calls import OpaqueCall
from tensorviz.tracing.record.operands import Operands
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["Dispatcher"]


FLOAT, FRAMEWORK, OTHER = Kind.FLOAT, Kind.FRAMEWORK, Kind.OTHER
_INERT = frozenset({Kind.PLAIN, Kind.SEQUENCE, Kind.MAPPING})
_CONSUMING = {"builtins.sum", "math.fsum", "math.prod", "numpy.fromiter"}
_LAZY = (Iterator, ValuesView, deque)
_LEAVES = TENSORS | {Kind.PLAIN, FLOAT}
_PRINTING = {id(function) for function in (print, str, repr, format, str.format)}
_SMALL_TABLE = 2**12
_COMPILERS = ("numba.", "tensorviz.")


class Dispatcher(LoopListener):
    """Its methods are called before an op runs, and return what `done` needs afterwards."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self.left: Location | None = None  # the last `return`
        self._instrumenter = recorder.instrumenter
        self._names: dict[int, tuple[Any, str, str]] = {}

    def binary(self, info: OpInfo, a: Any, b: Any) -> Any:
        left, right = KIND[type(a)], KIND[type(b)]
        if left in _INERT and right in _INERT:
            return self.show(*b) if type(a) is str and type(b) is tuple else None
        if left is FRAMEWORK or right is FRAMEWORK:
            return self._hand_over(a if left is FRAMEWORK else b, info, (a, b))
        if left is OTHER or right is OTHER:
            return self._library_operator(info, a if left is OTHER else b, (a, b))
        if isinstance(a, str | bytes):
            return self.show(b)
        # Nothing may hold the operands now, or NumPy could not reuse a temporary for the result.
        operands = Operands(self._recorder, info.location)
        step = operands.step(info.name, (operands.encode(a), operands.encode(b)), NO_KEYWORDS)
        return partial(self._ruled.finish, step, None)

    def unary(self, info: OpInfo, a: Any) -> Any:
        kind = KIND[type(a)]
        if kind is FRAMEWORK:
            return self._hand_over(a, info, (a,))
        if kind in TENSORS or (kind is FLOAT and self._recorder.value(a, info.location)):
            return self._ruled.begin(info.location, info.name, (a,), NO_KEYWORDS)
        return self.written if kind is FLOAT and self._recorder.floats.is_written(a) else None

    def written(self, number: Any) -> None:
        """Note a NaN or Inf that is a literal in the code."""
        self._recorder.floats.note_written(number)

    def get(self, info: OpInfo, owner: Any, key: Any) -> Any:
        kind = KIND[type(owner := indexed_by(owner))]
        if kind in _INERT:
            return None
        if kind is FRAMEWORK:
            return self._hand_over(owner, info, (owner, key))
        if array_in(owner) is not None:
            return self._ruled.begin(info.location, info.name, (owner, key), NO_KEYWORDS)
        return self._library_operator(info, owner, (owner, key), whole=False)

    def put(self, info: OpInfo, owner: Any, key: Any, value: Any) -> Any:
        kind = KIND[type(owner := indexed_by(owner))]
        if kind is FRAMEWORK:
            return self._hand_over(owner, info, (owner, key, value))
        if (array := array_in(owner)) is not None:
            return self._ruled.begin_assignment(info.location, array, key, value)
        # A loop over a large table's cells must not copy the table in each iteration.
        if kind is Kind.FOREIGN and (owner.size <= _SMALL_TABLE or not _is_harmless(value)):
            return self._ruled.begin(info.location, info.name, (owner, ..., value), NO_KEYWORDS)
        if type(owner) is np.flatiter:
            return OpaqueCall(self._recorder, info.location, "flat", (value,), {"out": owner.base})
        return None

    def records_writes(self, owner: Any) -> bool:
        return KIND[type(owner)] in TENSORS

    def call(self, info: OpInfo, function: Any, operands: Arguments) -> tuple[Any, Arguments]:
        """Begin a call. Also give its operands, with those that it iterates over wrapped."""
        callee, bound, preset = unbind(function)
        if type(callee) is FunctionType and self._instrumenter.instrument(callee):
            return None, operands
        name, framework = self._identify(callee)
        args, kwargs = _arguments(info, operands)
        # A call that is no step, such as `isinstance` or `list.sort`, calls back only its `key=`.
        passed = (*bound, *args, *kwargs.values()) if name or framework else kwargs.values()
        self._prepare(name, [x for x in passed if KIND[type(x)] not in _LEAVES])
        if name and not framework and name not in ITERATING:
            framework = next(
                (FRAMEWORK_OF[type(x)] for x in args if KIND[type(x)] is FRAMEWORK), ""
            )
        location, pending = info.location, None
        if len(spelt := _assignment(function, args)) == 3:
            pending = self.put(OpInfo(location, "numpy.setitem"), *spelt)
        elif framework:
            pending = self._recorder.backend(framework).begin(location, function, args, kwargs)
        elif name in ITERATING:
            if name == "builtins.map" and args and type(args[0]) is not FunctionType:
                OpaqueCall(self._recorder, location, name, args[1:], NO_KEYWORDS).lend()
            operands = tuple([self.iterate(location, x) for x in operands])
        elif name in _CONSUMING and not info.starred and args and issubclass(type(args[0]), _LAZY):
            pending, tapped = self._ruled.begin_consuming(location, name, args, kwargs)
            operands = (tapped, *operands[1:])
        elif name:
            pending = begin_call(
                self._recorder, location, name, callee, bound + args, preset | kwargs
            )
        elif id(callee) in _PRINTING:
            self.show(*args)
        return pending, operands

    def done(self, pending: Any, result: Any) -> None:
        pending(result)

    def leave(self, info: OpInfo, result: Any) -> None:
        self.left = info.location
        if self._recorder.library:
            self._recorder.library.note_return(result, sys._getframe(2))

    def show(self, *objects: Any) -> None:
        """Note that these are being turned into text."""
        for x in objects:
            backend = self._recorder.backends.get(FRAMEWORK_OF[type(x)])
            if value := (backend or self._recorder).current(x):
                self._recorder.tables.escaped.add(value)
                self._recorder.printed |= not backend and not value.finite

    def _identify(self, callee: Any) -> tuple[str, str]:
        """Give the op's name (nothing if the call is no step), and its framework if any."""
        if known := self._names.get(id(callee)):
            return known[1:]
        name, cls = name_of(callee), callee if isinstance(callee, type) else type(callee)
        framework = FRAMEWORK_OF[cls] or FRAMEWORKS.get(name.partition(".")[0])
        framework = framework or FRAMEWORKS.get(package_of(callee), "")  # such as `jax.grad(f)`
        self._instrumenter.discover([("", callee)])
        if (
            type(callee) is FunctionType
            and self._instrumenter.user_code[callee.__code__.co_filename]
        ):
            note = (
                f"The source of `{callee.__qualname__}` cannot be had, so a call to it is one step."
            )
            self._recorder.notes[note] = None
        elif self._instrumenter.is_users(cls):
            runner = next(
                base for base in cls.__mro__ if base is object or "__call__" in vars(base)
            )
            name = "" if cls is callee or self._instrumenter.is_users(runner) else name
        if is_lasting(callee) and not getattr(callee, "__closure__", None):
            if len(self._names) > 2**12:
                self._names.clear()
            self._names[id(callee)] = (callee, name, framework)
        return name, framework

    def _prepare(self, name: str, arguments: Sequence[Any]) -> None:
        """Instrument the functions that a library may call back, but not those that it compiles."""
        if name.startswith(_COMPILERS):
            for x in arguments:
                self._instrumenter.exempt(x)
        elif arguments:
            unruled = name and not name.startswith(("builtins.", "numpy."))
            self._instrumenter.discover([("", x) for x in arguments if unruled or callable(x)])

    def _library_operator(
        self, info: OpInfo, owner: Any, args: Arguments, whole: bool = True
    ) -> Any:
        if (
            is_container(owner)
            or isinstance(owner, type)
            or self._instrumenter.is_users(type(owner))
        ):
            return None
        name = info.name.removeprefix("numpy.")
        return OpaqueCall(self._recorder, info.location, name, args, NO_KEYWORDS, whole)

    def _hand_over(self, owner: Any, info: OpInfo, args: Arguments) -> Finish | None:
        backend = self._recorder.backend(FRAMEWORK_OF[type(owner)])
        return backend.begin(info.location, info.name, args, NO_KEYWORDS)


def _arguments(info: OpInfo, operands: Arguments) -> tuple[Arguments, dict[str, Any]]:
    """Sort a call's operands into its arguments and keywords."""
    if not info.keywords and not info.starred:
        return operands, {}
    count = len(operands) - len(info.keywords)
    args = operands[:count]
    if info.starred:
        groups = zip(args, info.starred, strict=True)
        args = tuple(x for group, starred in groups for x in (group if starred else (group,)))
    kwargs: dict[str, Any] = {}
    for key, x in zip(info.keywords, operands[count:], strict=True):
        kwargs.update({key: x} if key else dict.items(x) if isinstance(x, dict) else {})
    return args, kwargs


def _assignment(function: Any, args: Arguments) -> Arguments:
    """Give the owner, key and value of an assignment that is spelt as a call."""
    if type(function) is MethodWrapperType and function.__name__ == "__setitem__":
        return (function.__self__, *args)
    return args if function is operator.setitem else ()


def _is_harmless(x: Any) -> bool:
    """Tell whether assigning something is sure to bring in no NaN or Inf."""
    if KIND[type(x)] in (FLOAT, Kind.SCALAR):
        return cmath.isfinite(x)
    return KIND[type(x)] is Kind.PLAIN and x is not None
