"""The value that each live strided tensor holds now, through views and writes.

A tensor is known by its storage and its place in it, so a parameter, its `.data` and what autograd
saved of it are all one. A view that no op has given since the last write is read off the writes.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any
from weakref import ref

import numpy as np
import torch

from tensorviz.tracing.analysis.eviction import note_births
from tensorviz.tracing.backends.pytorch.compat import is_in_use, version_of
from tensorviz.tracing.backends.pytorch.storage import StorageState, version
from tensorviz.tracing.backends.pytorch.values import Key, TorchValue, key_of
from tensorviz.tracing.model import Doubt, Location, Step
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["Storages"]

_MOST_LAYERS = 16
_SMALL = 2**16  # bytes: a larger tensor is not copied just because a part of it is written
_LARGEST_COMPARED = 2**22  # bytes: a larger shared tensor is checked by its peak


class Storages:
    def __init__(
        self, recorder: Recorder, introduce: Callable[[Any, TorchValue, Location], None]
    ) -> None:
        """`introduce` adds the step for a tensor that is met for the first time."""
        self._recorder, self._history, self._introduce = recorder, recorder.history, introduce
        self._known: dict[int, StorageState] = {}
        self._unscanned: list[TorchValue] = []  # off the CPU
        self._noted = 0  # births before this serial are explained
        self._allowance = 0  # the bytes that may still be copied for this op

    def find(self, tensor: Any) -> StorageState | None:
        state = self._known.get(id(storage := tensor.untyped_storage()))
        return state if state is not None and state.storage() is storage else None

    def covers(self, tensor: Any) -> bool:
        """Tell whether any view of a tensor could be read off what is known of its storage."""
        state = self.find(tensor) if tensor.layout is torch.strided else None
        return state is not None and state.is_covered(state.storage())

    def behind(self, tensor: Any) -> TorchValue | None:
        """Give a tensor's value or, for a view that has none yet, that of the last write."""
        if not (key := key_of(tensor)) or not (state := self.find(tensor)):
            return None
        return state.values.get(key) or (state.layers[-1] if state.layers else None)

    def value(self, tensor: Any, key: Key, location: Location, read: bool = True) -> TorchValue:
        """Give a tensor's value. Without `read`, the op only views or replaces its elements."""
        state = self._known.get(id(storage := tensor.untyped_storage()))
        if state is None or state.storage() is not storage:
            state = self._known[id(storage)] = StorageState(storage, tensor)
            state.shared = not storage.resizable()
        elif state.mirror is not None:
            state.mirror.sync(location)
        if not tensor.is_inference() and version_of(tensor) > state.version:
            self._mark_unseen_write(state, tensor)
        value = state.values.get(key)
        if value is None:
            value = self._first_use(tensor, key, state, location)
        elif read and state.shared:
            value = self._compare(value, state, location)
        # Its step is not added until the op has run, and old steps may be evicted before that.
        value.last_use = self._history.serial
        if read:
            value.derived = False
            if value.data is None:
                value.fill(storage)
                self._hold(value, state)
        return value

    def made(self, tensor: Any, key: Key, source: Any = None, blank: bool = False) -> TorchValue:
        """Give a value to an op's result, which is either new or a view of `source`."""
        state = self._known.get(id(storage := tensor.untyped_storage()))
        value = TorchValue(key, storage, None if tensor.is_cpu else self._unscanned)
        if state is None or state.storage() is not storage:
            state = self._known[id(storage)] = StorageState(storage, tensor)
            state.blank, state.values[key], state.layers = blank, value, [value]
        else:
            value.view_of(source if type(source) is TorchValue else None)
            state.add_view(value)
        if state.blank:
            value.discard()
        self._hold(value, state)
        return value

    def before_write(self, tensors: Iterable[Any]) -> None:
        """Copy the values that a write is about to change."""
        self._allowance = self._history.memory // 2
        for tensor in tensors:
            if (key := key_of(tensor)) and (state := self.find(tensor)):
                self._copy_out(state, TorchValue(key, state.storage()))

    def written(self, tensor: Any, key: Key, replaced: bool) -> StorageState:
        """Add the value of a write as a layer. It is `replaced` if the old one was not read."""
        if (state := self.find(tensor)) is None:
            self.made(tensor, key)
            state = self._known[id(tensor.untyped_storage())]
        else:
            value = TorchValue(key, state.storage(), None if tensor.is_cpu else self._unscanned)
            state.add_layer(value, replaced)
            self._hold(value, state)
        state.version = max(state.version, version(tensor)) + 1
        return state

    def overwritten(self, state: StorageState, value: TorchValue, step: Step) -> TorchValue:
        """Add the step of a write that PyTorch did not make, and that has already happened."""
        self._copy_out(state, value)
        self._recorder.emit(step, value)
        state.add_layer(value, replaced=False)
        self._hold(value, state)
        return value

    def touched(self, tensor: Any) -> None:
        """Note an op that raises a tensor's version counter and leaves its numbers alone."""
        if key_of(tensor) and (state := self.find(tensor)):
            state.version += 1

    def compact(self, state: StorageState, location: Location, most: int = _MOST_LAYERS) -> None:
        """Merge a storage's writes into one value, if there are many."""
        if len(state.layers) > most and state.is_covered(state.storage()):
            self._gather(state.layers[0].key, state.layers, state, location)

    def share(self, state: StorageState) -> None:
        """Note that a storage may from now on change without an op."""
        for value in () if state.shared else state.borrowers():
            _fix_numbers(value)
        state.shared = True

    def prune(self) -> list[TorchValue]:
        """Forget the storages that the traced code has dropped, and give the live values."""
        known = self._known.items()
        self._known = {k: s for k, s in known if (x := s.storage()) is not None and is_in_use(x)}
        alive: list[TorchValue] = []
        for state in self._known.values():
            alive += (*state.values.values(), *state.layers)
            if state.former:
                state.former = [held for held in state.former if (v := held()) and v.borrows]
        self._unscanned[:] = [value for value in self._unscanned if value.known_peak is None]
        return alive

    def secure(self, location: Location) -> None:
        """Copy the values that the program could still change, now that its ops are not seen."""
        self.prune()
        for state in self._known.values():
            self.compact(state, location, most=1)
            if state.blank and state.version and state.layers[-1].lazy:
                state.layers[-1].fill(state.storage())
            state.secure()

    def _first_use(
        self, tensor: Any, key: Key, state: StorageState, location: Location
    ) -> TorchValue:
        """Give a value to a tensor that is new, or that views memory which was written since."""
        storage, layers = state.storage(), state.layers
        if state.is_covered(storage):
            return self._gather(key, layers, state, location)
        value = TorchValue(key, storage, None if tensor.is_cpu else self._unscanned)
        self._introduce(tensor, value, location)
        self._hold(value, state)
        if written := [layer for layer in layers if layer.overlaps(value)]:
            state.former.append(ref(value))
            return self._gather(key, [value, *written], state, location)
        state.values[key] = value
        if value.fills(storage):
            layers.insert(0, value)
        return value

    def _gather(
        self, key: Key, layers: list[TorchValue], state: StorageState, location: Location
    ) -> TorchValue:
        """Read a view off the values that were written to its storage."""
        value = TorchValue(key, storage := state.storage(), layers[0].unscanned)
        value.gradient, value.derived = layers[-1].gradient, True
        self._recorder.emit(Step.view(location, layers, None), value)
        if len(layers) > 1 and value.fills(storage):
            state.merge_layers(value)
        else:
            value.view_of(layers[0] if len(layers) == 1 else None)
        state.values[key] = value
        if state.blank:
            value.discard()
        self._hold(value, state)
        return value

    def _compare(self, value: TorchValue, state: StorageState, location: Location) -> TorchValue:
        """Return the value if shared memory still matches it. Otherwise record an unseen write."""
        now = TorchValue(value.key, state.storage())
        if value.whole and not value.borrows:
            same = value.load().tobytes() == now.load().tobytes()
        else:
            same = (
                value.lazy or value.peak == now.peak or all(map(math.isnan, (value.peak, now.peak)))
            )
        return value if same else self.overwritten(state, now, Step.unseen_write(location, value))

    def _mark_unseen_write(self, state: StorageState, tensor: Any) -> None:
        """Mark a storage's values as doubtful, because another thread has written to it."""
        # A parameter that is given new `.data` has another tensor's counter, which proves nothing.
        for value in state.layers if id(tensor) == state.owner else ():
            if step := self._history.maker(value):
                step.doubt = Doubt.UNSEEN_WRITE
        state.version, state.owner = version_of(tensor), id(tensor)

    def _copy_out(self, state: StorageState, target: TorchValue) -> None:
        """Copy, or failing that evict, the values that a write to `target` changes."""
        for value in state.under(target):
            if state.values.get(value.key) is value:
                self._recorder.tables.escaped.discard(state.values.pop(value.key))
            if not value.borrows:
                continue
            if value.derived and value.nbytes > _SMALL and value.known_peak is None:
                value.discard()
            elif value.nbytes <= _SMALL or value.nbytes <= self._allowance:
                self._allowance -= value.nbytes
                self._recorder.charge(value.nbytes if value.depth else 0)
                value.secure()
            else:
                self._note_births()
                value.evict()

    def _note_births(self) -> None:
        """Explain the latest births, before an operand of theirs is lost."""
        with np.errstate(all="ignore"):
            for step in self._history.since(self._noted):
                note_births(self._history, step)
        self._noted = self._history.serial

    def _hold(self, value: TorchValue, state: StorageState) -> None:
        value.buffer = id(state)
        if value.data is not None:
            self._recorder.charge(
                value.weight if value.depth and value.nbytes > _SMALL else value.nbytes
            )
            if state.shared:
                _fix_numbers(value)
            elif value.unscanned is not None:
                value.unscanned.append(value)


def _fix_numbers(value: TorchValue) -> None:
    """Copy a value that may change without an op or, if it is too large, note its peak."""
    if value.nbytes <= _LARGEST_COMPARED:
        value.secure()
    elif value.whole:
        value.known_peak = value.peak
