"""Run one ATen op, and record it as a step."""

from collections.abc import Sequence
from typing import Any

import torch

from tensorviz.ops import meaning
from tensorviz.tracing.backends.pytorch.compat import current_node
from tensorviz.tracing.backends.pytorch.interop import TorchInterop
from tensorviz.tracing.backends.pytorch.schemas import Schema
from tensorviz.tracing.backends.pytorch.source_info import SourceInfoReader, Where
from tensorviz.tracing.backends.pytorch.storage import StorageState
from tensorviz.tracing.backends.pytorch.tensors import Tensors
from tensorviz.tracing.backends.pytorch.values import TorchValue, key_of
from tensorviz.tracing.backends.pytorch.verify import Verifier
from tensorviz.tracing.model import NO_KEYWORDS, OPERAND, Doubt, Step, Value
from tensorviz.tracing.record.backend import Arguments, Keywords
from tensorviz.tracing.record.recorder import Recorder, reporting_to

__all__ = ["OpRecorder"]


_Tensor = torch.Tensor
_CONSTANTS = frozenset(
    {int, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format}
)
_DOUBTS = {"views": Doubt.UNSEEN_WRITE, "allocates": Doubt.UNWRITTEN}  # These compute nothing.
_SHAPE_ONLY = frozenset({"creates", "allocates"})
_FILLS = ("aten.copy_", "aten.fill_", "aten._foreach_copy_")
_ACCUMULATING = "torch::autograd::AccumulateGrad"


