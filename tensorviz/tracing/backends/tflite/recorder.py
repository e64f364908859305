"""Record a model's run as one step per node, from the tensors that the run left behind."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.errors import BadValueError, NotKeptError
from tensorviz.ops import meaning, relate
from tensorviz.ops.call import Diagnosis, Index, Mask, Operand, Relation
from tensorviz.ops.causes import Evidence, number
from tensorviz.ops.rules.tflite.causes import FLOAT32_MAX
from tensorviz.tracing.backends.tflite.graph import GraphNode
from tensorviz.tracing.backends.tflite.model import Model
from tensorviz.tracing.model.location import Location, location_of
from tensorviz.tracing.model.steps import NO_KEYWORDS, HiddenStep, InputStep, Step
from tensorviz.tracing.model.values import Value
from tensorviz.tracing.record.operands import Operands
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["NodeStep", "QuantisedValue", "record"]

Array = NDArray[Any]

_MOST_NOTED = 3
_WEIGHING = ("convolve", "matmul", "resize_bilinear")


@dataclass(frozen=True, eq=False)
class _NodeLocation(Location):
    """The user's call, which reads as one node of the model."""

    formula: str
    node: str
    call: Location

    @property
    def source(self) -> str:
        return self.formula

    @property
    def title(self) -> str:
        return f"{self.node}, called at {self.call.title}"


class QuantisedValue(Value):
    """The real values of a quantised tensor. `limits` are the least and the most it can hold."""

    def __init__(self, real: Value, limits: tuple[Any, Any]) -> None:
        super().__init__(real.shape, real.dtype)
        self.refill(real)
        self.limits = limits

    def saturated(self) -> Mask:
        """Mark the elements at a limit. A limit of 0, as after a ReLU, does not count."""
        real = self.load()
        return np.asarray(np.isin(real, self.limits) & (real != 0))


class NodeStep(Step):
    """One node. `node` is its number in the graph."""

    node = -1

    def relation(self, output: int = 0) -> Relation | None:
        relation = None if self.doubt else super().relation(output)
        return None if relation is None or self._leaks else relation

    def diagnose(self, index: Index, output: int = 0) -> Diagnosis:
        evidence = Evidence(self.call, index, output)
        with suppress(NotKeptError):
            if not evidence.nan and (nan := evidence.first(np.isnan)):
                cause = f"Its kernel was given a NaN, and clamped it to {number(evidence.result)}."
                return evidence.say(cause, "Follow the NaN back.", nan)
        return super().diagnose(index, output)

    def reached_by_nans(self) -> Mask | None:
        """Mark the outputs that the op's maths would pass a NaN on to, if it was given any."""
        if self.doubt or not any(value.peak != value.peak for value in self.inputs):
            return None
        if (relation := relate(self.call)) is None:
            return None
        return relation.forward([value.where("nan") for value in self.inputs])

    @cached_property
    def _leaks(self) -> bool:
        """A kernel may pad a window with zero weights, and so pass on a NaN from outside it."""
        reached = self.reached_by_nans() if meaning(self.name) in _WEIGHING else None
        return reached is not None and bool((self.outputs[0].where("nan") & ~reached).any())


def record(model: Model, recorder: Recorder, given: Sequence[Any], arrays: Sequence[Array]) -> Any:
    """Run a model whose inputs are set, add its steps, and give its result."""
    frame = recorder.instrumenter.user_code.innermost(sys._getframe())
    run = _ModelRun(model, recorder, location_of(frame or sys._getframe()), arrays)
    for tensor, x, array in zip(model.graph.inputs, given, arrays, strict=True):
        run.take_input(tensor, x, array)
    try:
        result = model.run()
    except BadValueError as error:
        if failed := model.failed_node(error):  # Its outputs, and later ones, are stale memory.
            run.add(model.graph.leading_to(failed), {*failed.inputs})
            recorder.running = run.begin(failed)
        raise
    run.add(model.graph.nodes, {*model.graph.outputs})
    outputs = result if isinstance(result, tuple) else (result,)
    for tensor, array in zip(model.graph.outputs, outputs, strict=True):
        run.give_output(tensor, array)
    for tensor in model.graph.outputs:
        run.drop(tensor)
    return result


def _in_the_model() -> bool:
    """Stand for the user's object while a later node may still need a value."""
    return True


