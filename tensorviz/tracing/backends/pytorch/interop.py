"""Keep the provenance of numbers that pass between PyTorch and NumPy or Python."""

import cmath
from functools import partial
from typing import Any
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from tensorviz.tracing.backends.pytorch.imports import DataSources, TorchCall
from tensorviz.tracing.backends.pytorch.source_info import Where
from tensorviz.tracing.backends.pytorch.storage import StorageState
from tensorviz.tracing.backends.pytorch.storages import Storages
from tensorviz.tracing.backends.pytorch.tensors import Tensors, is_plain
from tensorviz.tracing.backends.pytorch.values import Key, TorchValue, key_of
from tensorviz.tracing.instrument.callees import name_of, unbind
from tensorviz.tracing.instrument.type_kinds import KIND, TENSORS, Kind
from tensorviz.tracing.model import Alias, Context, Doubt, Location, Step, StepKind, Value
from tensorviz.tracing.record.backend import Arguments, Finish, Keywords
from tensorviz.tracing.record.calls import begin_call
from tensorviz.tracing.record.matching import casts_to
from tensorviz.tracing.record.numpy_ops import NumpyOps
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["TorchInterop"]

_NUMBERS = (Kind.FLOAT, Kind.SCALAR)
_EXPORTS = {
    "numpy": "numpy.asarray",
    "item": "numpy.ndarray.item",
    "tolist": "numpy.ndarray.tolist",
}
_SILENT = ("from_dlpack", "frombuffer")  # they make a tensor without dispatching any op


class TorchInterop:
    def __init__(self, recorder: Recorder, tensors: Tensors) -> None:
        self._recorder = recorder
        self._ruled = NumpyOps(self._recorder)
        self._tensors = tensors
        self._sources = DataSources(self._recorder)
        self.call: TorchCall | None = None
        self.numbers: list[tuple[Any, Value]] = []  # the traced floats among its arguments
        self.exported: Value | None = None  # the tensor that an op last turned into a Python number

    def begin(self, location: Location, op: Any, args: Arguments, kwargs: Keywords) -> Finish:
        """Note a call's arguments, since its ops get plain numbers with no provenance."""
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
        """Give the value of the traced float that an op got as a plain number."""
        if same := next((value for y, value in self.numbers if _same(x, y)), None):
            return same
        given = self.call.operands if self.call else ()
        if cmath.isfinite(x) or any(KIND[type(y)] in _NUMBERS and _same(x, y) for y in given):
            return None
        # A library derived it, as an optimiser does from `lr`. An Inf inside a layer is only a
        # mask.
        known = (
            reversed(self._recorder.scalars.values()) if x != x or not where.context.module else ()
        )
        source = next((value for value in known if _same(abs(x), value.peak)), None)
        if source is None:
            return None
        step = Step(where.location, "number", inputs=(source,), kind=StepKind.OPAQUE, hidden=True)
        return self._recorder.emit(step, self._recorder.capture(x))

    def imported(self, tensor: Any, name: str, location: Location, context: Context) -> Step:
        """Add the step of a tensor that PyTorch has made from outside data."""
        key = key_of(tensor)
        assert key is not None
        value = self._tensors.storages.made(tensor, key)
        step = Step(location, name)
        step.context = context._replace(derivative="")
        with np.errstate(all="ignore"):
            data = self._sources.find(step, value, self.call)
        if tensor.is_cpu and value.finite:  # No op can be run again to tell this later.
            step.doubt = Doubt.UNSEEN_WRITE
        value.known_peak = None  # Clear the cached maximum, so that later writes are noticed.
        self._recorder.emit(step, value)
        self._expose(tensor, key, data)
        return step

    def _finish(self, call: TorchCall, result: Any) -> None:
        kind, tensors, recorder = KIND[type(result)], self._tensors, self._recorder
        if getattr(call.op, "__name__", "") in _SILENT and tensors.is_new(result):
            self.call = call
            recorder.settle(
                self.imported(result, "aten.lift_fresh", call.location, Context("torch"))
            )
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
            if name and (finish := begin_call(recorder, call.location, name, *call[1:])):
                finish(result)
        for tensor in given:
            if key := key_of(tensor):
                self._expose(tensor, key, result)

    def _export(self, name: str, location: Location, value: Value | None, result: Any) -> None:
        if value is not None:
            step = Step.of(location, name, value)
            self._ruled.finish(step, value if name == _EXPORTS["tolist"] else None, result)

    def _expose(self, tensor: Any, key: Key, array: Any) -> None:
        """If NumPy now shares a tensor's memory, note that, and link `array` if it does."""
        storages, storage = self._tensors.storages, tensor.untyped_storage()
        state = storages.find(tensor)
        same = (
            type(array) is np.ndarray
            and array.shape == tensor.shape
            and array.__array_interface__["data"][0] == tensor.data_ptr()
        )
        if state is not None and (same or not storage.resizable()):
            storages.share(state)
            ours, theirs = state.values.get(key), self._recorder.current(array)
            if same and ours and theirs and ours.dtype == theirs.dtype:
                state.mirror = _Link(self._recorder, storages, ref(state), ref(array), key, theirs)


class _Link:
    """An array and a tensor that are the same memory. A write to either shows in the other."""

    def __init__(
        self,
        recorder: Recorder,
        storages: Storages,
        state: "ref[StorageState]",
        array: "ref[NDArray[Any]]",
        key: Key,
        known: Value,
    ) -> None:
        self._recorder, self._storages = recorder, storages
        self._state, self._array, self._key, self._known = state, array, key, known

    def sync(self, location: Location) -> None:
        array, state = self._array(), self._state()
        if array is None or state is None or array.shape != self._key[1]:
            return
        if (value := self._recorder.arrays.value(array, location, whole=False)) is not self._known:
            self._known, fresh = value, TorchValue(self._key, state.storage())
            step = Step.view(location, (value,), Alias([fresh.layout], fresh.layout))
            self._storages.overwritten(state, fresh, step)

    def publish(self, written: TorchValue, location: Location) -> None:
        if (array := self._array()) is None or array.shape != self._key[1]:
            return
        layout = TorchValue(self._key, None).layout
        step = Step.view(location, (self._known, written), Alias([layout, written.layout], layout))
        self._known = self._recorder.emit(step, self._recorder.arrays.capture(array))
        self._recorder.bind(array, self._known, location)


def _same(x: Any, y: Any) -> bool:
    return bool(x == y or (x != x and y != y))


def _is_element(value: Value, number: Any) -> bool:
    return value.size == 1 and casts_to(value, np.full(value.shape, number))


def _holds_numbers(result: Any) -> bool:
    first = result[0] if type(result) in (tuple, list) and result else result
    return KIND[type(first)] in TENSORS or KIND[type(first)] is Kind.FLOAT
