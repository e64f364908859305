"""The value that each live array holds now, through views and writes.

An array is looked up by its identity, and its bytes are checked against the copy, so a write that
the trace did not see is noticed. Views are linked through their root, the array that owns the
memory: a write to a view makes a new value of the root, and other views are then read from that.
"""

from collections.abc import Callable
from typing import Any
from weakref import ref

import numpy as np

from tensorviz.core.dtypes import Array, is_numeric
from tensorviz.tracing.model import OPERAND, Alias, History, Layout, Location, Step, Value
from tensorviz.tracing.model.values import ViewRecipe, WriteRecipe
from tensorviz.tracing.record.copies import Copier, matches
from tensorviz.tracing.record.table import ValueTable

__all__ = ["Arrays", "NotNumericError"]


_SMALL = 2**12  # bytes: a larger array is not copied just because a part was read or written
_LARGEST_SHARE = 1 / 4
_UNKNOWN = (ref(np.ndarray), Value((), np.dtype(float)), -1)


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
        # A view's entry ends with the maker of its root's value, to notice writes to the root.
        self.known = ValueTable()
        self._entry = self.known.get  # A subclass of dict is slow to look its methods up.
        self._largest = max(_SMALL, history.memory * _LARGEST_SHARE)
        self.small = self._largest if eager else _SMALL
        # Too large to copy: they hold the user's array for one step.
        self.borrowed: list[Value] = []

    def value(self, x: Array, location: Location, whole: bool = True) -> Value:
        """Give the array's value. Without `whole`, a large array is not read."""
        held, value, root = self._entry(id(x), _UNKNOWN)
        if held() is not x or (root >= 0 and self._entry(value.buffer, _UNKNOWN)[1].maker != root):
            return self._first_use(x, location, whole)
        if value.shape != x.shape or (value.dtype is not x.dtype and value.dtype != x.dtype):
            return self._reinterpret(x, value, location)
        if x.nbytes <= _SMALL:
            if value.data == x.tobytes():
                return value
        elif (not whole and x.nbytes > self.small) or _same_bytes(value, x):
            return value
        return self._refresh(x, value, location)

    def is_fresh(self, x: Array) -> bool:
        """Tell whether an array has a value, and what it views was not written since."""
        held, value, root = self._entry(id(x), _UNKNOWN)
        return held() is x and (root < 0 or self._entry(value.buffer, _UNKNOWN)[1].maker == root)

    def shares_known_memory(self, x: Array) -> bool:
        return self.known.current(_root(x)) is not None

    def changed(self, x: Array, value: Value) -> bool:
        """Tell whether an array no longer holds a value that was just read from it."""
        if value.copy is not None:
            return not _same_bytes(value, x)
        return not value.agrees_with(Value(x.shape, x.dtype, x))

    def capture(self, x: Array, slabs: bool = True) -> Value:
        """Make a value of the array's numbers. A large copy goes into `slabs`, or the heap."""
        size = x.nbytes
        if size <= _SMALL:
            self._history.charge(size)
            return Value(x.shape, x.dtype, x.tobytes())
        value = Value(x.shape, x.dtype, x)
        if size > self._largest:
            value.evict()  # Its peak and its masks must be read before the array can change.
            value.fill(x)
            self.borrowed.append(value)
        else:
            self._history.charge(size)
            value.order = "F" if x.flags.fnc else "C"
            value.fill(self.copier(x.T if x.flags.fnc else x) if slabs else x.tobytes("A"))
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
        value.recipe = WriteRecipe(step.inputs, step.args[1], value.patch)
        return value

    def bind(self, x: Array, value: Value, location: Location, written: bool = True) -> None:
        """Note that `x` now holds a value which a step has just given it."""
        key = id(x)
        held, old, _ = self._entry(key, _UNKNOWN)
        if old.data is x:
            old.discard()
        value.strides, value.buffer = x.strides, key
        self.known[key] = (ref(x), value, -1)
        if x.base is not None and (root := _root(x)) is not x:
            value.buffer = id(root)
            whole, written = self.known.current(root), written and held() is x
            if whole is None or whole.shape != root.shape:
                whole, written = Value(root.shape, root.dtype), True
                self._introduce(x, whole, location)
            if written:
                whole = self._update_root(x, value, root, whole, location)
            self.known[key] = (ref(x), value, whole.maker)

    def read_written(self, location: Location) -> None:
        """Read the large arrays that were last written in part, while they are still at hand."""
        for x, value in self.known.live():
            if value.lazy and value.buffer == id(x):
                maker = self._history.maker(value)
                if maker is None or maker.inputs:
                    self.value(x, location)

    def _update_root(
        self, x: Array, value: Value, root: Array, whole: Value, location: Location
    ) -> Value:
        """Give the root a new value: `whole`, with the view's value written into it."""
        layout = Layout.of(root)
        alias = Alias([layout, Layout.of(x)], layout)
        after = self._copy_or_derive(root, [whole, value], alias, False)
        self._add(Step.view(location, (whole, value), alias), root, after, written=False)
        return after

    def _first_use(self, x: Array, location: Location, whole: bool) -> Value:
        """Give a value to an array that is new, or that views one which was written since."""
        if not is_numeric(x.dtype):
            raise NotNumericError
        root = _root(x)
        if root is not x and self.known.current(root):
            source = self.value(root, location, whole=False)
            alias = Alias([Layout.of(root)], Layout.of(x))
            value = self._copy_or_derive(x, [source], alias, whole)
            return self._add(Step.view(location, (source,), alias), x, value, written=False)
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
        fresh = self._shared_copy(x, value) or self.capture(x)
        if value.copy is not None or not value.agrees_with(fresh):
            return self._add(Step.unseen_write(location, value), x, fresh, written=True)
        value.refill(fresh)
        if fresh.data is x:
            self.borrowed.append(value)
        return value

    def _reinterpret(self, x: Array, value: Value, location: Location) -> Value:
        """Follow an assignment to `x.shape` or `x.dtype`."""
        if value.size != x.size or value.dtype != x.dtype:
            self.known.forget(x)
            return self._first_use(x, location, whole=True)
        step = Step(location, "numpy.reshape", (OPERAND(0), x.shape), inputs=(value,), hidden=True)
        return self._add(step, x, self.capture(x), written=False)

    def _add(self, step: Step, x: Array, value: Value, written: bool) -> Value:
        self._history.add(step, (value,))
        self.bind(x, value, step.location, written)
        return value

    def _shared_copy(self, x: Array, value: Value) -> Value | None:
        """Give a transposed or reshaped view the copy of the array that it views, if that fits."""
        copy = self._entry(value.buffer, _UNKNOWN)[1].copy
        if not value.lazy or not x.flags.forc or copy is None:
            return None
        shared = Value(x.shape, x.dtype, copy)
        shared.order = "F" if x.flags.fnc else "C"
        return shared if _same_bytes(shared, x) else None


def _root(x: Array) -> Array:
    root, base = x, x.base
    if type(base) is np.ndarray and base.base is None and base.dtype is x.dtype:
        return base
    while base is not None:
        # `as_strided` puts one between a view and its base.
        if type(base).__name__ == "DummyArray":
            base = base.base
        if not isinstance(base, np.ndarray) or not is_numeric(base.dtype):
            break
        root, base = base if type(base) in (np.ndarray, np.memmap) else root, base.base
    return root


def _same_bytes(value: Value, x: Array) -> bool:
    if (copy := value.copy) is None:
        return value.data is x
    return matches(copy, x.T if value.order == "F" else x)


def _derive(x: Array, parts: list[Value], alias: Alias) -> Value:
    value = Value(x.shape, x.dtype)
    value.recipe = ViewRecipe(parts, alias)
    return value
