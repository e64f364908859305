"""An ATen op as a step."""

import functools
from typing import Any

from tensorviz.core.errors import NotKeptError
from tensorviz.ops import meaning
from tensorviz.ops.call import Diagnosis, Index, Relation
from tensorviz.ops.rules.aten.gradients import in_gradient
from tensorviz.tracing.backends.pytorch.parts import PartsAlias
from tensorviz.tracing.backends.pytorch.schemas import Schema
from tensorviz.tracing.backends.pytorch.values import TorchValue
from tensorviz.tracing.backends.pytorch.verify import unexplained
from tensorviz.tracing.model.aliasing import Alias
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.steps import NO_KEYWORDS, OPERAND, AliasStep, Step, UnseenStep
from tensorviz.tracing.model.values import Bits

__all__ = ["BY_HAND", "EmptyStep", "GatherStep", "TorchStep", "ViewStep"]

BY_HAND = "<by hand>"  # in place of a node's name, for a hook or a `backward` that the user wrote

# How far these spread a NaN depends on the kernel that the backend picks.
_KERNEL_BOUND = frozenset({"attention", "convolve", "convolution_backward", "attention_backward"})
_UNCHECKED = "the op could not be run again, to check that no other kernel wrote this element"
_SHORT_NAMES = {"aten.lift_fresh": "tensor"}


class TorchStep(Step):
    node = ""  # for a gradient, autograd's name for the derivative, such as `SqrtBackward0`
    schema: Schema | None = None  # unless it only takes in outside data
    device: Any = None
    was_finite = False
    backward_pass = -1
    _doubt: str | None = None

    @property
    def op(self) -> str:
        return _SHORT_NAMES.get(self.name) or self.name.rpartition(".")[2]

    @property
    def doubt(self) -> str | None:
        if self._doubt or meaning(self.name) not in _KERNEL_BOUND:
            return self._doubt
        if any(value.peak != value.peak for value in self.inputs):
            return f"another operand of {self.op} holds a NaN, which its kernel may have mixed in"
        return None

    @doubt.setter
    def doubt(self, doubt: str | None) -> None:
        self._doubt = doubt

    def doubt_at(self, index: Index, output: int = 0) -> str | None:
        """Results borrow the user's memory, so a kernel that we missed may have written there."""
        if self.doubt:
            return self.doubt
        if self.was_finite or self.outputs[output].finite:  # when it was scanned
            return UnseenStep.doubt
        if self.schema is None:
            return None
        if (marks := self._unexplained) is None:
            return _UNCHECKED
        return UnseenStep.doubt if marks[output].mask()[index] else None

    @functools.cached_property
    def _unexplained(self) -> list[Bits] | None:
        assert self.schema is not None
        try:
            return [*map(Bits, unexplained(self, self.schema, self.device))]
        except Exception:  # It may run in the midst of the user's code, which must go on.
            return None

    def diagnose(self, index: Index, output: int = 0) -> Diagnosis:
        self.doubt_at(index, output)  # This may be the last time that the operands are at hand.
        found = super().diagnose(index, output)
        if self.node in ("", BY_HAND) or (output, index) in (self.diagnoses or {}):
            return found
        gradients = [getattr(value, "gradient", 0) == self.backward_pass for value in self.inputs]
        try:
            return in_gradient(self.node, self.call, index, output, gradients, found)
        except NotKeptError:
            return found


class ViewStep(TorchStep):
    """It computes nothing, so a NaN that seems born here was written behind the trace's back."""

    views = True
    _doubt = UnseenStep.doubt

    def relation(self, output: int = 0) -> Relation | None:
        if (ruled := super().relation(output)) is not None:
            return ruled
        source, target = self.inputs[0], self.outputs[output]
        if (
            len(self.inputs) == 1
            and isinstance(source, TorchValue)
            and source.dtype == target.dtype
        ):
            assert isinstance(target, TorchValue)
            return Alias([source.layout], target.layout)
        return None


class GatherStep(AliasStep):
    """A view that no step gave, read off the values that were written to its memory."""

    views = True

    def __init__(self, location: Location, layers: list[TorchValue]) -> None:
        args = tuple(map(OPERAND, range(len(layers))))
        Step.__init__(self, location, "view", args, NO_KEYWORDS, tuple(layers))

    @property
    def alias(self) -> Alias:  # type: ignore[override]
        values: Any = (*self.inputs, self.outputs[0])
        return Alias([value.layout for value in values[:-1]], values[-1].layout)

    def relation(self, output: int = 0) -> Relation | None:
        values: Any = (*self.inputs, self.outputs[0])
        if {value.dtype.char for value in values} in ({"f", "F"}, {"d", "D"}):
            return PartsAlias(values[:-1], values[-1])
        return super().relation(output)


class EmptyStep(TorchStep):
    """An allocation. Its numbers are not read unless something computes with them."""

    _doubt = "no op wrote this element, but a C++ or Triton kernel may have"

    def diagnose(self, index: Index, output: int = 0) -> Diagnosis:
        return Diagnosis(
            f"This element was never written: {self.op} leaves memory uninitialised.",
            "Assign every element before reading it, or start from zeros.",
        )