class _ModelRun:
    def __init__(
        self, model: Model, recorder: Recorder, call: Location, arrays: Sequence[Array]
    ) -> None:
        self._model, self._recorder, self._call = model, recorder, call
        self._slots = model.graph.slots
        self._folded = model.folded(arrays)
        self._values: dict[int, Value] = {}
        self._findings: list[tuple[float, str]] = []

    def take_input(self, tensor: int, x: Any, array: Array) -> None:
        operands = Operands(self._recorder, self._call)
        encoded = operands.encode(x)
        as_given = isinstance(encoded, Operand) and operands.inputs[0].dtype == array.dtype
        if as_given and not self._slots[tensor].quantisation:
            self._values[tensor] = operands.inputs[0]
            return
        step = HiddenStep(self._call, "tflite.CAST", (encoded,), NO_KEYWORDS, operands.inputs)
        self._finish(step, {tensor: array})

    def give_output(self, tensor: int, array: Array) -> None:
        if value := self._operand(tensor, self._call):
            step = HiddenStep(self._call, "tflite.CAST", (Operand(0),), NO_KEYWORDS, (value,))
            step.by_name = True
            self._recorder.record(step, [array])

    def add(self, nodes: Sequence[GraphNode], wanted: set[int]) -> None:
        """Add the nodes' steps, and notes on the worst clamping. `wanted` is needed afterwards."""
        last = {tensor: node for node in nodes for tensor in (*node.outputs, *node.inputs)}
        for node in nodes:
            read = self._folded.get if node.static else self._model.read
            made = {n: array for n in node.outputs if n >= 0 and (array := read(n)) is not None}
            if made:
                self._finish(self.begin(node), made)
            for tensor in {*node.inputs, *node.outputs} - wanted:
                if last[tensor] is node:
                    self.drop(tensor)
        worst = sorted(self._findings, reverse=True)
        for _, finding in worst[:_MOST_NOTED]:
            self._recorder.notes[finding] = None
        if len(worst) > _MOST_NOTED:
            more = f"{self._model.name} clamps in {len(worst) - _MOST_NOTED} more places."
            self._recorder.notes[more] = None

    def begin(self, node: GraphNode) -> NodeStep:
        call, labels = self._call, [self._slots[n].label for n in node.inputs if n >= 0]
        location = _NodeLocation(
            *(call.file, call.line, call.span, call.function, call.lines),
            call=call,
            formula=f"{node.op}({', '.join(labels)})",
            node=f"{self._model.name}, node {node.number}",
        )
        values = [self._operand(tensor, location) for tensor in node.inputs]
        inputs = [value for value in values if value is not None]
        positions = iter(range(len(inputs)))
        args = tuple(value and Operand(next(positions)) for value in values)
        step = NodeStep(location, f"tflite.{node.op}", args, node.options, inputs)
        step.node = node.number
        if name := next((self._slots[n].name for n in node.outputs if n >= 0), ""):
            step.module = name.partition(";")[0].rpartition("/")[0].replace("/", ".")
        if node.op == "DENSIFY":
            step.doubt = "it is a weight that the file stores as a sparse tensor"
        elif len(inputs) < len(labels):
            step.doubt = "it may already have been in the model's state, or in a tensor not read"
        return step

    def _operand(self, tensor: int, location: Location) -> Value | None:
        if tensor in self._values or (raw := self._model.constants.get(tensor)) is None:
            return self._values.get(tensor)
        self._finish(InputStep(location, None), {tensor: raw})
        return self._values[tensor]

    def _finish(self, step: Step, made: dict[int, Array]) -> None:
        recorder = self._recorder
        step.outputs = tuple(self._capture(tensor, raw) for tensor, raw in made.items())
        recorder.history.add(step)
        if not isinstance(step, InputStep):
            self._look_for_clamping(step)
        recorder.settle(step)

    def _capture(self, tensor: int, raw: Array) -> Value:
        real = self._model.real(tensor, raw)
        value = self._recorder.arrays.capture(real)
        quantisation = self._slots[tensor].quantisation
        if quantisation and real is not raw and quantisation.scale.size == 1:
            span = np.iinfo(raw.dtype)
            limits = quantisation.real(np.array([span.min, span.max]))
            value = QuantisedValue(value, (limits[0], limits[1]))
        value.name, value.live = self._slots[tensor].name, _in_the_model
        self._values[tensor] = value
        return value

    def drop(self, tensor: int) -> None:
        if (value := self._values.pop(tensor, None)) and value.live is _in_the_model:
            value.live = None

    def _look_for_clamping(self, step: Step) -> None:
        """Find where the numbers went wrong without a NaN or an Inf to show for it."""
        where, value = f"`{step.source}` ({step.location.title})", step.outputs[0]
        if isinstance(step, NodeStep) and value.finite and value.dtype.kind == "f":
            reached = step.reached_by_nans()
            if reached is not None and reached.any():
                self._findings.append((3, f"A NaN disappears in {where}: its result is finite."))
        if value.peak == FLOAT32_MAX and all(x.peak != FLOAT32_MAX for x in step.inputs):
            finding = f"{where} gives the largest float32, which is probably a clamped Inf."
            self._findings.append((2, finding))
        if isinstance(value, QuantisedValue) and (count := int(value.saturated().sum())):
            low, high = map(number, value.limits)
            finding = (
                f"{where} saturates: {count} of {value.size} elements are at the ends of its "
                f"quantised range, {low} to {high}."
            )
            self._findings.append((count / value.size, finding))
