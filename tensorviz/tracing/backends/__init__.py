"""One back end per framework translates its ops into steps. Each loads at its first use."""

from collections.abc import Callable

from tensorviz.tracing.record.backend import Backend
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["BACKENDS"]


def _jax(recorder: Recorder) -> Backend:
    from tensorviz.tracing.backends.jax.backend import JaxBackend

    return JaxBackend(recorder)


def _torch(recorder: Recorder) -> Backend:
    from tensorviz.tracing.backends.pytorch.backend import TorchBackend

    return TorchBackend(recorder)


BACKENDS: dict[str, Callable[[Recorder], Backend]] = {"jax": _jax, "torch": _torch}
