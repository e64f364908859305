"""Catch each op that PyTorch dispatches, and decide whether it is a step."""

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from tensorviz.tracing.backends.pytorch import compat
from tensorviz.tracing.backends.pytorch.formulas import Formulas
from tensorviz.tracing.backends.pytorch.recording import OpRecorder
from tensorviz.tracing.backends.pytorch.schemas import Schema, schema_of
from tensorviz.tracing.backends.pytorch.tensors import has_own_dispatch
from tensorviz.tracing.record.backend import Arguments, Keywords

__all__ = ["RecordingMode"]


_DETACH = torch.ops.aten.detach.default  # It is how a gradient is stored.
_NO_STEP = frozenset({"ignored", "composite", "branches"})


class RecordingMode(compat.TorchDispatchMode):  # type: ignore[misc]
    """Sees every op below autograd and autocast: forward, backward and an optimiser's."""

    supports_higher_order_operators = True

    def __init__(self, ops: OpRecorder, before: Callable[[], None]) -> None:
        super().__init__()
        self._ops, self._source_info, self._storages = ops, ops.source_info, ops.storages
        self._formulas = Formulas(ops.interop)
        self._before = before
        self._lock = threading.RLock()  # On accelerators, backward runs on threads of its own.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch's guard imports the compiler, which takes seconds. We turn compiling off."""
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        if types and any(map(has_own_dispatch, types)):
            return NotImplemented  # The subclass goes first, and we see the ops that it runs.
        schema, kwargs, caller = schema_of(func), kwargs or {}, sys._getframe().f_back
        if args and type(args[0]) is not torch.Tensor:
            args = schema.rewrap(args)
        if schema.role in _NO_STEP:
            return self._pass(schema, args, kwargs)
        # Views inside a derivative or a layer are half of all ops, and tell the user nothing. They
        # get no step: an op that uses one gets its value from the storage.
        if schema.only_views and self._source_info.is_engine(caller):
            if func is _DETACH and type(compat.current_node()) is compat.AccumulateGrad:
                self._ops.note_gradient(self._storages.behind(args[0]))
            return schema.run(*args, **kwargs)
        self._before()
        with self._lock:
            return self._record(schema, caller, args, kwargs)

    def _record(
        self, schema: Schema, caller: FrameType | None, args: Arguments, kwargs: Keywords
    ) -> Any:
        where = self._source_info.find(caller)
        if schema.only_views and where.inner and self._storages.covers(args[0]):
            return schema.run(*args, **kwargs)
        node = where.context.derivative
        correct = None if where.by_hand else Formulas.corrections.get(node or schema.name)
        if correct and (not node or self._source_info.is_engine(caller)):
            if callable(found := correct(self._formulas, schema.func, args, kwargs, where)):
                with self:
                    return found()
            where = where._replace(doubt=where.doubt or found)
        return self._ops.run(schema, where, args, kwargs)

    def _pass(self, schema: Schema, args: Arguments, kwargs: Keywords) -> Any:
        """Run an op that is no step itself, though the ops inside it may be."""
        if schema.role == "ignored":
            if schema.reshapes:
                self._storages.touched(args[0])
            return schema.func(*args, **kwargs)
        with self:
            if schema.role == "branches":
                return (args[1] if args[0] else args[2])(*args[3])
            return compat.run_at_key_of(schema.func)(compat.COMPOSITE, *args, **kwargs)
