"""Find the user's functions, and swap in their instrumented code while a trace runs."""

import functools
import sys
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from tensorviz.tracing.instrument.callees import package_of
from tensorviz.tracing.instrument.recompile import instrumented_code, nested_in
from tensorviz.tracing.instrument.type_kinds import FRAMEWORK, FRAMEWORKS, KIND, Kind, attributes
from tensorviz.tracing.model import UserCode

__all__ = ["Instrumenter"]

_TABLES = frozenset({dict, OrderedDict})
_SKIPPED = _TABLES | {set, bool, int, str, type(None)}
_MOST_OLDER = 20_000
_MOST_PASSED = 256  # among a library call's arguments, which are searched at each call
_LIBRARY_DEPTH = 4
_Found = tuple[str, Any]

# Traces may nest or run in parallel: the last one to end restores the function.
_swaps = weakref.WeakKeyDictionary[FunctionType, tuple[CodeType, CodeType, set[int]]]()
_swaps_lock = threading.RLock()


class Instrumenter:
    """Instruments functions as they become reachable, and notes the tensors that already exist."""

    def __init__(self, user_code: UserCode) -> None:
        self.user_code = user_code
        # Weak, so that tracing does not keep a closure alive.
        self.traced = weakref.WeakKeyDictionary[FunctionType, bool]()
        self._seen: dict[int, Any] = {}  # classes and code, held so that their ids are not reused
        self._older: dict[int, tuple[Any, str]] = {}

    def instrument(self, function: FunctionType) -> bool:
        """Instrument a function if it is the user's and has source code. Tell whether it is."""
        if not self.user_code[function.__code__.co_filename]:
            return False
        if (traced := self.traced.get(function)) is None:
            self.discover(self._swap(function), older=True)
        return traced or self.traced[function]

    def frameworks_in(self, roots: Iterable[Any], namespace: dict[str, Any]) -> set[str]:
        """Name the frameworks that some objects, or the user's code that they lead to, mention."""
        found, seen, waiting = (
            set[str](),
            set[int](),
            [(x, namespace) for x in (*roots, *self.older())],
        )
        for x, scope in waiting:
            if (
                type(x) is FunctionType
                and self.user_code[x.__code__.co_filename]
                and id(x) not in seen
            ):
                seen.add(id(x))
                waiting += [(x.__code__, x.__globals__), *((cell, {}) for _, cell in _enclosed(x))]
            elif type(x) is CodeType:
                names = {name for each in nested_in(x) for name in each.co_names}
                found |= {name.partition(".")[0] for name in names}
                waiting += [(scope[name], {}) for name in names & scope.keys()]
            else:
                module = x.__name__.partition(".")[0] if type(x) is ModuleType else package_of(x)
                found |= {FRAMEWORK[type(x)], module}
        return {FRAMEWORKS[name] for name in found & FRAMEWORKS.keys()}

    def is_users(self, cls: type) -> bool:
        """Tell whether a class has methods of the user's, and instrument those."""
        if id(cls) not in self._seen:
            self.discover([(cls.__name__, cls)], older=True)
        return bool(self._seen[id(cls)][1])

    def older_name(self, tensor: Any) -> str | None:
        """Give the name by which a tensor was reachable before the trace, if it was."""
        held, name = self._older.get(id(tensor), (None, None))
        return name if (held() if type(held) is weakref.ref else held) is tensor else None

    def older(self) -> list[Any]:
        """Give the tensors and containers that were reachable before the trace."""
        return [held() if type(held) is weakref.ref else held for held, _ in self._older.values()]

    def forget(self, tensor: Any) -> None:
        self._older.pop(id(tensor), None)

    def exempt(self, function: Any) -> None:
        """Leave a function as it is, because a compiler is going to read its bytecode."""
        if type(function) is FunctionType:
            self._restore(function)
            self.traced[function] = False

    def restore(self) -> None:
        """Give every function its own code back."""
        for function in list(self.traced):
            self._restore(function)
        self.traced.clear()
        self._seen.clear()

    def _restore(self, function: FunctionType) -> None:
        with _swaps_lock:
            if function in _swaps:
                original, instrumented, holders = _swaps[function]
                holders.discard(id(self))
                if not holders:
                    if (code := function.__code__) is instrumented:
                        function.__code__ = original
                    elif (
                        code.co_consts is instrumented.co_consts
                    ):  # `types.coroutine` changed its flags.
                        function.__code__ = original.replace(co_flags=code.co_flags)
                    del _swaps[function]

    def _swap(self, function: FunctionType) -> list[_Found]:
        """Swap in the instrumented code, and give what the function can reach by name."""
        if not self.user_code[function.__code__.co_filename]:
            return []
        with _swaps_lock:
            code = _swaps[function][0] if function in _swaps else function.__code__
            instrumented = (
                _swaps[function][1] if function in _swaps else instrumented_code(function)
            )
            self.traced[function] = instrumented is not None
            if instrumented is None:
                return []
            _swaps.setdefault(function, (code, instrumented, set()))[2].add(id(self))
            function.__code__ = instrumented
        if id(code) in self._seen:
            return [(name, each) for name, each in _enclosed(function) if callable(each)]
        self._seen[id(code)] = code
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        named = self.named_in(code, function.__globals__)
        return [*named, *_enclosed(function), *(("", each) for each in defaults)]

    def named_in(self, code: CodeType, namespace: dict[str, Any]) -> list[_Found]:
        """Give the globals that code names. The user's functions are instrumented when called."""
        names = {name for each in nested_in(code) for name in each.co_names}
        found = [(name, namespace[name]) for name in sorted(names & namespace.keys())]
        for prefix, module in list(found):
            if (
                type(module) is ModuleType
                and self.user_code[vars(module).get("__file__") or __file__]
            ):
                found += [
                    (f"{prefix}.{n}", vars(module)[n]) for n in sorted(names & vars(module).keys())
                ]
        return [
            (name, each)
            for name, each in found
            if type(each) is not FunctionType or not self.user_code[each.__code__.co_filename]
        ]

    def discover(self, named: Iterable[_Found], older: bool = False) -> None:
        """Instrument all that a library could call through these objects.

        With `older`, the tensors among them are noted as having been there before the trace.
        """
        queue = deque((name, each, older, 0) for name, each in named)
        visited: dict[int, Any] = {}
        room = {True: _MOST_OLDER, False: _MOST_PASSED}
        while queue:
            name, each, older, depth = queue.popleft()
            if id(each) in visited:
                continue
            visited[id(each)] = each
            kind = KIND[type(each)]
            if kind is Kind.FRAMEWORK and not older and self.older_name(each) is not None:
                continue  # A model that was searched at the start is not searched at each call.
            if older and kind not in (Kind.PLAIN, Kind.OTHER) and id(each) not in self._older:
                weak = type(each).__weakrefoffset__
                if weak or kind is Kind.FLOAT or kind is Kind.SCALAR or _holds_numbers(each):
                    self._older[id(each)] = (weakref.ref(each) if weak else each, name)
            if type(each) is FunctionType or issubclass(type(each), type):
                queue.extend((*part, True, 0) for part in self._named_by(name, each))
                continue
            depth += kind is Kind.OTHER and not self.user_code[_file_of(type(each))]
            if depth <= _LIBRARY_DEPTH:
                parts = list(islice(self._parts(name, each, kind), max(1, room[older])))
                room[older] -= len(parts)
                queue.extend((*part, older, depth) for part in parts)

    def _named_by(self, name: str, code: Any) -> list[_Found]:
        if type(code) is not FunctionType:
            return [] if id(code) in self._seen else self._members(code)
        if code in self.traced:
            return []
        wrapped = [(name, vars(code)["__wrapped__"])] if "__wrapped__" in vars(code) else []
        return self._swap(code) + wrapped

    def _parts(self, name: str, each: Any, kind: str) -> Iterator[_Found]:
        cls = type(each)
        if cls is MethodType:
            yield from ((name, each.__func__), ("self", each.__self__))
        elif cls is property:
            yield from ((name, accessor) for accessor in (each.fget, each.fset, each.fdel))
        elif cls in (staticmethod, classmethod):
            yield name, each.__func__
        elif issubclass(cls, functools.partial):
            yield from ((name, part) for part in (each.func, each.args, each.keywords))
        elif cls.__module__.startswith("numba."):
            self.exempt(attributes(each).get("py_func"))
        elif cls.__module__.startswith("tensorviz.") and kind is Kind.OTHER:
            return
        elif kind is not Kind.PLAIN and not issubclass(cls, ModuleType):
            yield cls.__name__, cls
            if issubclass(cls, dict):
                yield from ((_item(name, key), value) for key, value in dict.items(each))
            elif issubclass(cls, list | tuple | deque) and not _holds_numbers(each):
                base: Any = next(base for base in (list, tuple, deque) if issubclass(cls, base))
                yield from ((f"{name}[{i}]", item) for i, item in enumerate(base.__iter__(each)))
            elif kind is Kind.WRAPPER and not each.is_placeholder:
                yield name, each.array
            # Most of a PyTorch module's attributes are flags and empty tables of hooks.
            yield from [
                (f"{name}.{key}", value)
                for key, value in list(attributes(each).items())
                if type(value) not in _SKIPPED or (value and type(value) in _TABLES)
            ]

    def _members(self, cls: type) -> list[_Found]:
        members = [
            (f"{base.__name__}.{name}", member)
            for base in cls.__mro__ or ()
            if self.user_code[_file_of(base)]
            for name, member in vars(base).items()
        ]
        self._seen[id(cls)] = (cls, self.user_code[_file_of(cls)])
        return members


def _file_of(cls: type) -> str:
    """Give the file that defines a class, as far as that tells whether it is the user's."""
    module = str(cls.__module__)
    if file := getattr(sys.modules.get(module), "__file__", None):
        return str(file)
    methods = [member for member in vars(cls).values() if type(member) is FunctionType]
    # A class with neither a file nor a Python method has no code to trace.
    return methods[0].__code__.co_filename if methods else __file__


def _enclosed(function: FunctionType) -> Iterator[_Found]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue


def _holds_numbers(sequence: Any) -> bool:
    """Tell, by its first item, whether a nested list holds Python numbers."""
    for _ in range(32):
        if type(sequence) is not list or not sequence:
            break
        sequence = sequence[0]
    return type(sequence) in (float, int)


def _item(name: str, key: Any) -> str:
    return f"{name}[{key!r}]" if type(key) in (str, int) else f"{name}[…]"
