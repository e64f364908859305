"""What a checkpoint's pickle is given in place of the classes that it names.

The real ones would run their own code on state that the file chose. These only record it.
"""

import argparse
import types
from typing import Any

import numpy as np

from tensorviz.core.dtypes import is_numeric
from tensorviz.files.members import Other

__all__ = ["KNOWN", "CallError", "Pickled", "for_unknown"]


class CallError(Exception):
    """A pickle tried to call something unknown, which is the argument."""


class Pickled:
    """An object, as the arguments that it was made with and the state that it was given."""

    args: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *args: Any) -> "Pickled":
        made = super().__new__(cls)
        made.args = args
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def value(self) -> Any:
        """Give what takes the object's place. Containers in it may hold more of these."""
        return Other(type(self).__name__)


class _Unknown(Pickled):
    """Unpickling an ordinary object skips `__init__`, so only a call gets there."""

    def __init__(self, *args: Any) -> None:
        raise CallError(type(self).__name__)

    def value(self) -> Any:
        # Keep its contents visible, because they may be tensors.
        if len(self.args) == 1 and self.state is None:  # A subclass of str or the like.
            return self.args[0]
        if self.args:
            return self.args if self.state is None else (*self.args, self.state)
        if isinstance(self.state, dict) and all(isinstance(key, str) for key in self.state):
            return types.SimpleNamespace(**self.state)
        return super().value() if self.state is None else self.state


class _Dtype(Pickled):
    def value(self) -> np.dtype[Any]:
        name, order = self.args[0], self.state[1]
        dtype: np.dtype[Any] = np.dtype(name).newbyteorder(order)
        return dtype


class _NumpyScalar(Pickled):
    def value(self) -> Any:
        dtype, data = self.args[0].value(), self.args[1]
        is_plain = dtype.kind in "biufcUS" and dtype.itemsize > 0
        return np.frombuffer(data, dtype)[0] if is_plain else Other(f"NumPy {dtype.name}")


class _Array(Pickled):
    def value(self) -> Any:
        _, shape, pickled_dtype, fortran, data = self.state
        if not is_numeric(dtype := pickled_dtype.value()):
            return Other(f"an array of dtype {dtype.name}, not of numbers")
        return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")


def for_unknown(name: str) -> tuple[type, str]:
    """Give a class that can be mentioned and instantiated under a name, but not called."""
    return type(name, (_Unknown,), {}), name


_INERT = [
    *(f"pathlib.{inner}{kind}Path" for inner in ("", "_local.") for kind in ("Posix", "Windows")),
    *(f"datetime.{name}" for name in ("date", "datetime", "timedelta", "timezone")),
    *(f"builtins.{name}" for name in ("range", "slice", "frozenset")),
    "numpy.ndarray",
]
KNOWN = [
    argparse.Namespace,
    types.SimpleNamespace,
    (_Dtype, "numpy.dtype"),
    *((_NumpyScalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *((_Array, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *((type(name, (Pickled,), {}), name) for name in _INERT),
    (lambda: b"", "builtins.bytes"),
    (lambda factory=None: {}, "collections.defaultdict"),
    (lambda items=(), most=None: list(items), "collections.deque"),
]
"""In the form that `torch.serialization.add_safe_globals` takes."""
