"""Decide what each op in the user's code is: a ruled op, a library call, a framework's, or none."""

import cmath
import operator
import pkgutil
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence, ValuesView
from functools import partial
from types import FunctionType, MethodWrapperType
from typing import Any

import numpy as np

from tensorviz.ops import Node, Op, has_rule, identify
from tensorviz.tracing.backends.numpy.iteration import Iteration
from tensorviz.tracing.instrument.callees import ITERATING, is_lasting, name_of, package_of, unbind
from tensorviz.tracing.instrument.hooks import OpInfo
from tensorviz.tracing.instrument.type_kinds import (
    KIND,
    TENSORS,
    Kind,
    array_in,
    is_container,
    is_stateless,
)
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.steps import NO_KEYWORDS
from tensorviz.tracing.model.values import Value
from tensorviz.tracing.record.backend import RECORDERS, Backend, Unsupported, framework_of
from tensorviz.tracing.record.dataframes import indexed_by
from tensorviz.tracing.record.numpy_ops import NumpyOps
from tensorviz.tracing.record.opaque_calls import OpaqueCall
from tensorviz.tracing.record.operands import Operands
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["Arguments", "Dispatcher"]

Arguments = tuple[Any, ...]

FLOAT, FRAMEWORK, OTHER = Kind.FLOAT, Kind.FRAMEWORK, Kind.OTHER
_INERT = frozenset({Kind.PLAIN, Kind.SEQUENCE, Kind.MAPPING})
_CONSUMING = {"builtins.sum", "math.fsum", "math.prod", "numpy.fromiter"}
_LAZY = (Iterator, ValuesView, deque)
_LEAVES = TENSORS | {Kind.PLAIN, FLOAT}
_PRINTING = {id(function) for function in (print, str, repr, format, str.format)}
_SMALL_TABLE = 2**12
_COMPILERS = ("numba.", "tensorviz.")


