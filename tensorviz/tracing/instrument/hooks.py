"""What rewritten code calls. Each hook tells this thread's listener, if there is one.

A hook that begins an op leaves the operands on a stack, and the user's frame pops them again at
once to run the op. Without a listener that is all, so rewritten code which outlives its trace, or
runs on another thread, behaves like the original.
"""

import operator
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from tensorviz.tracing.model import Location
from tensorviz.tracing.model.lazy_steps import OpInfo

__all__ = ["HOOKS", "Listener", "Pattern"]

# The shape of an assignment's targets: `i, (x, y)` is `(None, (None, None))`.
Pattern = tuple["Pattern | None", ...]


class Listener(Protocol):
    """It is called before each op runs, and returns what `done` needs afterwards."""

    def unary(self, info: OpInfo, a: Any) -> object: ...
    def binary(self, info: OpInfo, a: Any, b: Any) -> object: ...
    def get(self, info: OpInfo, owner: Any, key: Any) -> object: ...
    def put(self, info: OpInfo, owner: Any, key: Any, value: Any) -> object: ...
    def call(self, info: OpInfo, function: Any, operands: Any) -> tuple[object, Any]: ...
    def done(self, pending: Any, result: Any) -> None: ...
    def leave(self, info: OpInfo, result: Any) -> None: ...
    def show(self, *objects: Any) -> None: ...
    def written(self, number: Any) -> None: ...
    def records_writes(self, owner: Any) -> bool: ...
    def iterate(self, location: Location, iterable: Any) -> Any: ...
    def unpack(self, location: Location, pattern: Pattern, item: Any) -> Any: ...
    def unpack_each(self, location: Location, pattern: Pattern, iterable: Any) -> Any: ...


class _ThreadHooks:
    """The hooks of one thread. A thread-local's own methods and attributes are slower."""

    def __init__(self) -> None:
        stack: list[Any] = []
        self.push, self.pop = stack.extend, stack.pop
        self.listener: Listener | None = None

    def unary(self, info: OpInfo, a: Any) -> Any:
        pending = (listener := self.listener) and listener.unary(info, a)
        self.push((a,))
        return pending

    def binary(self, info: OpInfo, a: Any, b: Any) -> Any:
        pending = (listener := self.listener) and listener.binary(info, a, b)
        self.push((b, a))
        return pending

    def get(self, info: OpInfo, owner: Any, key: Any) -> Any:
        pending = (listener := self.listener) and listener.get(info, owner, key)
        self.push((key, owner))
        return pending

    def put(self, info: OpInfo, value: Any, owner: Any, key: Any) -> Any:
        pending = (listener := self.listener) and listener.put(info, owner, key, value)
        self.push((value, key, owner))
        return pending

    def call(self, info: OpInfo, function: Any, *operands: Any) -> Any:
        pending = None
        if listener := self.listener:
            pending, operands = listener.call(info, function, operands)
        self.push((*operands[::-1], function))
        return pending

    def drop(self) -> None:
        self.pop()

    def done(self, pending: Any, result: Any) -> Any:
        if pending is not None and (listener := self.listener):
            listener.done(pending, result)
        return result

    def leave(self, info: OpInfo, result: Any) -> Any:
        if listener := self.listener:
            listener.leave(info, result)
        return result

    def show(self, formatted: Any) -> Any:
        if listener := self.listener:
            listener.show(formatted)
        return formatted

    def written(self, number: Any) -> Any:
        if listener := self.listener:
            listener.written(number)
        return number

    def iterate(self, info: OpInfo, iterable: Any) -> Any:
        listener = self.listener
        return listener.iterate(info.location, iterable) if listener else iterable

    def unpack(self, info: OpInfo, pattern: Pattern, item: Any) -> Any:
        listener = self.listener
        return listener.unpack(info.location, pattern, item) if listener else item

    def unpack_each(self, info: OpInfo, pattern: Pattern, items: Any) -> Any:
        listener = self.listener
        return listener.unpack_each(info.location, pattern, items) if listener else items

    def target(self, info: OpInfo, owner: Any) -> Any:
        """Stand in for an array that is one of several targets, as in `a[i], a[j] = ...`.

        Also for one whose `real`, `imag` or `flat` is assigned.
        """
        listener = self.listener
        return _Target(info, owner) if listener and listener.records_writes(owner) else owner

    def keep(self, owner: Any, key: Any) -> tuple[Any, Any]:
        """Evaluate the target of `owner[key] += ...` once, for the read and for the write."""
        self.push((key, owner))
        return owner, key

    def put_back(self, info: OpInfo, kept: tuple[Any, Any], value: Any) -> Any:
        return self.put(info, value, *kept)

    def keep_owner(self, owner: Any) -> Any:
        self.push((owner,))
        return owner


class Hooks(threading.local):
    """Has as its attributes the methods of the current thread's hooks."""

    put: Callable[..., Any]
    done: Callable[..., Any]

    # Functions written in C, so that the op runs directly below the user's frame.
    iadd, isub, imul, itruediv = operator.iadd, operator.isub, operator.imul, operator.itruediv
    ifloordiv, imod, ipow = operator.ifloordiv, operator.imod, operator.ipow
    imatmul, iand, ior, ixor = operator.imatmul, operator.iand, operator.ior, operator.ixor
    ilshift, irshift = operator.ilshift, operator.irshift
    setitem, setattr = operator.setitem, setattr

    def __init__(self) -> None:
        self._own = own = _ThreadHooks()
        self.pop = own.pop
        vars(self).update({name: getattr(own, name) for name in vars(type(own)) if name[0] != "_"})

    def __reduce__(self) -> str:
        return "HOOKS"

    @property
    def listener(self) -> Listener | None:
        return self._own.listener

    @listener.setter
    def listener(self, listener: Listener | None) -> None:
        self._own.listener = listener


@dataclass
class _Target:
    info: OpInfo
    owner: Any

    def __setitem__(self, key: Any, value: Any) -> None:
        pending = HOOKS.put(self.info, value, self.owner, key)
        operator.setitem(HOOKS.pop(), HOOKS.pop(), HOOKS.pop())
        HOOKS.done(pending, None)

    def _set(self, value: Any, part: str) -> None:
        listener, view = HOOKS.listener, getattr(self.owner, part, None)
        pending = listener and listener.put(self.info, view, ..., value)
        setattr(self.owner, part, value)
        HOOKS.done(pending, None)

    real = property(fset=partial(_set, part="real"))
    imag = property(fset=partial(_set, part="imag"))
    flat = property(fset=partial(_set, part="flat"))


HOOKS = Hooks()
