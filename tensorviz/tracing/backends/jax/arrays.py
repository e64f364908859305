"""The value of each live JAX array.

Arrays never change, so identity is enough. Their numbers are copied: a view would stop the user's
code from donating the array, and donation would delete an array that was merely held.
"""

from typing import Any
from weakref import ref

import numpy as np
from jax._src.array import ArrayImpl
from jax._src.xla_bridge import backends_are_initialized
from jax.extend.backend import backends

from tensorviz.core.dtypes import is_numeric
from tensorviz.tracing.backends.jax.interop import JaxInterop
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.steps import InputStep
from tensorviz.tracing.model.values import Value
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["ARRAY", "JaxArrays"]

ARRAY: Any = ArrayImpl

_FEWEST_PRUNED = 2**12


def _live_arrays() -> list[Any]:
    """Asking a backend would start it, which code that never uses JAX must not pay for."""
    started = backends().values() if backends_are_initialized() else ()
    return [x for backend in started for x in backend.live_arrays()]


class JaxArrays:
    def __init__(self, recorder: Recorder) -> None:
        self.interop = JaxInterop(recorder)
        self.recording = True
        self._recorder = recorder
        self._known: dict[int, Value] = {}
        self._hosted: dict[int, tuple[Value, ref[Any]]] = {}
        self._older = {id(x): ref(x) for x in _live_arrays()}
        self._prune_at = _FEWEST_PRUNED

    def current(self, x: Any) -> Value | None:
        """Give the value that an array is known to hold."""
        value = self._known.get(id(x))
        return value if value is not None and (live := value.live) and live() is x else None

    def value(self, x: Any, location: Location, whole: bool = True) -> Value | None:
        """Give an array's value. With `whole`, numbers that were dropped are read again."""
        value = self.current(x)
        if value is None:
            return None if x.is_deleted() else self._meet(x, location)
        if value.data is None and whole and self.recording and not x.is_deleted():
            arrays = self._recorder.arrays
            value.refill(fresh := self.capture(x))
            if fresh in arrays.borrowed:
                arrays.borrowed.append(value)
        return value

    def operand(self, x: Any, location: Location, literal: bool = False) -> Any:
        """Give a value for a primitive's operand, or a number, or `None` for a key or a token.

        A scalar that is a `literal` comes from inside a jaxpr, and not from the user's call.
        """
        if type(x) is ARRAY:
            return self.value(x, location)
        if isinstance(x, int):
            return x if type(x) is bool else int(x)
        if isinstance(x, float | complex):
            number: Any = float(x) if isinstance(x, float) else complex(x)
        elif not isinstance(x, np.ndarray | np.generic) or not is_numeric(x.dtype):
            return None
        elif (known := self._hosted.get(id(x))) and known[0].data is not None:
            return known[0]
        elif x.ndim:
            return self._host(x, self._from_host(x, location))
        else:
            number = np.asarray(x)[()]
        return self.interop.scalar(number, location, literal) or number

    def admit(self, x: Any, location: Location) -> Any:
        """Give what stands for an argument in a jaxpr, where a followed float needs an identity."""
        if not getattr(x, "ndim", 0) and isinstance(value := self.operand(x, location), Value):
            with np.errstate(all="ignore"):
                x = np.array(x, x.dtype)
            self._host(x, value)
        return x

    def capture(self, x: Any) -> Value:
        # Beside XLA's own buffers, the heap measures faster.
        return self._recorder.arrays.capture(np.asarray(x), slabs=False)

    def bind(self, x: Any, value: Value) -> None:
        value.live = ref(x)
        self._known[id(x)] = value
        if len(self._known) > self._prune_at:
            self._known = {key: each for key, each in self._known.items() if each.alive}
            self._prune_at = _FEWEST_PRUNED + 2 * len(self._known)

    def _meet(self, x: Any, location: Location) -> Value:
        recorder, value = self._recorder, self.capture(x)
        if id(x) in self._older and self._older[id(x)]() is x:
            value.name = recorder.instrumenter.older_name(x) or ""
            step = InputStep(location, None)
            step.outputs = (value,)
            recorder.history.add(step)
        elif source := self.interop.tensor(np.asarray(x), location):
            self.interop.copy(source, value, location)
        else:
            recorder.introduce(x, value, location)
        self.bind(x, value)
        return value

    def _from_host(self, x: Any, location: Location) -> Value:
        value = self.interop.tensor(x, location)
        if value is None:
            value = self.capture(x)
            self._recorder.introduce(x, value, location)
        return value

    def _host(self, x: Any, value: Value) -> Value:
        """Remember JAX's own copy of a NumPy array, which comes again on each turn of a loop."""
        key, hosted = id(x), self._hosted
        hosted[key] = (value, ref(x, lambda _: hosted.pop(key, None)))
        return value
