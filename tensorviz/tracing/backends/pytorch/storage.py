"""The value that each live tensor holds now, through views and writes.

A tensor is known by its storage and its place in it, so a parameter, its `.data` and what autograd
saved of it are all one. Each storage remembers the writes that make up its contents. A view that
no op has given since the last write is read off those.
"""

import math
from collections.abc import Callable, Iterable
from operator import call
from typing import Any
from weakref import ref

import numpy as np
import torch

from tensorviz.tracing.analysis.eviction import note_births
from tensorviz.tracing.backends.pytorch.steps import GatherStep
from tensorviz.tracing.backends.pytorch.values import Key, TorchValue, key_of
from tensorviz.tracing.model.history import History
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.steps import Step, UnseenStep

__all__ = ["StorageState", "Storages"]

_MOST_LAYERS = 16
_SMALL = 2**16  # bytes: a larger tensor is not copied just because a part of it is written
_LARGEST_COMPARED = 2**22  # bytes: a larger shared tensor is checked by its peak


class _InUse(ref[Any]):
    """Gives a storage if a tensor holds it. Its Python object, which we hold, counts as one use."""

    __slots__ = ()

    def __call__(self) -> Any:
        held = super().__call__()
        return held if held is not None and torch._C._storage_Use_Count(held._cdata) > 1 else None


class StorageState:
    """What is known of one storage."""

    blank = False  # some of it may be stale, so its values stay hollow until an op reads them
    shared = False  # NumPy can write to it, and no op would say so
    sync: Callable[[Location], None] | None = None  # takes in what traced NumPy code has written
    publish: Callable[[TorchValue, Location], None] | None = None  # tells NumPy's side of a write
    _covered = -1  # its size when that was last found to hold

    def __init__(self, storage: Any, tensor: Any) -> None:
        # The highest that the writes seen so far can have raised this tensor's version counter to.
        self.version, self.witness = _version(tensor), id(tensor)
        self.storage = ref(storage)
        self.live = _InUse(storage)
        self.values: dict[Key, TorchValue] = {}
        self.layers: list[TorchValue] = []  # each written over those before it
        self.former: list[ref[TorchValue]] = []  # no longer looked up, but still borrowing

    def is_covered(self, storage: Any) -> bool:
        """Tell whether the layers account for every element, so that any view can be read off."""
        if self._covered != (size := storage.nbytes()):
            self._covered = size if self.layers and self.layers[0].fills(storage) else -1
        return bool(self._covered == size)

    def borrowers(self) -> set[TorchValue]:
        former = filter(None, map(call, self.former))
        return {*self.values.values(), *self.layers, *former}


