"""The value of any PyTorch tensor: from its memory if it is strided, or else by a dense copy."""

import weakref
from typing import Any

import numpy as np
import torch

from tensorviz.core.errors import TensorvizError
from tensorviz.core.sources import adapt
from tensorviz.tracing.backends.pytorch.compat import is_transformed, unobserved
from tensorviz.tracing.backends.pytorch.source_info import SourceInfoReader
from tensorviz.tracing.backends.pytorch.storages import Storages
from tensorviz.tracing.backends.pytorch.values import key_of
from tensorviz.tracing.model import Context, Doubt, Location, Step, Value
from tensorviz.tracing.record.recorder import Recorder
from tensorviz.tracing.record.table import ValueTable

__all__ = ["Tensors", "has_own_dispatch", "is_plain"]

_UNREADABLE_NOTE = "The numbers in a {} could not be read, so a NaN there is not reported."
_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__


def has_own_dispatch(cls: Any) -> bool:
    """Tell whether a subclass runs its ops itself, on tensors that it wraps."""
    return cls.__torch_dispatch__ is not _PLAIN_DISPATCH


def is_plain(x: Any) -> bool:
    """Tell whether an object that the user's code holds is a tensor with numbers of its own."""
    if not isinstance(x, torch.Tensor) or torch.nn.parameter.is_lazy(x):
        return False
    return not (has_own_dispatch(type(x)) or is_transformed(x))


class Tensors:
    def __init__(self, recorder: Recorder, source_info: SourceInfoReader) -> None:
        self._recorder = recorder
        self._source_info = source_info
        # A cycle would keep a dropped trace's values until the garbage collector runs.
        this = weakref.proxy(self)
        self.storages = Storages(recorder, lambda *args: this._introduce(*args))
        self._copies = ValueTable()

    def value(self, tensor: Any, location: Location) -> Value | None:
        """Give the value that a tensor holds now, or `None` if it cannot be read."""
        if key := key_of(tensor):
            return self.storages.value(tensor, key, location)
        if (value := self.current(tensor)) is None and (value := self.copy(tensor)) is not None:
            self._introduce(tensor, value, location)
        return value

    def current(self, tensor: Any) -> Value | None:
        """Give the value last bound to a tensor, unchecked."""
        if key := key_of(tensor):
            state = self.storages.find(tensor)
            return state.values.get(key) if state else None
        return self._copies.current(tensor)

    def recorded(self, tensor: Any, location: Location) -> Value | None:
        """Give, after the run, the value of a tensor that it saw, or of a view of one."""
        value = self.current(tensor)
        unread = value is None or value.lazy
        if unread and (key := key_of(tensor)) and self.storages.find(tensor):
            value = self.storages.value(tensor, key, location)
            value.secure()
        return value

    def is_new(self, x: Any) -> bool:
        """Tell whether an object is a tensor with elements, in memory that no step has touched."""
        strided = is_plain(x) and key_of(x) and x.numel()
        return bool(strided) and self.storages.find(x) is None

    def copy(self, tensor: Any) -> Value | None:
        """Bind a sparse, nested or quantised tensor to its numbers, laid out in full."""
        self._copies.forget(tensor)
        if tensor.is_meta:
            return None
        try:
            with unobserved():
                padded = tensor.detach().to_padded_tensor(0.0) if tensor.is_nested else tensor
                source = adapt(padded)
                small = source.nbytes <= self._recorder.history.memory / 4
                numbers = np.asarray(source.read()) if small else None
        except (TensorvizError, RuntimeError):
            numbers = None
        if numbers is None:
            self.note_unread(f"{str(tensor.layout).removeprefix('torch.')} {tensor.dtype} tensor")
            return None
        self._copies.bind(tensor, value := self._recorder.arrays.capture(numbers))
        return value

    def note_unread(self, what: str) -> None:
        self._recorder.notes[_UNREADABLE_NOTE.format(what)] = None

    def prune(self) -> list[Value]:
        return [*self.storages.prune(), *self._copies.prune()]

    def _introduce(self, tensor: Any, value: Value, location: Location) -> None:
        name = self._source_info.name_of(tensor)
        step = Step.input(location, Doubt.UNSEEN_MAKER if name is None else None)
        if self._source_info.last.location is location:
            step.context = Context(module=self._source_info.last.context.module)
        value.name = name or ""
        self._recorder.emit(step, value)
