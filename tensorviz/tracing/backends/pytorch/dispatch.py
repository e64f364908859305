"""Turn each op that PyTorch dispatches into a step."""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tensorviz.ops import meaning
from tensorviz.tracing.backends.pytorch.formulas import Formulas
from tensorviz.tracing.backends.pytorch.interop import TorchInterop
from tensorviz.tracing.backends.pytorch.schemas import Schema, schema_of
from tensorviz.tracing.backends.pytorch.source_info import SourceInfoReader, Where
from tensorviz.tracing.backends.pytorch.steps import EmptyStep, TorchStep, ViewStep
from tensorviz.tracing.backends.pytorch.storage import StorageState
from tensorviz.tracing.backends.pytorch.tensors import Tensors, has_own_dispatch
from tensorviz.tracing.backends.pytorch.values import TorchValue, key_of
from tensorviz.tracing.instrument.hooks import HOOKS
from tensorviz.tracing.model.steps import NO_KEYWORDS, OPERAND
from tensorviz.tracing.model.values import Value
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["RecordingMode"]

Arguments = Sequence[Any]
Keywords = Mapping[str, Any]

_Tensor = torch.Tensor
_DETACH = torch.ops.aten.detach.default  # It is how a gradient is stored.
_STORING = torch._C._functions.AccumulateGrad
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_CONSTANTS = frozenset(
    {int, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format}
)
_STEPS = {"views": ViewStep, "allocates": EmptyStep}
_NO_STEP = frozenset({"ignored", "composite", "branches"})
_SHAPE_ONLY = frozenset({"creates", "allocates"})
_UNREAD = "it may already have been inside an operand that could not be read"
_FILLS = ("aten.copy_", "aten.fill_", "aten._foreach_copy_")
_ACCUMULATING = "torch::autograd::AccumulateGrad"