class Dispatcher:
    """Its methods hear of an op before it runs, and return what `done` needs afterwards."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.left: Location | None = None  # the last `return`
        self.frameworks: dict[str, Backend] = {}
        self._instrumenter = recorder.instrumenter
        self._arrays = recorder.arrays
        self._ruled = NumpyOps(recorder)
        self.iteration = Iteration(recorder, self._ruled)
        self._names: dict[int, tuple[Any, str, str | None]] = {}
        recorder.framework_value = self._framework_value

    def framework(self, recorder: str) -> Backend:
        """Give one of `RECORDERS`, and start it if this is the first need of it."""
        if recorder not in self.frameworks:
            try:
                self.frameworks[recorder] = pkgutil.resolve_name(recorder)(self)
                self.recorder.exits.enter_context(self.frameworks[recorder].recording())
            except (ImportError, AttributeError) as error:  # Recorders use private names.
                self.frameworks[recorder] = Unsupported(self, recorder, error)
        return self.frameworks[recorder]

    def binary(self, info: OpInfo, a: Any, b: Any) -> Any:
        left, right = KIND[type(a)], KIND[type(b)]
        if left in _INERT and right in _INERT:
            return self.show(*b) if type(a) is str and type(b) is tuple else None
        if left is FRAMEWORK or right is FRAMEWORK:
            return self._hand_over(a if left is FRAMEWORK else b, info.location, info.name, (a, b))
        if left is OTHER or right is OTHER:
            return self._library_operator(info, a if left is OTHER else b, (a, b))
        if isinstance(a, str | bytes):
            return self.show(b)
        # Nothing may hold the operands now, or NumPy could not reuse a temporary for the result.
        operands = Operands(self.recorder, info.location)
        step = operands.step(info.name, (operands.encode(a), operands.encode(b)), NO_KEYWORDS)
        return partial(self._ruled.finish, step, None)

    def unary(self, info: OpInfo, a: Any) -> Any:
        kind = KIND[type(a)]
        if kind is FRAMEWORK:
            return self._hand_over(a, info.location, info.name, (a,))
        if kind in TENSORS or (kind is FLOAT and self.recorder.value(a, info.location)):
            return self._ruled.begin(info.location, info.name, (a,), NO_KEYWORDS)
        return self.written if kind is FLOAT and self.recorder.floats.is_written(a) else None

    def written(self, number: Any) -> None:
        """Hear of a NaN or Inf that is written in the code."""
        self.recorder.floats.note_written(number)

    def get(self, info: OpInfo, owner: Any, key: Any) -> Any:
        kind = KIND[type(owner := indexed_by(owner))]
        if kind in _INERT:
            return None
        if kind is FRAMEWORK:
            return self._hand_over(owner, info.location, info.name, (owner, key))
        if array_in(owner) is not None:
            return self._ruled.begin(info.location, info.name, (owner, key), NO_KEYWORDS)
        return self._library_operator(info, owner, (owner, key), whole=False)

    def put(self, info: OpInfo, owner: Any, key: Any, value: Any) -> Any:
        kind = KIND[type(owner := indexed_by(owner))]
        if kind is FRAMEWORK:
            return self._hand_over(owner, info.location, info.name, (owner, key, value))
        if (array := array_in(owner)) is not None:
            return self._ruled.begin_assignment(info.location, array, key, value)
        # A loop over a large table's cells must not copy the table at each turn.
        if kind is Kind.FOREIGN and (owner.size <= _SMALL_TABLE or not _is_harmless(value)):
            return self._ruled.begin(info.location, info.name, (owner, ..., value), NO_KEYWORDS)
        if type(owner) is np.flatiter:
            return OpaqueCall(self.recorder, info.location, "flat", (value,), {"out": owner.base})
        return None

    def records_writes(self, owner: Any) -> bool:
        return KIND[type(owner)] in TENSORS

    def call(self, info: OpInfo, function: Any, operands: Arguments) -> tuple[Any, Arguments]:
        """Also give the operands to run the call with, which differ if it iterates over them."""
        callee, bound, preset = unbind(function)
        if type(callee) is FunctionType and self._instrumenter.instrument(callee):
            return None, operands
        name, framework = self._identify(callee)
        args, kwargs = _arguments(info, operands)
        if len(spelt := _assignment(function, args)) == 3:
            return self.put(OpInfo(info.location, "numpy.setitem"), *spelt), operands
        # A call that is no step, such as `isinstance` or `list.sort`, calls back only its `key=`.
        passed = (*bound, *args, *kwargs.values()) if name or framework else kwargs.values()
        if others := [x for x in passed if KIND[type(x)] not in _LEAVES]:
            self._prepare(name, others)
        if framework is not None:
            return self.framework(framework).begin(info.location, function, args, kwargs), operands
        if not name:
            if id(callee) in _PRINTING:
                self.show(*args)
            return None, operands
        if name in ITERATING:
            if name == "builtins.map" and args and type(args[0]) is not FunctionType:
                OpaqueCall(self.recorder, info.location, name, args[1:], NO_KEYWORDS).lend()
            return None, tuple([self.iteration.iterate(info.location, x) for x in operands])
        for x in args:
            if KIND[type(x)] is FRAMEWORK:
                return self._hand_over(x, info.location, function, args, kwargs), operands
        if name in _CONSUMING and not info.starred and args and issubclass(type(args[0]), _LAZY):
            finish, tapped = self._ruled.begin_consuming(info.location, name, args, kwargs)
            return finish, (tapped, *operands[1:])
        return self.begin(info.location, name, callee, bound + args, {**preset, **kwargs}), operands

    def begin(
        self, location: Location, name: str, callee: Any, args: Arguments, kwargs: Mapping[str, Any]
    ) -> Any:
        """Begin a call to anything but the user's own traced code."""
        if isinstance(callee, Op | Node) and (identity := identify(callee)):
            return self._ruled.begin(location, identity[0], args, {**identity[1], **kwargs})
        if name == "numpy.ndarray.resize":  # It refuses an array that has weak references.
            self._arrays.forget(args[0])
            self._instrumenter.forget(args[0])
            return None
        if name.startswith("builtins.") and _passes_through(name, args):
            return None
        if (
            name.startswith("copy.")
            and args
            and KIND[type(args[0])] in (Kind.MAPPING, Kind.SEQUENCE)
        ):
            return OpaqueCall(self.recorder, location, name, args, kwargs)
        if has_rule(name) and not any(KIND[type(x)] is OTHER and not is_stateless(x) for x in args):
            return self._ruled.begin(location, name, args, kwargs)
        args = args if is_lasting(callee) else (callee, *args)
        return OpaqueCall(self.recorder, location, name, args, kwargs)

    def done(self, pending: Any, result: Any) -> None:
        pending(result)

    def leave(self, info: OpInfo, result: Any) -> None:
        self.left = info.location
        if self.recorder.library:
            self.recorder.library.hear_return(result, sys._getframe(2))

    def show(self, *objects: Any) -> None:
        """Note that these are being turned into text."""
        for x in objects:
            framework = KIND[type(x)] is FRAMEWORK and self.frameworks.get(
                str(framework_of(type(x)))
            )
            if value := (framework or self.recorder).current(x):
                value.shown = True
                self.recorder.printed |= not framework and not value.finite

    def _identify(self, callee: Any) -> tuple[str, str | None]:
        """Give the op's name (nothing if the call is no step), and its framework if any."""
        if known := self._names.get(id(callee)):
            return known[1:]
        name, cls = name_of(callee), callee if isinstance(callee, type) else type(callee)
        framework = framework_of(cls) or RECORDERS.get(name.partition(".")[0])
        framework = framework or RECORDERS.get(package_of(callee))  # such as `jax.grad(f)`
        self._instrumenter.discover([("", callee)])
        if (
            type(callee) is FunctionType
            and self._instrumenter.user_code[callee.__code__.co_filename]
        ):
            note = (
                f"The source of `{callee.__qualname__}` cannot be had, so a call to it is one step."
            )
            self.recorder.notes[note] = None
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
        """See to the functions that a library may call back, or compile."""
        if name.startswith(_COMPILERS):
            for x in arguments:
                self._instrumenter.exempt(x)
        else:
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
        return OpaqueCall(self.recorder, info.location, name, args, NO_KEYWORDS, whole)

    def _hand_over(
        self,
        owner: Any,
        location: Location,
        op: Any,
        args: Arguments,
        kwargs: Mapping[str, Any] = NO_KEYWORDS,
    ) -> Any:
        return self.framework(str(framework_of(type(owner)))).begin(location, op, args, kwargs)

    def _framework_value(self, x: Any, location: Location) -> Value | None:
        return self.framework(str(framework_of(type(x)))).value(x, location)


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


def _passes_through(name: str, args: Arguments) -> bool:
    """Tell whether a built-in gives back one of the very objects that it was given."""
    kinds = [KIND[type(x)] for x in args]
    if name in ("builtins.min", "builtins.max"):
        return len(args) != 1 or kinds[0] not in TENSORS
    return name == "builtins.float" and kinds == [FLOAT]
