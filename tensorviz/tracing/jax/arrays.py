"""The value of each live JAX array.

Arrays never change, so identity is enough. Their numbers are copied: a view would stop the user's
code from donating the array, and donation would delete an array that was merely held.
"""

from typing import Any
from weakref import ref

import jax
import numpy as np

from tensorviz.core.dtypes import is_numeric
from tensorviz.tracing.jax.crossing import Crossings
from tensorviz.tracing.places import Place
from tensorviz.tracing.recorder import Recorder
from tensorviz.tracing.steps import InputStep
from tensorviz.tracing.values import Value

__all__ = ["ARRAY", "JaxArrays"]

ARRAY: type = jax._src.array.ArrayImpl

_FEWEST_PRUNED = 2**12


class JaxArrays:
    def __init__(self, recorder: Recorder) -> None:
        self.crossings = Crossings(recorder)
        self.recording = True
        self._recorder = recorder
        self._known: dict[int, Value] = {}
        self._hosted: dict[int, tuple[ref[Any], Value]] = {}
        self._older = {id(x): ref(x) for x in jax.live_arrays()}
        self._prune_at = _FEWEST_PRUNED

    def current(self, x: Any) -> Value | None:
        """Give the value that an array is known to hold."""
        value = self._known.get(id(x))
        return value if value is not None and (live := value.live) and live() is x else None

    def value(self, x: Any, place: Place, whole: bool = True) -> Value | None:
        """Give an array's value. With `whole`, numbers that were dropped are read again."""
        value = self.current(x)
        if value is None:
            return None if x.is_deleted() else self._meet(x, place)
        if value.data is None and whole and self.recording and not x.is_deleted():
            arrays = self._recorder.arrays
            value.refill(fresh := self.capture(x))
            if fresh in arrays.borrowed:
                arrays.borrowed.append(value)
        return value

    def operand(self, x: Any, place: Place, literal: bool = False) -> Any:
        """Give a value for a primitive's operand, or a number, or `None` for a key or a token."""
        if type(x) is ARRAY:
            return self.value(x, place)
        if isinstance(x, np.ndarray) and x.ndim:
            return self._from_host(x, place) if is_numeric(x.dtype) else None
        if isinstance(x, float | complex):
            number = float(x) if isinstance(x, float) else complex(x)
        elif isinstance(x, int):
            return x if type(x) is bool else int(x)
        elif isinstance(x, np.ndarray | np.generic) and is_numeric(x.dtype):
            number = np.asarray(x)[()]
        else:
            return None
        with np.errstate(all="ignore"):
            return self.crossings.scalar(number, place, literal) or number

    def capture(self, x: Any) -> Value:
        return self._recorder.arrays.capture(np.asarray(x))

    def bind(self, x: Any, value: Value) -> None:
        value.live = ref(x)
        self._known[id(x)] = value
        if len(self._known) > self._prune_at:
            self._known = {key: each for key, each in self._known.items() if each.alive}
            self._prune_at = _FEWEST_PRUNED + 2 * len(self._known)

    def _meet(self, x: Any, place: Place) -> Value:
        recorder, value = self._recorder, self.capture(x)
        if id(x) in self._older and self._older[id(x)]() is x:
            value.name = recorder.instrumenter.older_name(x) or ""
            step = InputStep(place, None)
            step.outputs = (value,)
            recorder.history.add(step)
        elif source := self.crossings.tensor(np.asarray(x), place):
            self.crossings.copy(source, value, place)
        else:
            recorder.introduce(x, value, place)
        self.bind(x, value)
        return value

    def _from_host(self, x: Any, place: Place) -> Value:
        """A jaxpr's constant comes again on each turn of a loop, so it is looked up only once."""
        held, value = self._hosted.get(id(x), (None, None))
        if held is not None and value is not None and held() is x and value.data is not None:
            return value
        value = self.crossings.tensor(x, place)
        if value is None:
            value = self.capture(x)
            self._recorder.introduce(x, value, place)
        hosted = self._hosted
        hosted[id(x)] = (ref(x, lambda _, key=id(x): hosted.pop(key, None)), value)  # type: ignore[misc]
        return value
