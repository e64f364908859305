"""Record a model's run as one step per node, from the tensors that the run left behind."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorviz.core.dtypes import Array
from tensorviz.core.errors import BadValueError
from tensorviz.ops import meaning, relate
from tensorviz.ops.call import Mask, Operand
from tensorviz.ops.causes import number
from tensorviz.ops.rules.tflite.causes import FLOAT32_MAX
from tensorviz.tracing.backends.tflite.graph import GraphNode
from tensorviz.tracing.backends.tflite.runtime import Runtime
from tensorviz.tracing.model import Context, Doubt, Location, Step, StepKind, Value
from tensorviz.tracing.model.location import location_of
from tensorviz.tracing.record.operands import Operands
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["record"]


_MOST_NOTED = 3
_WEIGHING = ("convolve", "matmul", "resize_bilinear")


def record(
    model: Runtime, recorder: Recorder, given: Sequence[Any], arrays: Sequence[Array]
) -> Any:
    """Run a model whose inputs are set, add its steps, and give its result."""
    frame = recorder.user_code.innermost(sys._getframe())
    run = _ModelRun(model, recorder, location_of(frame or sys._getframe()), arrays)
    for tensor, x, array in zip(model.graph.inputs, given, arrays, strict=True):
        run.take_input(tensor, x, array)
    try:
        result = model.run()
    except BadValueError as error:
        if failed := model.failed_node(error):  # Its outputs, and later ones, hold stale data.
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


def _reached_by_nans(step: Step) -> Mask | None:
    """Mark the outputs that a node's maths would pass a NaN on to, if it was given any."""
    if step.hidden or step.doubt or not any(value.peak != value.peak for value in step.inputs):
        return None
    relation = relate(step.call)
    return relation.forward([value.where("nan") for value in step.inputs]) if relation else None


class _ModelRun:
    def __init__(
        self, model: Runtime, recorder: Recorder, call: Location, arrays: Sequence[Array]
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
        step = Step(self._call, "tflite.CAST", (encoded,), inputs=operands.inputs, hidden=True)
        self._finish(step, {tensor: array})

    def give_output(self, tensor: int, array: Array) -> None:
        if value := self._operand(tensor, self._call):
            step = Step.of(self._call, "tflite.CAST", value, hidden=True)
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

    def begin(self, node: GraphNode) -> Step:
        call, labels = self._call, [self._slots[n].label for n in node.inputs if n >= 0]
        heading = f"{self._model.name}, node {node.number}, called at {call.title}"
        location = replace(call, text=f"{node.op}({', '.join(labels)})", heading=heading)
        values = [self._operand(tensor, location) for tensor in node.inputs]
        inputs = [value for value in values if value is not None]
        positions = iter(range(len(inputs)))
        args = tuple(value and Operand(next(positions)) for value in values)
        step = Step(location, f"tflite.{node.op}", args, node.options, inputs)
        step.node = node.number
        name = next((self._slots[n].name for n in node.outputs if n >= 0), "")
        step.context = Context(
            "tflite", name.partition(";")[0].rpartition("/")[0].replace("/", ".")
        )
        if node.op == "DENSIFY" or len(inputs) < len(labels):
            step.doubt = Doubt.IN_SPARSE_WEIGHT if node.op == "DENSIFY" else Doubt.IN_STATE
            step.kind = StepKind.UNRULED
        return step

    def _operand(self, tensor: int, location: Location) -> Value | None:
        if tensor in self._values or (raw := self._model.constants.get(tensor)) is None:
            return self._values.get(tensor)
        self._finish(Step.input(location), {tensor: raw})
        return self._values[tensor]

    def _finish(self, step: Step, made: dict[int, Array]) -> None:
        recorder = self._recorder
        value = recorder.emit(step, *(self._capture(tensor, raw) for tensor, raw in made.items()))
        if step.kind is not StepKind.INPUT:
            self._look_for_clamping(step)
        # A kernel may pad a window with zero weights, and so pass on a NaN from outside it.
        reached = _reached_by_nans(step) if meaning(step.name) in _WEIGHING else None
        if reached is not None and (value.where("nan") & ~reached).any():
            step.kind = StepKind.UNRULED
        recorder.settle(step)

    def _capture(self, tensor: int, raw: Array) -> Value:
        real = self._model.real(tensor, raw)
        value = self._recorder.arrays.capture(real)
        quantisation = self._slots[tensor].quantisation
        if quantisation and real is not raw and quantisation.scale.size == 1:
            span = np.iinfo(raw.dtype)
            limits = quantisation.real(np.array([span.min, span.max]))
            value.limits = (limits[0], limits[1])
        value.name = self._slots[tensor].name
        self._recorder.in_use.add(value)
        self._values[tensor] = value
        return value

    def drop(self, tensor: int) -> None:
        if value := self._values.pop(tensor, None):
            self._recorder.in_use.discard(value)

    def _look_for_clamping(self, step: Step) -> None:
        """Find where the numbers went wrong without a NaN or an Inf to show for it."""
        where, value = f"`{step.source}` ({step.location.title})", step.outputs[0]
        if value.finite and value.dtype.kind == "f":
            reached = _reached_by_nans(step)
            if reached is not None and reached.any():
                self._findings.append((3, f"A NaN disappears in {where}: its result is finite."))
        if value.peak == FLOAT32_MAX and all(x.peak != FLOAT32_MAX for x in step.inputs):
            finding = f"{where} gives the largest float32, which is probably a clamped Inf."
            self._findings.append((2, finding))
        if value.limits and (count := int(value.saturated().sum())):
            low, high = map(number, value.limits)
            finding = (
                f"{where} saturates: {count} of {value.size} elements are at the ends of its "
                f"quantised range, {low} to {high}."
            )
            self._findings.append((count / value.size, finding))
