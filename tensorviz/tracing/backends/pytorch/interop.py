"""Keep the thread where numbers pass between PyTorch and NumPy or Python."""

import cmath
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from tensorviz.tracing.backends.pytorch.imports import DataSources, TorchCall
from tensorviz.tracing.backends.pytorch.source_info import Where
from tensorviz.tracing.backends.pytorch.steps import TorchStep
from tensorviz.tracing.backends.pytorch.storage import Storages, StorageState
from tensorviz.tracing.backends.pytorch.tensors import Tensors, is_plain
from tensorviz.tracing.backends.pytorch.values import Key, TorchValue, key_of
from tensorviz.tracing.instrument.callees import name_of, unbind
from tensorviz.tracing.instrument.type_kinds import KIND, TENSORS, Kind
from tensorviz.tracing.model.aliasing import Alias
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.steps import NO_KEYWORDS, OPERAND, AliasStep, OpaqueStep, Step
from tensorviz.tracing.model.values import Value
from tensorviz.tracing.record.backend import Finish
from tensorviz.tracing.record.numpy_ops import NumpyOps
from tensorviz.tracing.record.recorder import Recorder

if TYPE_CHECKING:
    pass

__all__ = ["TorchInterop"]

_NUMBERS = (Kind.FLOAT, Kind.SCALAR)
_EXPORTS = {
    "numpy": "numpy.asarray",
    "item": "numpy.ndarray.item",
    "tolist": "numpy.ndarray.tolist",
}
_SILENT = ("from_dlpack", "frombuffer")  # they make a tensor, and no op announces it


