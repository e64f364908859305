"""Find the array or list that a tensor was made from, which its op does not say."""

import math
import sys
from collections.abc import Iterator
from itertools import islice
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch

from tensorviz.core.errors import NotKeptError
from tensorviz.ops import has_rule
from tensorviz.ops.arguments import loaded
from tensorviz.tracing.backends.pytorch.values import TorchValue
from tensorviz.tracing.instrument.callees import name_of
from tensorviz.tracing.instrument.type_kinds import KIND, TENSORS, Kind
from tensorviz.tracing.model import OPERAND, Doubt, Location, Step, Value
from tensorviz.tracing.record.backend import Arguments, Keywords
from tensorviz.tracing.record.matching import casts_to
from tensorviz.tracing.record.operands import Operands
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["DataSources", "TorchCall"]

_COPY = "aten.lift_fresh"
_LONGEST_LIST = 2**12  # a longer list is looked into only if it holds a NaN or an Inf
_STEPS_SEARCHED = 2**12


class TorchCall(NamedTuple):
    """What the user's code is calling. A method's receiver is its first argument."""

    location: Location
    op: Any
    args: Arguments
    kwargs: Keywords

    @property
    def operands(self) -> tuple[Any, ...]:
        return (*self.args, *self.kwargs.values())


class DataSources:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        # For each line that loads a NaN, whether the run had made one by then.
        self._after_nonfinite: dict[Location, bool] = {}

    def find(self, step: Step, value: TorchValue, call: TorchCall | None) -> Any:
        """Make the tensor's source the step's operand, and return the source if it was found."""
        from_file = step.name != _COPY
        # NumPy computed it, and gave it back as a tensor.
        wrapping = _numpy_name(call) if call and not from_file else None
        for x in () if from_file else self._candidates(value, call, bool(wrapping)):
            operands = Operands(self._recorder, step.location)
            step.args, step.inputs = (operands.encode(x),), operands.inputs
            if not operands.unseen and _gives(step, value):
                return x
        step.args, step.inputs = (), ()
        if call and wrapping:
            operands = Operands(self._recorder, step.location)
            step.name, step.args = wrapping, tuple([operands.encode(x) for x in call.args])
            step.kwargs = {key: operands.encode(x) for key, x in call.kwargs.items()}
            step.inputs = operands.inputs
        elif not value.finite and not self._search(step, value):
            step.doubt = self._doubt_loaded(step, value) if from_file else self._doubt_copied(value)
        return None

    def _candidates(
        self, value: TorchValue, call: TorchCall | None, wrapped: bool
    ) -> Iterator[Any]:
        for x in call.operands if call else ():
            kind = KIND[type(x)]
            followed = kind in TENSORS or kind is Kind.FLOAT or kind is Kind.FRAMEWORK
            listed = kind is Kind.SEQUENCE and (value.size <= _LONGEST_LIST or not value.finite)
            if (followed or listed) and not isinstance(x, torch.Tensor):
                yield x
        # A library, such as a data loader, holds the array that the tensor shares its memory with.
        if not wrapped and not value.finite and value.borrows and (frame := _caller()):
            for x in list(frame.f_locals.values()):
                if type(x) is np.ndarray and x.ctypes.data == value.data.data_ptr():
                    yield x

    def _search(self, step: Step, value: TorchValue) -> bool:
        """Find a recent array or tensor that a library has copied, or saved and loaded."""
        # One NaN is like another, so only other numbers can confirm a match.
        count = _STEPS_SEARCHED if np.isfinite(value.load()).any() else 0
        alive = self._recorder.prune() if count else set()
        for earlier in islice(reversed(self._recorder.history.window), count):
            for made in earlier.outputs:
                at_hand = made in alive if type(made) is Value else step.name != _COPY
                if made.shape == value.shape and at_hand:
                    step.args, step.inputs = (OPERAND(0),), (made,)
                    if _gives(step, value):
                        step.name = _COPY
                        return True
        step.args, step.inputs = (), ()
        return False

    def _doubt_loaded(self, step: Step, value: Value) -> Doubt | None:
        if step.location not in self._after_nonfinite:
            peaks = self._recorder.history.peaks()
            alike = np.isnan(peaks) if math.isnan(value.peak) else ~np.isfinite(peaks)
            self._after_nonfinite[step.location] = bool(alike.any())
        return Doubt.SAVED_EARLIER if self._after_nonfinite[step.location] else None

    def _doubt_copied(self, value: Value) -> Doubt | None:
        frame, user_code = _caller(), self._recorder.user_code
        if frame and user_code[frame.f_code.co_filename]:
            return None
        return Doubt.LIBRARY_DATA if value.shape or math.isnan(value.peak) else None


def _caller() -> FrameType | None:
    """Give the frame whose call is making a tensor, if that call dispatched an op."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "__torch_dispatch__":
        frame = frame.f_back
    return frame and frame.f_back


def _gives(step: Step, value: Value) -> bool:
    """Tell whether a step's first argument holds the numbers of a value."""
    try:
        return casts_to(np.asarray(loaded(step.args[0], step.inputs)), value)
    except (NotKeptError, ValueError, TypeError):
        return False


def _numpy_name(call: TorchCall) -> str | None:
    if type(call.op) is not str:
        name = name_of(call.op)
    elif call.op.endswith("etitem") or not any(type(x) is np.ndarray for x in call.args):
        return None
    else:
        name = call.op
    return name if name.startswith(("numpy.", "scipy.", "ufunc.")) and has_rule(name) else None
