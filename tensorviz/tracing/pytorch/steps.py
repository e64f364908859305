"""An ATen op as a step."""

from typing import Any

from tensorviz.core.errors import NotKeptError
from tensorviz.ops import meaning
from tensorviz.ops.aten_rules.replaying import gives_finite
from tensorviz.ops.aten_rules.slopes import in_gradient
from tensorviz.ops.call import Diagnosis, Index, Relation
from tensorviz.tracing.aliasing import Alias
from tensorviz.tracing.operands import OPERAND
from tensorviz.tracing.places import Place
from tensorviz.tracing.pytorch.values import TorchValue
from tensorviz.tracing.steps import NO_KEYWORDS, AliasStep, Step, UnseenStep

__all__ = ["BY_HAND", "EmptyStep", "GatherStep", "TorchStep", "ViewStep"]

BY_HAND = "<by hand>"  # in place of a node's name, for a hook or a `backward` that the user wrote

# How far these spread a NaN depends on the kernel that the backend picks.
_KERNEL_BOUND = frozenset({"attention", "convolve", "convolution_backward", "attention_backward"})
# These cannot make a NaN or an Inf, so one in their result is the work of a kernel that we missed.
_BARREN = frozenset({"zeros", "zeros_like", "zero", "ones", "ones_like", "copy"})
_SHORT_NAMES = {"aten.lift_fresh": "tensor"}


class TorchStep(Step):
    node = ""  # for a gradient, autograd's name for the derivative, such as `SqrtBackward0`
    _doubt: str | None = None

    @property
    def op(self) -> str:
        return _SHORT_NAMES.get(self.name) or self.name.rpartition(".")[2]

    @property
    def doubt(self) -> str | None:
        if meaning(self.name) in _BARREN:
            return UnseenStep.doubt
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
        if self.doubt or not gives_finite(self.call, index, output):
            return self.doubt
        return UnseenStep.doubt

    def diagnose(self, index: Index, output: int = 0) -> Diagnosis:
        found = super().diagnose(index, output)
        if self.node in ("", BY_HAND) or (output, index) in (self.diagnoses or {}):
            return found
        gradients = [getattr(value, "gradient", False) for value in self.inputs]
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

    def __init__(self, place: Place, layers: list[TorchValue]) -> None:
        args = tuple(map(OPERAND, range(len(layers))))
        Step.__init__(self, place, "view", args, NO_KEYWORDS, tuple(layers))

    @property
    def alias(self) -> Alias:  # type: ignore[override]
        values: Any = (*self.inputs, self.outputs[0])
        return Alias([value.layout for value in values[:-1]], values[-1].layout)


class EmptyStep(TorchStep):
    """An allocation. Its numbers are not read unless something computes with them."""

    _doubt = "no op wrote this element, but a C++ or Triton kernel may have"

    def diagnose(self, index: Index, output: int = 0) -> Diagnosis:
        return Diagnosis(
            f"This element was never written: {self.op} leaves memory uninitialised.",
            "Assign every element before reading it, or start from zeros.",
        )
