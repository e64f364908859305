"""Keep the thread where numbers pass between PyTorch and NumPy or Python."""

import cmath
import sys
from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

import numpy as np
import torch
from numpy.typing import NDArray

from tensorviz.core.errors import NotKeptError
from tensorviz.ops import has_rule
from tensorviz.tracing.aliasing import Alias
from tensorviz.tracing.callees import name_of, unbind
from tensorviz.tracing.frameworks import Finish
from tensorviz.tracing.kinds import KIND, TENSORS, Kind
from tensorviz.tracing.operands import Operands
from tensorviz.tracing.places import Place
from tensorviz.tracing.pytorch.memory import Memories, Memory
from tensorviz.tracing.pytorch.steps import TorchStep
from tensorviz.tracing.pytorch.tensors import Tensors, is_plain
from tensorviz.tracing.pytorch.values import Key, TorchValue, key_of
from tensorviz.tracing.recorder import Recorder
from tensorviz.tracing.ruled import RuledOps
from tensorviz.tracing.steps import NO_KEYWORDS, OPERAND, AliasStep, Step
from tensorviz.tracing.values import Value

if TYPE_CHECKING:
    from tensorviz.tracing.listener import Listener

__all__ = ["Crossings"]

_NUMBERS = (Kind.FLOAT, Kind.SCALAR)
_EXPORTS = {
    "numpy": "numpy.asarray",
    "item": "numpy.ndarray.item",
    "tolist": "numpy.ndarray.tolist",
}
_SILENT = ("from_dlpack", "frombuffer")  # they make a tensor, and no op announces it
_LONGEST_LIST = 2**12  # a longer list is looked into only if it holds a NaN or an Inf
_STEPS_SEARCHED = 2**12
_FROM_LIBRARY = "a library made this tensor from data that the trace did not follow"


class _Call(NamedTuple):
    """What the user's code is calling. A method's receiver is its first argument."""

    place: Place
    op: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @property
    def operands(self) -> tuple[Any, ...]:
        return (*self.args, *self.kwargs.values())


