"""Plug PyTorch into a trace."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import torch

from tensorviz.tracing.backends.pytorch.dispatch import RecordingMode
from tensorviz.tracing.backends.pytorch.interop import TorchInterop
from tensorviz.tracing.backends.pytorch.source_info import SourceInfoReader
from tensorviz.tracing.backends.pytorch.steps import BY_HAND, TorchStep
from tensorviz.tracing.backends.pytorch.tensors import Tensors, has_own_dispatch, is_plain
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.steps import Step
from tensorviz.tracing.model.values import Value
from tensorviz.tracing.record.backend import Backend, Finish

if TYPE_CHECKING:
    pass

__all__ = ["TorchBackend"]


class TorchBackend(Backend):
    """Records at the dispatcher. The user's calls matter only where numbers enter or leave."""

    def __init__(self, listener: Any) -> None:
        super().__init__(listener)
        self._source_info = SourceInfoReader(self.recorder)
        self._tensors = Tensors(self.recorder, self._source_info)
        self._interop = TorchInterop(listener, self._tensors)
        self._stance: contextlib.ExitStack | None = None  # until the compiler is made idle
        self._deriving: tuple[object, int] = (None, 0)  # a node, and the serial at its last call
        self._finished = False

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        parts = (self._source_info, self._tensors, self._interop)
        with (
            contextlib.ExitStack() as self._stance,
            RecordingMode(self.recorder, *parts, self._idle),
        ):
            self._idle()
            yield

    def finish(self) -> None:
        self._finished = True
        self._interop.end()
        if sys.exception():  # The gradients on their way are what a broken pass leaves behind.
            for step in takewhile(_is_backward, reversed(self.recorder.history.window)):
                for value in step.outputs:
                    value.shown = True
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

    def begin(
        self,
        location: Location,
        op: str | Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> Finish | None:
        self._idle()
        if (node := torch._C._current_autograd_node()) is not None:
            self._mark_derivative(node)
        finish = self._interop.begin(location, op, args, kwargs)
        return partial(self._finish_compile, finish) if op is torch.compile else finish

    def _mark_derivative(self, node: Any) -> None:
        """Between two calls in a `backward` that the user wrote, NumPy's ops are backward too."""
        history = self.recorder.history
        now = (torch._C._current_graph_task_id(), node._sequence_nr())
        if self._source_info.find(sys._getframe()).node != BY_HAND:
            return
        (before, serial), self._deriving = self._deriving, (now, history.serial)
        for step in history.since(serial) if before == now else ():
            step.phase = step.phase if isinstance(step, TorchStep) else "backward"

    def _finish_compile(self, finish: Finish, result: Any) -> None:
        self._idle()
        finish(result)

    def _idle(self) -> None:
        """Have compiled functions run eagerly, as soon as something has imported the compiler.

        One that met our mode would otherwise give up on compiling for good.
        """
        if self._stance is None or (dynamo := sys.modules.get("torch._dynamo")) is None:
            return
        if not getattr(dynamo.__spec__, "_initializing", False):
            stance, self._stance = self._stance, None
            stance.enter_context(torch.compiler.set_stance("force_eager"))


def _is_backward(step: Step) -> bool:
    return step.hidden or step.phase == "backward"
