"""Find out where the numbers that JAX takes from NumPy, Python or PyTorch came from.

JAX casts and copies them before any primitive sees them. So the arguments of the user's calls are
noted here, and a primitive's operand is matched to one by its memory, or else by its numbers.
"""

import cmath
import sys
import traceback
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tensorviz.core.dtypes import Array
from tensorviz.core.stats.checks import peak
from tensorviz.ops import Operand
from tensorviz.tracing.instrument.callees import package_of
from tensorviz.tracing.instrument.type_kinds import FRAMEWORK, KIND, Kind, array_in, contents
from tensorviz.tracing.model import Location, Step, StepKind, Value
from tensorviz.tracing.record.dataframes import numbers_of
from tensorviz.tracing.record.matching import casts_to
from tensorviz.tracing.record.operands import Operands
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["JaxInterop", "is_jax"]


_MOST_OFFERS = 64
_DEEPEST = 3
_MOST_AXES = 64


class _Offer(NamedTuple):
    location: Location
    value: Value | None  # None for an array that no step has used yet
    array: "weakref.ref[Array] | None" = None


def is_jax(x: Any) -> bool:
    """Tell whether an object, a class or a function is JAX's own."""
    return package_of(x) in ("jax", "jaxlib")


class JaxInterop:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._tensors: deque[_Offer] = deque(maxlen=_MOST_OFFERS)
        self._scalars: deque[tuple[Location, Value]] = deque(maxlen=_MOST_OFFERS)

    def offer(self, location: Location, arguments: Iterable[Any], depth: int = 0) -> None:
        """Note the arguments of a call that JAX may be about to take in."""
        recorder = self._recorder
        for x in arguments:
            kind = KIND[type(x)]
            if kind is Kind.PLAIN or FRAMEWORK[type(x)] == "jax":
                continue
            if (array := array_in(x)) is not None:
                self._tensors.append(_Offer(location, recorder.current(array), weakref.ref(array)))
                value = recorder.current(array) if not array.ndim else None
            elif kind is Kind.SEQUENCE or kind is Kind.MAPPING:
                self.offer(location, contents(x, _MOST_OFFERS * (depth < _DEEPEST)), depth + 1)
                continue
            else:
                value = recorder.value(x, location)
            if value:
                self._add(location, value)

    def offer_list(self, location: Location, items: Any) -> None:
        """Note a nested list that JAX is about to make one array of, with NumPy's help."""
        try:
            array = np.array(items) if _is_plain_data(items) else None
        except ValueError:  # It is ragged.
            return
        if array is None or array.dtype.kind not in "fc":
            return
        operands = Operands(self._recorder, location)
        encoded = operands.encode(items)
        if isinstance(encoded, Operand):
            self._add(location, operands.inputs[0])
        else:
            step = Step(location, "numpy.array", (encoded,), inputs=operands.inputs, hidden=True)
            self._add(location, self._make(step, array))

    def returned(self, location: Location, source: Value, result: Any) -> None:
        """Record that a NumPy array or a float came from a JAX array with the same numbers."""
        recorder = self._recorder
        host = KIND[type(result)] in (Kind.ARRAY, Kind.SCALAR, Kind.FLOAT)
        if host and not recorder.current(result) and casts_to(source, np.asarray(result)):
            recorder.record(Step.of(location, "jax.convert_element_type", source), [result])

    def scalar(self, number: Any, location: Location, literal: bool) -> Value | None:
        """Find the traced scalar that equals this one. A `literal` is a constant of a jaxpr."""
        finite = cmath.isfinite(number)
        if finite and (literal or not self._scalars):
            return None
        for offered, value in reversed(self._scalars):
            here = offered.line == location.line and offered.file == location.file
            if finite and not here:
                break
            if casts_to(value, number) and (here or (not literal and _runs(offered))):
                return value
        library = None if finite or literal else self._recorder.library
        passed = library.step.inputs if library and _runs(library.step.location) else ()
        return next((value for value in passed if casts_to(value, number)), None)

    def tensor(self, numbers: Array, location: Location) -> Value | None:
        """Give the value of these numbers, if they came from a tensor that the trace can name."""
        recorder = self._recorder
        base: Any = numbers.base
        same_memory = type(base) is np.ndarray and _layout(base) == _layout(numbers)
        if same_memory and (recorder.current(base) or self._is_older(base)):
            return recorder.value(base, location)
        found = list(self._offered(numbers, location))
        if not found and not np.isfinite(peak(numbers)):
            found = list(self._in_reach(numbers, location))
        found = list(dict.fromkeys(found))
        if not found:
            return None
        if len(found) > 1 and not found[0].finite:
            step = Step(location, "jax.asarray", inputs=found, kind=StepKind.OPAQUE, hidden=True)
        elif found[0].dtype == numbers.dtype:
            return found[0]
        else:
            step = Step.of(location, "jax.convert_element_type", found[0])
        return self._make(step, numbers)

    def _offered(self, numbers: Array, location: Location) -> Iterator[Value]:
        """Give the matches among the arguments of the latest call that has any."""
        call = None
        for offer in reversed(self._tensors):
            if call is not None and offer.location is not call:
                return
            array = offer.array() if offer.array else None
            source = offer.value if array is None else array
            if source is not None and casts_to(source, numbers):
                yield offer.value if array is None else self._recorder.value(array, location)  # type: ignore[misc]
                call = offer.location
                if array is None:  # Earlier iterations of a loop may have passed the same numbers.
                    return

    def _in_reach(self, numbers: Array, location: Location) -> Iterator[Value]:
        recorder = self._recorder
        for x in [*(x for x, _ in recorder.arrays.known.live()), *recorder.instrumenter.older()]:
            array = numbers_of(x) if KIND[type(x)] is Kind.FOREIGN else array_in(x)
            if (
                array is not None
                and casts_to(array, numbers)
                and (v := recorder.value(x, location))
            ):
                yield v

    def _is_older(self, array: Array) -> bool:
        older_name = self._recorder.instrumenter.older_name
        return older_name(array) is not None or (
            array.base is not None and older_name(array.base) is not None
        )

    def _add(self, location: Location, value: Value) -> None:
        if value.shape:
            self._tensors.append(_Offer(location, value))
        else:
            self._scalars.append((location, value))

    def _make(self, step: Step, numbers: Array) -> Value:
        return self._recorder.emit(step, self._recorder.arrays.capture(numbers))


def _layout(array: Array) -> tuple[Any, ...]:
    return array.shape, array.strides, array.dtype


def _runs(location: Location) -> bool:
    """Tell whether the call at this location is still on the stack."""
    frames = traceback.walk_stack(sys._getframe())
    return any((f.f_code.co_filename, line) == (location.file, location.line) for f, line in frames)


def _is_plain_data(items: Any, depth: int = 0) -> bool:
    if KIND[type(items)] is Kind.SEQUENCE:
        return depth < _MOST_AXES and all(_is_plain_data(item, depth + 1) for item in items)
    return KIND[type(items)] in (Kind.FLOAT, Kind.SCALAR, Kind.ARRAY) or type(items) in (int, bool)