class Crossings:
    def __init__(self, listener: "Listener", tensors: Tensors) -> None:
        self._listener = listener
        self._recorder = listener.recorder
        self._ruled = RuledOps(self._recorder)
        self._tensors = tensors
        self.call: _Call | None = None
        self.numbers: list[tuple[Any, Value]] = []  # the followed floats that it was given
        self.exported: Value | None = None  # what an op last made a Python number of

    def begin(
        self, place: Place, op: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Finish:
        """Note a call, since the ops that it runs no longer tell where their numbers came from."""
        callee, bound, _ = (op, (), None) if type(op) is str else unbind(op)
        call = self.call = _Call(place, callee, (*bound, *args), kwargs)
        self.exported = None
        self.numbers = [
            (x, value)
            for x in call.operands
            if KIND[type(x)] in _NUMBERS and (value := self._recorder.value(x, place))
        ]
        return partial(self._finish, call)

    def end(self) -> None:
        """Let go of the last call's arguments."""
        self.call, self.numbers = None, []

    def number(self, x: Any) -> Value | None:
        """Give the value of the followed float that an op was handed as a plain number."""
        if type(x) not in (float, complex):
            return None
        same = (value for y, value in self.numbers if x == y or (x != x and y != y))
        return next(same, None)

    def imported(self, tensor: Any, name: str, place: Place) -> TorchStep:
        """Add the step of a tensor that PyTorch has made from outside data."""
        key = key_of(tensor)
        assert key is not None
        value = self._tensors.memories.made(tensor, key)
        step = TorchStep(place, name, (), NO_KEYWORDS, ())
        with np.errstate(all="ignore"):
            data = self._trace_back(step, value) if name == "aten.lift_fresh" else None
        # No op can be run again to tell what it held. A peak that stayed would hide later writes.
        step.was_finite, value._peak = tensor.is_cpu and value.finite, None
        step.outputs = (value,)
        self._recorder.history.add(step)
        self._expose(tensor, key, data)
        return step

    def _trace_back(self, step: TorchStep, value: TorchValue) -> Any:
        """Make the data that a tensor was made from the step's operand, and give that data."""
        recorder, call = self._recorder, self.call
        for x in call.operands if call else ():
            kind = KIND[type(x)]
            followed = kind in TENSORS or kind is Kind.FLOAT or kind is Kind.FRAMEWORK
            listed = kind is Kind.SEQUENCE and (value.size <= _LONGEST_LIST or not value.finite)
            if (followed or listed) and not isinstance(x, torch.Tensor):
                operands = Operands(recorder, step.place)
                step.args, step.inputs = (operands.encode(x),), operands.inputs
                if not operands.unseen and _gives(step, value):
                    return x
        step.args, step.inputs = (), ()
        if call and (name := _numpy_name(call)):  # NumPy computed it, and wrapped it as a tensor.
            operands = Operands(recorder, step.place)
            step.name, step.args = name, tuple([operands.encode(x) for x in call.args])
            step.kwargs = {key: operands.encode(x) for key, x in call.kwargs.items()}
            step.inputs = operands.inputs
        elif not value.finite and not self._search(step, value) and not self._by_user():
            step.doubt = _FROM_LIBRARY if value.shape or value.peak != value.peak else None
        return None

    def _search(self, step: TorchStep, value: TorchValue) -> bool:
        """Find the array that a library, such as a data loader, has made a tensor of."""
        # One NaN is like another, so only other numbers can confirm a match.
        count = _STEPS_SEARCHED if np.isfinite(value.load()).any() else 0
        for earlier in islice(reversed(self._recorder.history.window), count):
            for made in earlier.outputs:
                if type(made) is Value and made.shape == value.shape and made.alive:
                    step.args, step.inputs = (OPERAND(0),), (made,)
                    if _gives(step, value):
                        return True
        step.args, step.inputs = (), ()
        return False

    def _by_user(self) -> bool:
        """Tell whether the user's own code called the function that is making a tensor."""
        frame: Any = sys._getframe()
        while frame.f_code.co_name != "__torch_dispatch__":
            frame = frame.f_back
        user_code = self._recorder.instrumenter.user_code
        return frame.f_back is not None and user_code[frame.f_back.f_code.co_filename]

    def _finish(self, call: _Call, result: Any) -> None:
        kind, tensors, recorder = KIND[type(result)], self._tensors, self._recorder
        if getattr(call.op, "__name__", "") in _SILENT and tensors.is_new(result):
            self.call = call
            recorder.settle(self.imported(result, "aten.lift_fresh", call.place))
        exported = self.exported
        self.end()
        if kind is Kind.FRAMEWORK:
            value = tensors.memories.behind(result) if is_plain(result) else None
            if value and (maker := recorder.history.maker(value)):
                maker.by_name = True
            return
        given = [x for x in call.operands if is_plain(x)]
        method = _EXPORTS.get(getattr(call.op, "__name__", "")) if given else None
        if method and given[0] is call.operands[0] and kind is not Kind.PLAIN:
            self._export(method, call.place, tensors.value(given[0], call.place), result)
        elif kind is Kind.FLOAT and exported is not None and _is_element(exported, result):
            self._export(_EXPORTS["item"], call.place, exported, result)
        elif _holds_numbers(result) and given and not recorder.current(result):
            name = call.op if type(call.op) is str else name_of(call.op)
            if name:
                begun = self._listener.begin(call.place, name, call.op, call.args, call.kwargs)
                if begun is not None:
                    self._listener.done(begun, result)
        for tensor in given:
            if key := key_of(tensor):
                self._expose(tensor, key, result)

    def _export(self, name: str, place: Place, value: Value | None, result: Any) -> None:
        if value is not None:
            step = Step(place, name, (OPERAND(0),), NO_KEYWORDS, (value,))
            self._ruled.finish(step, value if name == _EXPORTS["tolist"] else None, result)

    def _expose(self, tensor: Any, key: Key, array: Any) -> None:
        """Note that NumPy can write to a tensor's memory, if it can, perhaps through `array`."""
        memories, storage = self._tensors.memories, tensor.untyped_storage()
        memory = memories.find(storage)
        same = (
            type(array) is np.ndarray
            and array.shape == tensor.shape
            and array.__array_interface__["data"][0] == tensor.data_ptr()
        )
        if memory is not None and (same or not storage.resizable()):
            memories.share(memory)
            ours, theirs = memories.current(tensor, key), self._recorder.current(array)
            if same and ours and theirs and ours.dtype == theirs.dtype:
                link = _Link(self._recorder, memories, ref(memory), ref(array), ours.key, theirs)
                memory.sync, memory.publish = link.sync, link.publish


class _Link:
    """An array and a tensor that are the same memory. A write to either shows in the other."""

    def __init__(
        self,
        recorder: Recorder,
        memories: Memories,
        memory: "ref[Memory]",
        array: "ref[NDArray[Any]]",
        key: Key,
        known: Value,
    ) -> None:
        self._recorder, self._memories = recorder, memories
        self._memory, self._array, self._key, self._known = memory, array, key, known

    def sync(self, place: Place) -> None:
        array, memory = self._array(), self._memory()
        if array is None or memory is None or array.shape != self._key[1]:
            return
        if (value := self._recorder.arrays.value(array, place, whole=False)) is not self._known:
            self._known, fresh = value, TorchValue(self._key, memory.storage())
            self._memories.vacate(memory, fresh)
            step = AliasStep(place, (value,), Alias([fresh.layout], fresh.layout))
            step.outputs = (fresh,)
            self._recorder.history.add(step)
            self._memories.lay(memory, fresh)

    def publish(self, written: TorchValue, place: Place) -> None:
        if (array := self._array()) is None or array.shape != self._key[1]:
            return
        layout = TorchValue(self._key, None).layout
        step = AliasStep(place, (self._known, written), Alias([layout, written.layout], layout))
        self._known = self._recorder.arrays.capture(array)
        step.outputs = (self._known,)
        self._recorder.history.add(step)
        self._recorder.bind(array, self._known, place)


def _gives(step: Step, value: Value) -> bool:
    """Tell whether a step's first argument holds the numbers of a value."""
    try:
        numbers = np.asarray(step.decode(step.args[0]))
        if numbers.shape != value.shape or numbers.dtype.kind in "OUS":
            return False
        if numbers.dtype.kind == "c" and value.dtype.kind != "c":
            return False
        return np.array_equal(numbers.astype(value.dtype, copy=False), value.load(), equal_nan=True)
    except (NotKeptError, ValueError, TypeError):
        return False


def _numpy_name(call: _Call) -> str | None:
    if type(call.op) is not str:
        name = name_of(call.op)
    elif call.op.endswith("etitem") or not any(type(x) is np.ndarray for x in call.args):
        return None
    else:
        name = call.op
    return name if name.startswith(("numpy.", "scipy.", "ufunc.")) and has_rule(name) else None


def _is_element(value: Value, number: Any) -> bool:
    if value.size != 1 or value.data is None:
        return False
    element = complex(value.load().item())
    return element == number or (cmath.isnan(element) and cmath.isnan(number))


def _holds_numbers(result: Any) -> bool:
    first = result[0] if type(result) in (tuple, list) and result else result
    return KIND[type(first)] in TENSORS or KIND[type(first)] is Kind.FLOAT
