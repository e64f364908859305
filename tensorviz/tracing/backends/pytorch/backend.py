"""Plug PyTorch into a trace."""

import contextlib
import sys
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import Any

import torch

import tensorviz.ops.rules.aten  # noqa: F401 (registers the rules)
from tensorviz.tracing.backends.pytorch import compat
from tensorviz.tracing.backends.pytorch.dispatch import RecordingMode
from tensorviz.tracing.backends.pytorch.interop import TorchInterop
from tensorviz.tracing.backends.pytorch.recording import OpRecorder
from tensorviz.tracing.backends.pytorch.source_info import SourceInfoReader
from tensorviz.tracing.backends.pytorch.tensors import Tensors, has_own_dispatch, is_plain
from tensorviz.tracing.model import Location, Step, Value
from tensorviz.tracing.record.backend import Arguments, Backend, Finish, Keywords
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["TorchBackend"]


class TorchBackend(Backend):
    """Records at the dispatcher. The user's calls matter only where numbers enter or leave."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._source_info = SourceInfoReader(recorder)
        self._tensors = Tensors(recorder, self._source_info)
        self._interop = TorchInterop(recorder, self._tensors)
        self._ops = OpRecorder(recorder, self._source_info, self._tensors, self._interop)
        self._stance: contextlib.ExitStack | None = None  # None once compiling has been turned off
        self._deriving: tuple[object, int] = (None, 0)  # a node, and the serial at its last call
        self._finished = False

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        mode = RecordingMode(self._ops, self._disable_compiling)
        with contextlib.ExitStack() as self._stance, mode:
            self._disable_compiling()
            yield

    def finish(self) -> None:
        self._finished = True
        self._interop.end()
        if sys.exception():  # Report the gradients of a backward pass that raised.
            for step in takewhile(_is_backward, reversed(self.recorder.history.window)):
                self.recorder.tables.escaped.update(step.outputs)
        self._tensors.storages.secure(self._source_info.last.location)

    def value(self, tensor: Any, location: Location) -> Value | None:
        tensors = self._tensors
        if not is_plain(tensor):
            if isinstance(tensor, torch.Tensor) and has_own_dispatch(type(tensor)):
                tensors.note_unread(type(tensor).__name__)
            return None
        return (
            tensors.recorded(tensor, location)
            if self._finished
            else tensors.value(tensor, location)
        )

    def current(self, tensor: Any) -> Value | None:
        return self._tensors.storages.behind(tensor) if is_plain(tensor) else None

    def prune(self) -> list[Value]:
        self._ops.prune()
        return self._tensors.prune()

    def begin(
        self, location: Location, op: Any, args: Arguments, kwargs: Keywords
    ) -> Finish | None:
        self._disable_compiling()
        if (node := compat.current_node()) is not None:
            self._mark_derivative(node)
        finish = self._interop.begin(location, op, args, kwargs)
        return partial(self._finish_compile, finish) if op is torch.compile else finish

    def _mark_derivative(self, node: Any) -> None:
        """Mark NumPy's ops as backward if they ran inside a `backward` that the user wrote."""
        history = self.recorder.history
        now = (compat.current_backward(), compat.sequence_of(node))
        if not self._source_info.find(sys._getframe()).by_hand:
            return
        (before, serial), self._deriving = self._deriving, (now, history.serial)
        for step in history.since(serial) if before == now else ():
            if step.context.framework != "torch":
                step.context = step.context._replace(phase="backward")

    def _finish_compile(self, finish: Finish, result: Any) -> None:
        self._disable_compiling()
        finish(result)

    def _disable_compiling(self) -> None:
        """Make compiled functions run eagerly, as soon as something has imported the compiler.

        A function that first runs under our mode would otherwise never be compiled again.
        """
        if self._stance is None or (dynamo := sys.modules.get(compat.DYNAMO)) is None:
            return
        if not getattr(dynamo.__spec__, "_initializing", False):
            stance, self._stance = self._stance, None
            stance.enter_context(compat.set_stance("force_eager"))


def _is_backward(step: Step) -> bool:
    return step.hidden or step.phase == "backward"
