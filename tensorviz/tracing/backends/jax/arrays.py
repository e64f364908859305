"""The value of each live JAX array.

Arrays never change, so identity is enough. Their numbers are copied: a view would stop the user's
code from donating the array, and donation would delete an array that was merely held.
"""

from typing import Any
from weakref import ref

import numpy as np
from jax.extend.backend import backends

from tensorviz.core.dtypes import is_numeric
from tensorviz.tracing.backends.jax.compat import ARRAY, backends_are_initialized
from tensorviz.tracing.backends.jax.interop import JaxInterop
from tensorviz.tracing.model import Location, Step, Value
from tensorviz.tracing.record.recorder import Recorder
from tensorviz.tracing.record.table import ValueTable

__all__ = ["JaxArrays"]


def _live_arrays() -> list[Any]:
    """Asking a backend would start it, which code that never uses JAX must not pay for."""
    started = backends().values() if backends_are_initialized() else ()
    return [x for backend in started for x in backend.live_arrays()]


class JaxArrays(ValueTable):
    def __init__(self, recorder: Recorder) -> None:
        self.interop = JaxInterop(recorder)
        self.recording = True
        self._recorder = recorder
        self._hosted: dict[int, tuple[Value, ref[Any]]] = {}
        self._older = {id(x): ref(x) for x in _live_arrays()}

    def value(self, x: Any, location: Location, whole: bool = True) -> Value | None:
        """Give an array's value. With `whole`, numbers that were dropped are read again."""
        value = self.current(x)
        if value is None:
            return None if x.is_deleted() else self._first_use(x, location)
        if whole and not value.whole and self.recording and not x.is_deleted():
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
        elif (known := self._hosted.get(id(x))) and known[0].whole:
            return known[0]
        elif x.ndim:
            return self._host(x, self._from_host(x, location))
        else:
            number = np.asarray(x)[()]
        return self.interop.scalar(number, location, literal) or number

    def admit(self, x: Any, location: Location) -> Any:
        """Wrap a traced float in an array, so that a jaxpr's equations can recognise it by id."""
        if not getattr(x, "ndim", 0) and isinstance(value := self.operand(x, location), Value):
            with np.errstate(all="ignore"):
                x = np.array(x, x.dtype)
            self._host(x, value)
        return x

    def capture(self, x: Any) -> Value:
        # With XLA running, copying to the heap is faster than copying to slabs.
        return self._recorder.arrays.capture(np.asarray(x), slabs=False)

    def _first_use(self, x: Any, location: Location) -> Value:
        recorder, value = self._recorder, self.capture(x)
        if id(x) in self._older and self._older[id(x)]() is x:
            value.name = recorder.instrumenter.older_name(x) or ""
            recorder.emit(Step.input(location), value)
        elif source := self.interop.tensor(np.asarray(x), location):
            recorder.emit(Step.of(location, "jax.copy", source, hidden=True), value)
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
        """Remember JAX's own copy of a NumPy array, which each iteration of a loop uses again."""
        key, hosted = id(x), self._hosted
        hosted[key] = (value, ref(x, lambda _: hosted.pop(key, None)))
        return value
