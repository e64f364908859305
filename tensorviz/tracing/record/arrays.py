"""The value that each live array holds now, through views and writes.

An array is looked up by its identity, and its bytes are checked against the copy, so a write
that the trace did not see is noticed. Views meet through their root, the array that owns the
memory: a write to a view makes a new value of the root, and other views are then read from that.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.dtypes import is_numeric
from tensorviz.ops.call import Operand
from tensorviz.tracing.model.aliasing import Alias, Layout
from tensorviz.tracing.model.copies import COPIES, Copier, matches
from tensorviz.tracing.model.history import History
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.steps import (
    NO_KEYWORDS,
    AliasStep,
    HiddenStep,
    Step,
    UnseenStep,
    decode,
)
from tensorviz.tracing.model.values import Recipe, Value

__all__ = ["Arrays", "NotNumericError"]

Array = NDArray[Any]

_SMALL = 2**12  # bytes: a larger array is not copied just because a part was read or written
_LARGEST_SHARE = 1 / 4


class NotNumericError(TypeError):
    """An array holds strings, dates or objects, and so has no value."""


class Arrays:
    def __init__(
        self, history: History, introduce: Callable[[Any, Value, Location], None], eager: bool
    ) -> None:
        """`introduce` adds the step for an array that is met for the first time."""
        self._history = history
        self._introduce = introduce
        self.copier = Copier(history.memory)
        self._known: dict[int, Value] = {}
        self._largest = max(_SMALL, history.memory * _LARGEST_SHARE)
        self.small = self._largest if eager else _SMALL
        self.borrowed: list[Value] = []  # too large to copy: they hold the array itself for a step

    def value(self, x: Array, location: Location, whole: bool = True) -> Value:
        """Give the array's value. Without `whole`, a large array is not read."""
        value = self._known.get(id(x))
        if value is None or (live := value.live) is None or live() is not x:
            return self._meet(x, location, whole)
        if value.parent is not None and value.parent.live is None:
            return self._meet(x, location, whole)
        if value.shape != x.shape or (value.dtype is not x.dtype and value.dtype != x.dtype):
            return self._reinterpret(x, value, location)
        if x.nbytes <= _SMALL:
            if value.data == x.tobytes():
                return value
        elif (not whole and x.nbytes > self.small) or _same_bytes(value, x):
            return value
        return self._refresh(x, value, location)

    def current(self, x: Array) -> Value | None:
        """Give the value last bound to this very array, unchecked."""
        value = self._known.get(id(x))
        return value if value and value.live and value.live() is x else None

    def live(self) -> list[Array]:
        """Give every array that is known and still in use."""
        found = (value.live and value.live() for value in self._known.values())
        return [x for x in found if x is not None]

    def values(self) -> list[Value]:
        """Give the values of the known arrays, and of those that they view."""
        values = list(self._known.values())
        return values + [value.parent for value in values if value.parent]

    def shares_known_memory(self, x: Array) -> bool:
        return self.current(_root(x)) is not None

    def changed(self, x: Array, value: Value) -> bool:
        """Tell whether an array no longer holds a value that was just read from it."""
        if type(value.data) in COPIES:
            return not _same_bytes(value, x)
        return not value.agrees_with(Value(x.shape, x.dtype, x))

    def capture(self, x: Array, slabs: bool = True) -> Value:
        """Make a value of the array's numbers. A large copy goes into `slabs`, or the heap."""
        size = x.nbytes
        if size <= _SMALL:
            self._history.weight += size
            return Value(x.shape, x.dtype, x.tobytes())
        value = Value(x.shape, x.dtype)
        if size > self._largest:
            value.data = x
            value.release()
            value.data = x
            self.borrowed.append(value)
        else:
            self._history.weight += size
            value.order = "F" if x.flags.fnc else "C"
            value.data = self.copier(x.T if x.flags.fnc else x) if slabs else x.tobytes("A")
        return value

    def capture_view(self, x: Array, source: Array, value: Value) -> Value:
        """Make a value of an array that may view `source`, without reading much."""
        if x.nbytes <= self.small or _root(x) is not _root(source) or x.dtype != source.dtype:
            return self.capture(x)
        return _derive(x, [value], Alias([Layout.of(source)], Layout.of(x)))

    def capture_write(self, x: Array, step: Step, key: Any) -> Value:
        """Make a value of an array in which `step` has just assigned `x[key]`."""
        if x.nbytes <= self.small:
            return self.capture(x)
        value = Value(x.shape, x.dtype)
        part = x[key]
        value.patch = (
            self.capture(part) if isinstance(part, np.ndarray) else Value((), x.dtype, part)
        )
        # Not the step itself, whose output would then be in a cycle.
        assign = partial(_assign, step.args[1], step.inputs, value.patch)
        value.recipe = Recipe(step.inputs[0], assign, True)
        return value

    def bind(self, x: Array, value: Value, location: Location, written: bool = True) -> None:
        """Note that `x` now holds a value which a step has just given it."""
        key = id(x)
        old = self._known.get(key)
        if old is None or old.live is None:
            written = False
        else:
            written = written and old.live() is x
            old.live = None
            if old.data is x:
                old.data = None
        value.live = ref(x)
        self._known[key] = value
        value.strides, value.buffer = x.strides, key
        if x.base is not None and (root := _root(x)) is not x:
            value.buffer = id(root)
            value.parent = self._tie(x, value, root, location, written)

    def forget(self, x: Array) -> None:
        """Drop our weak reference, which would make `x.resize` refuse."""
        if value := self._known.pop(id(x), None):
            value.live = None

    def read_written(self, location: Location) -> None:
        """Read the large arrays that were last written in part, while they are still at hand."""
        for value in list(self._known.values()):
            if value.lazy and not value.parent and (x := value.live and value.live()) is not None:
                maker = self._history.maker(value)
                if maker is None or maker.inputs:
                    self.value(x, location)

    def prune(self) -> None:
        self._known = {key: value for key, value in self._known.items() if value.alive}

    def _tie(self, x: Array, value: Value, root: Array, location: Location, written: bool) -> Value:
        """Give the root's value, once it includes what a view was given."""
        whole = self.current(root)
        if whole is None or whole.shape != root.shape:
            whole, written = Value(root.shape, root.dtype), True
            self._introduce(x, whole, location)
        if not written:
            return whole
        layout = Layout.of(root)
        alias = Alias([layout, Layout.of(x)], layout)
        after = self._copy_or_derive(root, [whole, value], alias, False)
        self._add(AliasStep(location, (whole, value), alias), root, after, written=False)
        return after

    def _meet(self, x: Array, location: Location, whole: bool) -> Value:
        """Give a value to an array that is new, or that views one which was written since."""
        if not is_numeric(x.dtype):
            raise NotNumericError
        root = _root(x)
        if root is not x and self.current(root):
            source = self.value(root, location, whole=False)
            alias = Alias([Layout.of(root)], Layout.of(x))
            value = self._copy_or_derive(x, [source], alias, whole)
            return self._add(AliasStep(location, (source,), alias), x, value, written=False)
        value = self.capture(x) if whole or x.nbytes <= self._largest else Value(x.shape, x.dtype)
        self._introduce(x, value, location)
        self.bind(x, value, location, written=False)
        return value

    def _copy_or_derive(self, x: Array, parts: list[Value], alias: Alias, whole: bool) -> Value:
        if whole or x.nbytes <= self.small:
            return self.capture(x)
        if all(part.dtype == x.dtype for part in parts) and alias.aligned:
            return _derive(x, parts, alias)
        return self.capture(x) if x.nbytes <= self._largest else Value(x.shape, x.dtype)

    def _refresh(self, x: Array, value: Value, location: Location) -> Value:
        """Read an array whose copy is missing or differs."""
        fresh = _shared_copy(x, value) or self.capture(x)
        if type(value.data) in COPIES or not value.agrees_with(fresh):
            return self._add(UnseenStep(location, value), x, fresh, written=True)
        value.refill(fresh)
        if fresh.data is x:
            self.borrowed.append(value)
        return value

    def _reinterpret(self, x: Array, value: Value, location: Location) -> Value:
        """Follow an assignment to `x.shape` or `x.dtype`."""
        if value.size != x.size or value.dtype != x.dtype:
            self.forget(x)
            return self._meet(x, location, whole=True)
        step = HiddenStep(location, "numpy.reshape", (Operand(0), x.shape), NO_KEYWORDS, (value,))
        return self._add(step, x, self.capture(x), written=False)

    def _add(self, step: Step, x: Array, value: Value, written: bool) -> Value:
        step.outputs = (value,)
        self._history.add(step)
        self.bind(x, value, step.location, written)
        return value