class RecordingMode(TorchDispatchMode):  # type: ignore[misc]
    """Sees every op below autograd and autocast: forward, backward and an optimiser's."""

    supports_higher_order_operators = True

    def __init__(
        self,
        recorder: Recorder,
        source_info: SourceInfoReader,
        tensors: Tensors,
        interop: TorchInterop,
        before: Callable[[], None],
    ) -> None:
        super().__init__()
        self._recorder = recorder
        self._history = recorder.history
        self._source_info = source_info
        self._tensors = tensors
        self._storages = tensors.storages
        self._interop = interop
        self._formulas = Formulas(interop)
        self._before = before
        self._pruned = 0
        self._passes, self._seeding = 1, False
        self._gradients: dict[int, Value] = {}
        self._lock = threading.RLock()  # On accelerators, backward runs on threads of its own.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """The guard would import the compiler, which takes seconds. It is kept idle instead."""
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        if types and any(map(has_own_dispatch, types)):
            return NotImplemented  # The subclass goes first, and we see the ops that it runs.
        schema, kwargs = schema_of(func), kwargs or {}
        if args and type(args[0]) is not _Tensor:
            args = schema.rewrap(args)
        if schema.role in _NO_STEP:
            return self._pass(schema, args, kwargs)
        # The views inside a derivative or a layer are half of all ops, and tell the user nothing.
        # They get no step: the op that uses one reads it off the memory.
        caller, views = sys._getframe().f_back, schema.role == "views" and not schema.reshapes
        if views and self._source_info.is_engine(caller):
            if func is _DETACH and type(torch._C._current_autograd_node()) is _STORING:
                self._note_gradient(self._storages.behind(args[0]))
            return func._op(*args, **kwargs)
        self._before()
        with self._lock:
            where = self._source_info.find(caller)
            if views and where.inner and self._storages.covers(args[0]):
                return func._op(*args, **kwargs)
            amend = Formulas.amendments.get(where.node or schema.name)
            if amend and (not where.node or self._source_info.is_engine(caller)):
                if callable(found := amend(self._formulas, func, args, kwargs, where)):
                    with self:
                        return found()
                where = where._replace(doubt=where.doubt or found)
            if schema.role == "exports":
                self._interop.exported = self._tensors.value(args[0], where.location)
                return func(*args, **kwargs)
            if schema.role == "imports":
                return self._import(schema, where, args, kwargs)
            if schema.each:
                return self._run_each(schema, where, args, kwargs)
            step = self._recorder.running = self._begin(schema, where, args, kwargs)
            if written := schema.written(args, kwargs) if schema.writes or schema.outs else ():
                self._storages.clear(written)
            result = _quietly(func, args, kwargs) if schema.custom else func._op(*args, **kwargs)
            self._finish(schema, step, result, written)
            return result

    def _pass(self, schema: Schema, args: Arguments, kwargs: Keywords) -> Any:
        """Run an op that is no step itself, though the ops inside it may be."""
        if schema.role == "ignored":
            if schema.reshapes:
                self._storages.touched(args[0])
            return schema.func(*args, **kwargs)
        with self:
            if schema.role == "branches":
                return (args[1] if args[0] else args[2])(*args[3])
            return schema.func._op_dk(_COMPOSITE, *args, **kwargs)

    def _begin(self, schema: Schema, where: Where, args: Arguments, kwargs: Keywords) -> TorchStep:
        role, (location, module, phase, node, doubt, _) = schema.role, where
        step = _STEPS.get(role, TorchStep)(location, schema.name, (), NO_KEYWORDS, [])
        step.module, step.phase, step.node = module, phase, node
        if doubt:
            step.doubt = doubt
        encoded = list(args)
        for position, x in enumerate(args):
            if type(x) in _CONSTANTS:
                continue
            if position or role == "computes":
                encoded[position] = self._encode(x, step)
            else:
                encoded[0] = None if role in _SHAPE_ONLY else self._encode(x, step, read=False)
        step.args = tuple(encoded)
        if kwargs:
            step.kwargs = {
                key: x if type(x) in _CONSTANTS else self._encode(x, step)
                for key, x in kwargs.items()
                if key not in schema.outs
            }
        return step

    def _encode(self, x: Any, step: Any, read: bool = True) -> Any:
        value: Value | None
        if type(x) is list or type(x) is tuple:
            return x if not x or type(x[0]) is int else [self._encode(item, step) for item in x]
        if isinstance(x, _Tensor):
            if key := key_of(x):
                value = self._storages.value(x, key, step.location, read)
            elif (value := self._tensors.value(x, step.location)) is None:
                step.doubt = _UNREAD
                return None
        elif type(x) not in (float, complex) or not (
            value := self._interop.number(x, self._source_info.last)
        ):
            return x
        step.inputs.append(value)
        return OPERAND(len(step.inputs) - 1)

    def _finish(self, schema: Schema, step: TorchStep, result: Any, written: Sequence[Any]) -> None:
        results = schema.results(result, written)
        if schema.reshapes and not written:
            self._storages.touched(result)
        source: Any = step.inputs[0] if step.inputs else None
        outputs: list[Value] = []
        role, writes = schema.role, []
        for tensor in results:
            if (key := key_of(tensor)) is None:
                outputs += filter(None, [self._tensors.copy(tensor)])
            elif written and id(tensor) in map(id, written):
                replaced = role == "replaces" or bool(schema.outs)
                memory = self._storages.written(tensor, key, replaced)
                outputs.append(memory.layers[-1])
                writes.append((tensor, memory, memory.layers[-1]))
            # A view that is its source again, as `detach` gives, needs no step.
            elif role != "views" or len(results) > 1 or key != getattr(source, "key", None):
                outputs.append(self._storages.made(tensor, key, source, role == "allocates"))
        if outputs:
            if schema.mask is not None:  # A kernel may return more than it was asked for.
                given = [x is not None for x in result]
                step.args = (*step.args[: schema.mask], given, *step.args[schema.mask + 1 :])
            for value in outputs[1:] if schema.scratch else ():
                value.handled = True
            step.outputs, step.schema, step.device = outputs, schema, results[0].device
            self._history.add(step)
            for write in writes:
                self._after_write(step, *write)
        if step.phase != "forward":
            self._mark_gradients(step)
        self._settle(step)

    def _after_write(
        self, step: TorchStep, tensor: Any, memory: StorageState, value: TorchValue
    ) -> None:
        if memory.blank and meaning(step.name) == "assign" and step.name not in _FILLS:
            value.data = None  # What it left alone may be stale.
        if type(tensor) is not _Tensor and isinstance(tensor, torch.nn.Parameter):
            # A function's model dies with it, but what it learnt is still what it left behind.
            value.shown = not memory.blank
            step.module = step.module or self._source_info.owner_of(tensor)
        if memory.publish is not None:
            memory.publish(value, step.location)
        self._storages.compact(memory, step.location)

    def _mark_gradients(self, step: TorchStep) -> None:
        """What flows in one backward pass is part of the slope in the next."""
        flows = not step.node  # It makes a seed.
        self._passes += flows and not self._seeding
        self._seeding, step.backward_pass = flows, self._passes
        for value in step.inputs:
            flows = flows or getattr(value, "gradient", 0) == self._passes
        for value in step.outputs if flows else ():
            value.gradient = self._passes  # type: ignore[attr-defined]
        if step.node == _ACCUMULATING and step.outputs:
            self._note_gradient(step.outputs[0])

    def _note_gradient(self, value: Value | None) -> None:
        """Count a parameter's latest gradient as left behind, even if its model dies."""
        key = id(torch._C._current_autograd_node().variable)
        if old := self._gradients.pop(key, None):
            old.shown = False
        if value is not None:
            self._gradients[key], value.shown = value, True

    def _settle(self, step: TorchStep) -> None:
        self._recorder.settle(step)
        if self._history.start != self._pruned:
            self._pruned = start = self._history.start
            self._tensors.prune()
            self._gradients = {
                key: value
                for key, value in self._gradients.items()
                if value.seen >= start or not value.finite
            }

    def _run_each(self, schema: Schema, where: Where, args: Arguments, kwargs: Keywords) -> Any:
        """Record an op on lists of tensors as one step for each position in them."""
        count = len(args[0])
        calls = [[_nth(x, i, count) for x in args] for i in range(count)]
        steps = [self._begin(schema, where, each, kwargs) for each in calls]
        written = [schema.written(each, kwargs) for each in calls]
        self._storages.clear(tensor for each in written for tensor in each)
        self._recorder.running = steps[0] if steps else None
        result = schema.func(*args, **kwargs)
        # Until the last is added, retiring would take the others' operands for unused.
        memory, self._history.memory = self._history.memory, 2**63
        try:
            for i, step in enumerate(steps):
                if i == count - 1:
                    self._history.memory = memory
                self._finish(schema, step, _nth(result, i, count), written[i])
        finally:
            self._history.memory = memory
        return result

    def _import(self, schema: Schema, where: Where, args: Arguments, kwargs: Keywords) -> Any:
        tensor = schema.func(*args, **kwargs)
        if self._tensors.is_new(tensor):
            step = self._interop.imported(tensor, schema.name, where.location)
            step.module, step.phase = where.module, where.phase
            self._settle(step)
        if schema.reshapes:
            self._storages.touched(tensor)
        return tensor


def _nth(x: Any, position: int, count: int) -> Any:
    if not isinstance(x, list | tuple):
        return x
    return x[position] if len(x) == count else None


def _quietly(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Run a custom op, which is one step even if the user wrote it in Python."""
    listener, HOOKS.listener = HOOKS.listener, None
    try:
        return func(*args, **kwargs)
    finally:
        HOOKS.listener = listener