class OpRecorder:
    def __init__(
        self,
        recorder: Recorder,
        source_info: SourceInfoReader,
        tensors: Tensors,
        interop: TorchInterop,
    ) -> None:
        self.source_info, self.storages, self.interop = source_info, tensors.storages, interop
        self._recorder, self._tensors = recorder, tensors
        self._verifier = recorder.history.rerun = Verifier()
        self._passes, self._seeding = 1, False
        self._gradients: dict[int, Value] = {}  # by the id of each parameter

    def run(self, schema: Schema, where: Where, args: Arguments, kwargs: Keywords) -> Any:
        if schema.role == "exports":
            self.interop.exported = self._tensors.value(args[0], where.location)
            return schema.func(*args, **kwargs)
        if schema.role == "imports":
            return self._import(schema, where, args, kwargs)
        if schema.each:
            return self._run_each(schema, where, args, kwargs)
        step = self._recorder.running = self._begin(schema, where, args, kwargs)
        if written := schema.written(args, kwargs) if schema.writes or schema.outs else ():
            self.storages.before_write(written)
        if schema.custom:  # It is one step, even if the user wrote it in Python.
            with reporting_to(None):
                result = schema.func(*args, **kwargs)
        else:
            result = schema.run(*args, **kwargs)
        self._finish(schema, where, step, result, written)
        self._recorder.settle(step)
        return result

    def note_gradient(self, value: Value | None) -> None:
        """Count a parameter's latest gradient as escaped, even if its model dies."""
        key, escaped = id(current_node().variable), self._recorder.tables.escaped
        if old := self._gradients.pop(key, None):
            escaped.discard(old)
        if value is not None:
            self._gradients[key] = value
            escaped.add(value)

    def prune(self) -> None:
        holds, ops = self._recorder.history.holds, self._verifier.ops
        self._verifier.ops = {serial: op for serial, op in ops.items() if holds(serial)}
        self._gradients = {key: v for key, v in self._gradients.items() if holds(v.maker)}

    def _run_each(self, schema: Schema, where: Where, args: Arguments, kwargs: Keywords) -> Any:
        """Record an op on lists of tensors as one step for each position in them."""
        count = len(args[0])
        calls = [tuple([_nth(x, i, count) for x in args]) for i in range(count)]
        steps = [self._begin(schema, where, each, kwargs) for each in calls]
        written = [schema.written(each, kwargs) for each in calls]
        self.storages.before_write(tensor for each in written for tensor in each)
        self._recorder.running = steps[0] if steps else None
        result = schema.func(*args, **kwargs)
        for i, step in enumerate(steps):
            self._finish(schema, where, step, _nth(result, i, count), written[i])
            # Until the last step is added, eviction would take the others' operands for unused.
            self._recorder.settle(step, may_evict=step is steps[-1])
        return result

    def _import(self, schema: Schema, where: Where, args: Arguments, kwargs: Keywords) -> Any:
        tensor = schema.func(*args, **kwargs)
        if self._tensors.is_new(tensor):
            step = self.interop.imported(tensor, schema.name, where.location, where.context)
            self._recorder.settle(step)
        if schema.reshapes:
            self.storages.touched(tensor)
        return tensor

    def _begin(self, schema: Schema, where: Where, args: Arguments, kwargs: Keywords) -> Step:
        role, doubt = schema.role, where.doubt or _DOUBTS.get(schema.role)
        step = Step(where.location, schema.name, (), NO_KEYWORDS, [], schema.kind, False, doubt)
        step.context, encoded = where.context, list(args)
        for position, x in enumerate(args):
            if type(x) in _CONSTANTS:
                continue
            if position or role == "computes":
                encoded[position] = self._encode(x, step)
            else:
                encoded[0] = None if role in _SHAPE_ONLY else self._encode(x, step, read=False)
        step.args = tuple(encoded)
        if kwargs:
            given = kwargs.items()
            step.kwargs = {key: self._encode(x, step) for key, x in given if key not in schema.outs}
        return step

    def _encode(self, x: Any, step: Any, read: bool = True) -> Any:
        value: Value | None
        if type(x) is list or type(x) is tuple:
            return x if not x or type(x[0]) is int else [self._encode(item, step) for item in x]
        if isinstance(x, _Tensor):
            if key := key_of(x):
                value = self.storages.value(x, key, step.location, read)
            elif (value := self._tensors.value(x, step.location)) is None:
                step.doubt = Doubt.IN_UNREAD_OPERAND
                return None
        elif type(x) not in (float, complex) or not (
            value := self.interop.number(x, self.source_info.last)
        ):
            return x
        step.inputs.append(value)
        return OPERAND(len(step.inputs) - 1)

    def _finish(
        self, schema: Schema, where: Where, step: Step, result: Any, written: Sequence[Any]
    ) -> None:
        results = schema.results(result, written)
        if schema.reshapes and not written:
            self.storages.touched(result)
        source: Any = step.inputs[0] if step.inputs else None
        outputs: list[Value] = []
        role, writes = schema.role, []
        for tensor in results:
            if (key := key_of(tensor)) is None:
                outputs += filter(None, [self._tensors.copy(tensor)])
            elif written and id(tensor) in map(id, written):
                state = self.storages.written(tensor, key, role == "replaces" or bool(schema.outs))
                outputs.append(state.layers[-1])
                writes.append((tensor, state, state.layers[-1]))
            # A view that is its source again, as `detach` gives, needs no step.
            elif role != "views" or len(results) > 1 or key != getattr(source, "key", None):
                outputs.append(self.storages.made(tensor, key, source, role == "allocates"))
        if outputs:
            if schema.mask is not None:  # A kernel may return more than it was asked for.
                given = [x is not None for x in result]
                step.args = (*step.args[: schema.mask], given, *step.args[schema.mask + 1 :])
            if schema.scratch:
                self._recorder.tables.handled.update(outputs[1:])
            self._recorder.emit(step, *outputs)
            self._verifier.ops[step.serial] = schema, results[0].device
            for write in writes:
                self._after_write(step, *write)
        if where.context.phase != "forward":
            self._mark_gradients(step, seeds=not (where.context.derivative or where.by_hand))

    def _after_write(self, step: Step, tensor: Any, state: StorageState, value: TorchValue) -> None:
        if state.blank and meaning(step.name) == "assign" and step.name not in _FILLS:
            value.discard()  # The elements that it left alone may be uninitialised.
        if type(tensor) is not _Tensor and isinstance(tensor, torch.nn.Parameter):
            if not state.blank:  # A parameter counts even if its model dies with the function.
                self._recorder.tables.escaped.add(value)
            if not step.module:
                step.context = self.source_info.in_module_of(tensor, step.context)
        if state.mirror is not None:
            state.mirror.publish(value, step.location)
        self.storages.compact(state, step.location)

    def _mark_gradients(self, step: Step, seeds: bool) -> None:
        """Mark the values that are gradients in this backward pass, and not in an earlier one."""
        self._passes += seeds and not self._seeding
        self._seeding, passes = seeds, self._passes
        step.gradients = [getattr(value, "gradient", 0) == passes for value in step.inputs]
        for value in step.outputs if seeds or True in step.gradients else ():
            value.gradient = passes  # type: ignore[attr-defined]
        if step.context.derivative == _ACCUMULATING and step.outputs:
            self.note_gradient(step.outputs[0])


def _nth(x: Any, position: int, count: int) -> Any:
    if not isinstance(x, list | tuple):
        return x
    return x[position] if len(x) == count else None