def _root(x: Array) -> Array:
    root, base = x, x.base
    if type(base) is np.ndarray and base.base is None and base.dtype is x.dtype:
        return base
    while base is not None:
        if type(base).__name__ == "DummyArray":  # What `as_strided` puts between.
            base = base.base
        if not isinstance(base, np.ndarray) or not is_numeric(base.dtype):
            break
        root, base = base if type(base) in (np.ndarray, np.memmap) else root, base.base
    return root


def _same_bytes(value: Value, x: Array) -> bool:
    if type(value.data) not in COPIES:
        return value.data is x
    return matches(value.data, x.T if value.order == "F" else x)


def _shared_copy(x: Array, value: Value) -> Value | None:
    """Give a transposed or reshaped view the copy of the array that it views, if that fits."""
    copy = value.parent and value.parent.data
    if not value.lazy or not x.flags.forc or type(copy) not in COPIES:
        return None
    shared = Value(x.shape, x.dtype, copy)
    shared.order = "F" if x.flags.fnc else "C"
    return shared if _same_bytes(shared, x) else None


def _derive(x: Array, parts: list[Value], alias: Alias) -> Value:
    value = Value(x.shape, x.dtype)
    value.recipe = Recipe(parts[0], partial(_carry, alias, parts[1:]))
    return value


def _carry(alias: Alias, others: list[Value], array: Array) -> Array:
    return alias.carry([array, *(other.load() for other in others)], array.dtype)


def _assign(key: Any, inputs: Sequence[Value], patch: Value, array: Array) -> Array:
    array[decode(key, inputs)] = patch.load()
    return array