class Storages:
    def __init__(
        self, history: History, introduce: Callable[[Any, TorchValue, Location], None]
    ) -> None:
        """`introduce` adds the step for a tensor that is met for the first time."""
        self._history = history
        self._introduce = introduce
        self._known: dict[int, StorageState] = {}
        self._unscanned: list[TorchValue] = []
        self._noted = 0  # births before this serial are explained
        self._allowance = 0  # the bytes that may still be copied for this op

    def find(self, storage: Any) -> StorageState | None:
        memory = self._known.get(id(storage))
        return memory if memory is not None and memory.storage() is storage else None

    def covers(self, tensor: Any) -> bool:
        """Tell whether any view of a tensor could be read off what is known of its memory."""
        if tensor.layout is not torch.strided:
            return False
        memory = self._known.get(id(storage := tensor.untyped_storage()))
        return memory is not None and memory.storage() is storage and memory.is_covered(storage)

    def current(self, tensor: Any, key: Key) -> TorchValue | None:
        """Give the value last bound to a tensor, unchecked."""
        memory = self.find(tensor.untyped_storage())
        return memory.values.get(key) if memory else None

    def behind(self, tensor: Any) -> TorchValue | None:
        """Give a tensor's value or, for a view that has none yet, that of all its memory."""
        if not (key := key_of(tensor)) or not (memory := self.find(tensor.untyped_storage())):
            return None
        return memory.values.get(key) or (memory.layers[-1] if memory.layers else None)

    def value(self, tensor: Any, key: Key, location: Location, read: bool = True) -> TorchValue:
        """Give a tensor's value. Without `read`, the op only views or replaces its elements."""
        storage = tensor.untyped_storage()
        memory = self._known.get(id(storage))
        if memory is None or memory.storage() is not storage:
            memory = self._known[id(storage)] = StorageState(storage, tensor)
            memory.shared = not storage.resizable()
        elif memory.sync is not None:
            memory.sync(location)
        if not tensor.is_inference() and tensor._version > memory.version:
            self._distrust(memory, tensor)
        value = memory.values.get(key)
        if value is None:
            value = self._meet(tensor, key, memory, location)
        elif read and memory.shared:
            value = self._compare(value, memory, location)
        # Its step is not added until the op has run, and old steps may retire before that.
        value.seen = self._history.serial
        if read:
            value.derived = False
            if value.data is None:
                value.data = storage
                self._hold(value, memory)
        return value

    def made(self, tensor: Any, key: Key, source: Any = None, blank: bool = False) -> TorchValue:
        """Give a value to an op's result, which is either new or a view of `source`."""
        storage = tensor.untyped_storage()
        value = TorchValue(key, storage)
        memory = self._known.get(id(storage))
        if memory is None or memory.storage() is not storage:
            memory = self._known[id(storage)] = StorageState(storage, tensor)
            memory.blank = blank
            memory.values[key] = value
            memory.layers.append(value)
            value.live = memory.live
        else:
            self._view(value, source, memory)
        if not tensor.is_cpu:
            value.unscanned = self._unscanned
        if memory.blank:
            value.data = value.source = None
        self._hold(value, memory)
        return value

    def clear(self, tensors: Iterable[Any]) -> None:
        """Before a write: make the values that it would change let go of their storages."""
        self._allowance = self._history.memory // 2
        for tensor in tensors:
            if (key := key_of(tensor)) and (memory := self.find(tensor.untyped_storage())):
                self.vacate(memory, TorchValue(key, memory.storage()))

    def written(self, tensor: Any, key: Key, replaced: bool) -> StorageState:
        """After a write: lay the new value on top. It is `replaced` if the old one was not read."""
        storage = tensor.untyped_storage()
        memory = self.find(storage)
        if memory is None:
            self.made(tensor, key)
            memory = self._known[id(storage)]
        else:
            value = TorchValue(key, storage)
            if not tensor.is_cpu:
                value.unscanned = self._unscanned
            self.lay(memory, value, replaced)
        memory.version = max(memory.version, _version(tensor)) + 1
        return memory

    def touched(self, tensor: Any) -> None:
        """Note an op that raises a tensor's version counter and leaves its numbers alone."""
        if key_of(tensor) and (memory := self.find(tensor.untyped_storage())):
            memory.version += 1

    def vacate(self, memory: StorageState, target: TorchValue) -> None:
        """End the values that lie under `target`."""
        whole = target.fills(target.data)
        for value in memory.borrowers():
            if value.borrows and (whole or value.overlaps(target)):
                self._let_go(value)
        for key, value in list(memory.values.items()):
            if whole or value.overlaps(target):
                del memory.values[key]
                value.shown = False
                value.live = value.live if value in memory.layers else None

    def lay(self, memory: StorageState, value: TorchValue, replaced: bool = False) -> None:
        """Put a value over what the memory held."""
        whole = value.fills(value.data)
        for layer in memory.layers:
            if whole or layer.key == value.key:
                layer.live = None
        memory.layers = [*(layer for layer in memory.layers if layer.live), value]
        memory.values[value.key] = value
        memory.blank = memory.blank and not (whole and replaced)
        value.live = memory.live
        self._hold(value, memory)

    def compact(self, memory: StorageState, location: Location, most: int = _MOST_LAYERS) -> None:
        """Merge a storage's writes into one value, if there are many."""
        if len(memory.layers) > most and memory.is_covered(memory.storage()):
            self._gather(memory.layers[0].key, memory.layers, memory, location)

    def share(self, memory: StorageState) -> None:
        """Note that a storage may from now on change without an op."""
        if not memory.shared:
            memory.shared = True
            for value in memory.borrowers():
                _pin_down(value)

    def prune(self) -> None:
        """Forget the storages that the traced code has dropped."""
        self._known = {key: memory for key, memory in self._known.items() if memory.live()}
        for memory in self._known.values():
            if memory.former:
                memory.former = [held for held in memory.former if (v := held()) and v.borrows]
        self._unscanned[:] = [value for value in self._unscanned if value._peak is None]

    def secure(self, location: Location) -> None:
        """Copy what the program could still change, now that no op will warn of it."""
        self.prune()
        for memory in self._known.values():
            self.compact(memory, location, most=1)
            if memory.blank and memory.version and memory.layers[-1].lazy:
                memory.layers[-1].data = memory.storage()
            for value in memory.borrowers():
                value.secure()
            memory.sync = memory.publish = None
            memory.shared, memory.version = False, 2**63

    def _view(self, value: TorchValue, source: Any, memory: StorageState) -> None:
        value.derived = True
        value.depth = 1
        if type(source) is TorchValue:
            value.source, value.depth = source, source.depth + 1
            value.viewed = source.viewed or source
        # A view of a view may be the first again, and paths should not go round in circles.
        known = memory.values.get(value.key)
        if known is not None and known.depth < value.depth:
            memory.former.append(ref(value))
            return
        if known is not None:
            known.live = None
            memory.former.append(ref(known))
        memory.values[value.key] = value
        value.live = memory.live

    def _meet(self, tensor: Any, key: Key, memory: StorageState, location: Location) -> TorchValue:
        """Give a value to a tensor that is new, or that views memory which was written since."""
        storage, layers = memory.storage(), memory.layers
        if memory.is_covered(storage):
            return self._gather(key, layers, memory, location)
        value = TorchValue(key, storage)
        value.unscanned = None if tensor.is_cpu else self._unscanned
        self._introduce(tensor, value, location)
        self._hold(value, memory)
        if written := [layer for layer in layers if layer.overlaps(value)]:
            memory.former.append(ref(value))
            return self._gather(key, [value, *written], memory, location)
        memory.values[key] = value
        value.live = memory.live
        if value.fills(storage):
            layers.insert(0, value)
        return value

    def _gather(
        self, key: Key, layers: list[TorchValue], memory: StorageState, location: Location
    ) -> TorchValue:
        value = TorchValue(key, storage := memory.storage())
        value.unscanned, value.derived = layers[0].unscanned, True
        value.gradient = layers[-1].gradient
        self._add(GatherStep(location, layers), value)
        if len(layers) == 1:
            value.source, value.depth, value.viewed = layers[0], 1, layers[0]
        elif value.fills(storage):
            for layer in memory.layers:
                if memory.values.get(layer.key) is not layer:
                    layer.live = None
                    memory.former.append(ref(layer))
            memory.layers = [value]
        else:
            value.depth = 1
        memory.values[key] = value
        value.live = memory.live
        if memory.blank:
            value.data = None
        self._hold(value, memory)
        return value

    def _compare(self, value: TorchValue, memory: StorageState, location: Location) -> TorchValue:
        """Give a value again if shared memory still agrees with it, or else a new one."""
        fresh = TorchValue(value.key, memory.storage())
        if value.data is not None and not value.borrows:
            if value.load().tobytes() == fresh.load().tobytes():
                return value
        elif (
            value.lazy or value.peak == fresh.peak or all(map(math.isnan, (value.peak, fresh.peak)))
        ):
            return value
        self.vacate(memory, fresh)
        self._add(UnseenStep(location, value), fresh)
        self.lay(memory, fresh)
        return fresh

    def _distrust(self, memory: StorageState, tensor: Any) -> None:
        """Another thread wrote here, so what the values show may not be what their ops made."""
        # A parameter that is given new `.data` brings its own counter along.
        for value in memory.layers if id(tensor) == memory.witness else ():
            if step := self._history.maker(value):
                step.doubt = UnseenStep.doubt
        memory.version, memory.witness = tensor._version, id(tensor)

    def _let_go(self, value: TorchValue) -> None:
        if value.derived and value.nbytes > _SMALL and value._peak is None:
            value.data = value.source = None
        elif value.nbytes <= _SMALL or value.nbytes <= self._allowance:
            self._allowance -= value.nbytes
            self._history.weight += value.nbytes if value.depth else 0
            value.secure()
        else:
            self._note_births()
            value.release()

    def _note_births(self) -> None:
        """Explain the latest births, before an operand of theirs is lost."""
        with np.errstate(all="ignore"):
            for step in self._history.since(self._noted):
                note_births(step)
        self._noted = self._history.serial

    def _add(self, step: Step, value: TorchValue) -> None:
        step.outputs = (value,)
        self._history.add(step)

    def _hold(self, value: TorchValue, memory: StorageState) -> None:
        value.buffer = id(memory)
        if value.data is not None:
            self._history.weight += (
                value.weight if value.depth and value.nbytes > _SMALL else value.nbytes
            )
            if memory.shared:
                _pin_down(value)
            elif value.unscanned is not None:
                value.unscanned.append(value)


def _pin_down(value: TorchValue) -> None:
    if value.nbytes <= _LARGEST_COMPARED:
        value.secure()
    elif value.data is not None:
        value._peak = value.peak


def _version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else tensor._version