class TorchInterop:
    def __init__(self, listener: Any, tensors: Tensors) -> None:
        self._listener = listener
        self._recorder = listener.recorder
        self._ruled = NumpyOps(self._recorder)
        self._tensors = tensors
        self._sources = DataSources(self._recorder)
        self.call: TorchCall | None = None
        self.numbers: list[tuple[Any, Value]] = []  # the followed floats that it was given
        self.exported: Value | None = None  # what an op last made a Python number of

    def begin(
        self, location: Location, op: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Finish:
        """Note a call, since the ops that it runs no longer tell where their numbers came from."""
        callee, bound, _ = (op, (), None) if type(op) is str else unbind(op)
        call = self.call = TorchCall(location, callee, (*bound, *args), kwargs)
        self.exported = None
        self.numbers = [
            (x, value)
            for x in call.operands
            if KIND[type(x)] in _NUMBERS and (value := self._recorder.value(x, location))
        ]
        return partial(self._finish, call)

    def end(self) -> None:
        """Let go of the last call's arguments."""
        self.call, self.numbers = None, []

    def number(self, x: float | complex, where: Where) -> Value | None:
        """Give the value of the followed float that an op was handed as a plain number."""
        if same := next((value for y, value in self.numbers if _same(x, y)), None):
            return same
        given = self.call.operands if self.call else ()
        if cmath.isfinite(x) or any(KIND[type(y)] in _NUMBERS and _same(x, y) for y in given):
            return None
        # A library worked it out, as an optimiser does from `lr`. In a layer, an Inf is a mask.
        known = reversed(self._recorder.scalars.values()) if x != x or not where.module else ()
        source = next((value for value in known if _same(abs(x), value.peak)), None)
        if source is None:
            return None
        step = OpaqueStep(where.location, "number", (), NO_KEYWORDS, (source,))
        step.hidden, step.outputs = True, (self._recorder.capture(x),)
        self._recorder.history.add(step)
        return step.outputs[0]

    def imported(self, tensor: Any, name: str, location: Location) -> TorchStep:
        """Add the step of a tensor that PyTorch has made from outside data."""
        key = key_of(tensor)
        assert key is not None
        value = self._tensors.storages.made(tensor, key)
        step = TorchStep(location, name, (), NO_KEYWORDS, ())
        with np.errstate(all="ignore"):
            data = self._sources.find(step, value, self.call)
        # No op can be run again to tell what it held. A peak that stayed would hide later writes.
        step.was_finite, value._peak = tensor.is_cpu and value.finite, None
        step.outputs = (value,)
        self._recorder.history.add(step)
        self._expose(tensor, key, data)
        return step

    def _finish(self, call: TorchCall, result: Any) -> None:
        kind, tensors, recorder = KIND[type(result)], self._tensors, self._recorder
        if getattr(call.op, "__name__", "") in _SILENT and tensors.is_new(result):
            self.call = call
            recorder.settle(self.imported(result, "aten.lift_fresh", call.location))
        exported = self.exported
        self.end()
        if kind is Kind.FRAMEWORK:
            value = tensors.storages.behind(result) if is_plain(result) else None
            if value and (maker := recorder.history.maker(value)):
                maker.by_name = True
            return
        given = [x for x in call.operands if is_plain(x)]
        method = _EXPORTS.get(getattr(call.op, "__name__", "")) if given else None
        if method and given[0] is call.operands[0] and kind is not Kind.PLAIN:
            self._export(method, call.location, tensors.value(given[0], call.location), result)
        elif kind is Kind.FLOAT and exported is not None and _is_element(exported, result):
            self._export(_EXPORTS["item"], call.location, exported, result)
        elif _holds_numbers(result) and given and not recorder.current(result):
            name = call.op if type(call.op) is str else name_of(call.op)
            if name:
                begun = self._listener.begin(call.location, name, call.op, call.args, call.kwargs)
                if begun is not None:
                    self._listener.done(begun, result)
        for tensor in given:
            if key := key_of(tensor):
                self._expose(tensor, key, result)

    def _export(self, name: str, location: Location, value: Value | None, result: Any) -> None:
        if value is not None:
            step = Step(location, name, (OPERAND(0),), NO_KEYWORDS, (value,))
            self._ruled.finish(step, value if name == _EXPORTS["tolist"] else None, result)

    def _expose(self, tensor: Any, key: Key, array: Any) -> None:
        """Note that NumPy can write to a tensor's memory, if it can, perhaps through `array`."""
        storages, storage = self._tensors.storages, tensor.untyped_storage()
        memory = storages.find(storage)
        same = (
            type(array) is np.ndarray
            and array.shape == tensor.shape
            and array.__array_interface__["data"][0] == tensor.data_ptr()
        )
        if memory is not None and (same or not storage.resizable()):
            storages.share(memory)
            ours, theirs = storages.current(tensor, key), self._recorder.current(array)
            if same and ours and theirs and ours.dtype == theirs.dtype:
                link = _Link(self._recorder, storages, ref(memory), ref(array), ours.key, theirs)
                memory.sync, memory.publish = link.sync, link.publish


class _Link:
    """An array and a tensor that are the same memory. A write to either shows in the other."""

    def __init__(
        self,
        recorder: Recorder,
        storages: Storages,
        memory: "ref[StorageState]",
        array: "ref[NDArray[Any]]",
        key: Key,
        known: Value,
    ) -> None:
        self._recorder, self._storages = recorder, storages
        self._memory, self._array, self._key, self._known = memory, array, key, known

    def sync(self, location: Location) -> None:
        array, memory = self._array(), self._memory()
        if array is None or memory is None or array.shape != self._key[1]:
            return
        if (value := self._recorder.arrays.value(array, location, whole=False)) is not self._known:
            self._known, fresh = value, TorchValue(self._key, memory.storage())
            self._storages.vacate(memory, fresh)
            step = AliasStep(location, (value,), Alias([fresh.layout], fresh.layout))
            step.outputs = (fresh,)
            self._recorder.history.add(step)
            self._storages.lay(memory, fresh)

    def publish(self, written: TorchValue, location: Location) -> None:
        if (array := self._array()) is None or array.shape != self._key[1]:
            return
        layout = TorchValue(self._key, None).layout
        step = AliasStep(location, (self._known, written), Alias([layout, written.layout], layout))
        self._known = self._recorder.arrays.capture(array)
        step.outputs = (self._known,)
        self._recorder.history.add(step)
        self._recorder.bind(array, self._known, location)


def _same(x: Any, y: Any) -> bool:
    return bool(x == y or (x != x and y != y))


def _is_element(value: Value, number: Any) -> bool:
    if value.size != 1 or value.data is None:
        return False
    return _same(value.load().item(), number)


def _holds_numbers(result: Any) -> bool:
    first = result[0] if type(result) in (tuple, list) and result else result
    return KIND[type(first)] in TENSORS or KIND[type(first)] is Kind.FLOAT
