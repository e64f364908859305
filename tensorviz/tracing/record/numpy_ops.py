"""Record the NumPy and Python ops that have a rule."""

import cmath
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.dtypes import is_numeric
from tensorviz.ops import meaning
from tensorviz.tracing.instrument.type_kinds import KIND, TENSORS, Kind, array_in
from tensorviz.tracing.model import NO_KEYWORDS, OPERAND, Location, Step, Value
from tensorviz.tracing.model.lazy_steps import VIEWING
from tensorviz.tracing.record.backend import Arguments, Finish, Keywords
from tensorviz.tracing.record.floats import is_shared
from tensorviz.tracing.record.operands import Operands
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["NumpyOps"]

_FEW = 256
_FIRST_PARAMETERS = ("a", "arr", "dst", "x")  # of the functions that write to their first argument


class NumpyOps:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._arrays = recorder.arrays

    def begin(self, location: Location, name: str, args: Arguments, kwargs: Keywords) -> Finish:
        """Record a call's operands, and give a function that records its result."""
        operands = Operands(self._recorder, location)
        # A random generator's method has the generator before the array that it may write to.
        given = [*args[:2], *(kwargs[key] for key in _FIRST_PARAMETERS if key in kwargs)]
        first = next((x for x in given if KIND[type(x)] is not Kind.OTHER), None)
        viewed = array_in(first) if name in VIEWING and args else None
        encoded = [operands.encode(x, viewed is None or x is not first) for x in args]
        keywords = {key: operands.encode(x) for key, x in kwargs.items()} if kwargs else NO_KEYWORDS
        step = operands.step(name, tuple(encoded), keywords)
        if viewed is None:
            return partial(self.finish, step, first)
        return partial(self._finish_view, step, viewed)

    def begin_assignment(
        self, location: Location, array: NDArray[Any], key: Any, value: Any
    ) -> Finish:
        operands = Operands(self._recorder, location)
        args = (operands.encode(array, whole=False), operands.encode(key), operands.encode(value))
        step = operands.step("numpy.setitem", args, NO_KEYWORDS)
        return partial(self.finish_assignment, step, array, key)

    def begin_consuming(
        self, location: Location, name: str, args: Arguments, kwargs: Keywords
    ) -> tuple[Finish, Iterator[Any]]:
        """Begin a call such as `sum(generator)`. Each item is recorded as the op takes it."""
        operands = Operands(self._recorder, location)
        items: list[Any] = []

        def note(item: Any) -> Any:
            items.append(operands.encode(item, depth=1))
            return item

        def finish(result: Any) -> None:
            self.finish(operands.step(name, (items, *rest), keywords), None, result)

        rest = [operands.encode(x) for x in args[1:]]
        keywords = {key: operands.encode(x) for key, x in kwargs.items()}
        return finish, map(note, args[0])

    def finish(self, step: Step, first: Any, result: Any) -> None:
        """Record a result. An op that gives none has written to its first argument."""
        step.by_name = True
        results: Any = (result,)
        if step.name == "builtins.float" or meaning(step.name) == "load":
            self._recorder.doubt_reading(step)
        if step.name == "numpy.ndarray.tolist":
            self._finish_list(step, np.asarray(first), result)
            return
        if result is None:
            results = (first,) if KIND[type(first)] in TENSORS else ()
        elif isinstance(result, tuple | list):
            results = result if step.inputs or step.name.startswith("numpy.") else ()
        elif KIND[type(result)] is Kind.FLOAT:
            of_note = step.inputs or not cmath.isfinite(result)
            results = results if of_note and not is_shared(result) else ()
        self._recorder.record(step, results)

    def take(self, location: Location, source: Value, index: tuple[int, ...], element: Any) -> None:
        """Note that a scalar is an element of a tensor, though no subscript says so."""
        step = Step(
            location, "numpy.getitem", (OPERAND(0), index), NO_KEYWORDS, (source,), hidden=True
        )
        self._recorder.record(step, (element,))

    def _finish_view(self, step: Step, source: NDArray[Any], result: Any) -> None:
        if (array := array_in(result)) is None:
            self.finish(step, None, result)
        else:
            self._add(step, array, self._arrays.capture_view(array, source, step.inputs[0]))

    def finish_assignment(self, step: Step, array: NDArray[Any], key: Any, result: None) -> None:
        step.by_name = True
        self._add(step, array, self._arrays.capture_write(array, step, key))

    def _add(self, step: Step, array: NDArray[Any], value: Value) -> None:
        """Finish a step whose one output is an array."""
        self._arrays.bind(array, self._recorder.emit(step, value), step.location)
        self._recorder.settle(step)

    def _finish_list(self, step: Step, array: NDArray[Any], result: Any) -> None:
        """Follow the floats that `tolist` gives: all of a few, or else the non-finite ones."""
        if not is_numeric(array.dtype):
            return
        self._recorder.emit(step, self._arrays.capture(array))
        self._recorder.settle(step)
        if array.dtype.kind not in "biu":
            for index in np.argwhere(~np.isfinite(array) | (array.size <= _FEW)).tolist():
                element = result
                for position in index:
                    element = element[position]
                self.take(step.location, step.outputs[0], tuple(index), element)
