"""A `.tflite` file as a function."""

import os
from pathlib import Path
from typing import Any

from tensorviz.tracing.backends.tflite.recorder import record
from tensorviz.tracing.backends.tflite.runtime import Runtime
from tensorviz.tracing.record.recorder import ACTIVE

__all__ = ["Model", "load_model"]


def load_model(path: str | os.PathLike[str]) -> "Model":
    """Load a `.tflite` file."""
    return Model(Path(path).read_bytes(), Path(path).name)


class Model(Runtime):
    """A TFLite model on LiteRT's default kernels. Call it, or hand it to `tv.trace`.

    It takes its inputs in order or by name, and gives LiteRT's output, or a tuple of them. Floats
    are cast to an input's dtype, or quantised if that is an integer with a scale.

    Attributes
    ----------
    inputs
        The names of its inputs.
    weights
        Its constant tensors by name, as real values.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = self._arrange(args, kwargs)
        with self._lock:
            arrays = self._feed(self._interpreter, given)
            return record(self, ACTIVE.recorder, given, arrays) if ACTIVE.recorder else self.run()
