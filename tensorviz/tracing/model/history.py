"""The steps of a run, in order: recent ones whole, and of older ones what still matters."""

import math
from array import array
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast, overload

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.errors import BadIndexError
from tensorviz.core.sources.text import count_text
from tensorviz.tracing.model.context import Context
from tensorviz.tracing.model.lazy_steps import LazyOp, LazyStep, finished_step
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.side_tables import SideTables
from tensorviz.tracing.model.steps import Step, StepKind
from tensorviz.tracing.model.values import Bits, Value, measure, worst

__all__ = ["STEP_BYTES", "History", "Sketch", "tensors_of"]

STEP_BYTES = 1000  # a step's own Python objects


class Sketch(NamedTuple):
    """What is left of an evicted step, and what the iterations of a loop have in common there."""

    location: Location
    name: str
    phase: str
    module: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, step: Step) -> "Sketch":
        first = step.outputs[0]
        return cls(step.location, step.name, step.phase, step.module, first.shape, first.dtype)

    def step(self, number: int, peak: float) -> Step:
        """Make a stand-in for the evicted step."""
        step, value = (
            Step(self.location, self.name, kind=StepKind.EVICTED),
            Value(self.shape, self.dtype),
        )
        step.number, step.context, step.outputs = (
            number,
            Context("", self.module, self.phase),
            (value,),
        )
        value.known_peak = peak
        value.discard()
        return step


class History(Sequence[Step]):
    """The steps that the user's code spells out, in run order.

    Every step, hidden or not, also has a serial. `window` holds the latest ones with their
    values, and `kept` the older ones that a NaN or Inf still in use passed through.
    """

    def __init__(self, memory: int) -> None:
        self.memory = memory
        self.weight = 0  # the bytes in use
        self.tables = SideTables()
        # While the framework is at hand, this runs an op again to fill `tables.unexplained`.
        self.rerun: Callable[[Step], list[Bits] | None] | None = None
        self.entries: list[Step | LazyStep] = []  # the window
        self.start = 0  # the serial of the window's first step
        self.serial = 0  # of the next step
        self.kept: dict[int, Step] = {}
        self.hidden_numbers = array("q")  # for each hidden step, the number of the next listed one
        self._hidden_serials = array("q")
        self._built = 0  # the serial below which no step is lazy
        self._measured = 0  # the serial below which peaks have been looked for
        self._sketches: dict[tuple[object, ...], int] = {}
        self._sketch_list: list[Sketch] = []
        self._old_sketches = array("I")
        self._old_peaks = array("d")

    @property
    def window(self) -> list[Step]:
        for serial in range(max(self._built, self.start), self.serial):
            self._step(serial)
        self._built = self.serial
        return cast(list[Step], self.entries)

    def since(self, serial: int) -> list[Step]:
        """Give the window's steps from a serial on."""
        return self.window[max(serial - self.start, 0) :]

    def add(self, step: Step, outputs: Sequence[Value]) -> None:
        """Append a step that has run."""
        step.outputs = outputs
        serial = step.serial = self.serial
        step.number = serial - len(self._hidden_serials)
        if step.hidden:
            self._hidden_serials.append(serial)
            self.hidden_numbers.append(step.number)
        if self._built == serial:
            self._built += 1
        self.entries.append(step)
        self.serial = serial + 1
        self.weight += STEP_BYTES
        for value in step.inputs:
            value.last_use = serial
        for value in step.outputs:
            value.maker = value.last_use = serial

    def add_lazy(self, op: LazyOp, result: Value) -> None:
        """Append an op that has run. Its inputs' `last_use` is set once its step is made."""
        result.maker = self.serial
        self.entries.append(op + (result,))  # noqa: RUF005  # Twice as fast as unpacking.
        self.serial += 1
        self.weight += STEP_BYTES

    def charge(self, nbytes: int) -> None:
        """Count memory that the trace now holds. Only eviction lowers the count."""
        self.weight += nbytes

    def holds(self, serial: int) -> bool:
        return serial >= self.start or serial in self.kept

    def maker(self, value: Value) -> Step | None:
        """Give the step that made a value, if it is still held."""
        return self._step(value.maker) if value.maker >= self.start else self.kept.get(value.maker)

    def held(self) -> list[Step]:
        """Give every step that is still held, hidden ones too, oldest first."""
        return [*self.kept.values(), *self.window]

    def nonfinite(self) -> list[Step]:
        """Give the held steps that used or made a NaN or Inf, and perhaps others."""
        self.measure()
        return [*self.kept.values(), *self._select(_is_nonfinite, len(self.entries))]

    def broadcasting(self) -> list[Step]:
        """Give the held steps that take two tensors of different ranks, and perhaps others."""
        return [*self.kept.values(), *self._select(_may_broadcast, len(self.entries))]

    def measure(self, count: int | None = None) -> None:
        """Find the peaks of the window's first steps, and upper bounds for lazy values."""
        entries = self.entries[max(self._measured - self.start, 0) : count]
        self._measured = max(self._measured, self.start) + len(entries)
        steps = [entry for entry in entries if isinstance(entry, Step)]
        measure([entry[-1] for entry in entries if type(entry) is tuple])
        measure([value for step in steps for value in step.outputs])
        for step in steps:
            for value in step.outputs:
                if value.lazy:
                    parts = [step.inputs[0], value.patch] if value.patch else step.inputs
                    value.bound = worst(parts)

    def newest(self, room: float) -> tuple[int, int, set[Value]]:
        """Find the newest steps that fit in `room` bytes.

        Give the number of older steps in the window, and the weight and the values of the newest.
        """
        weight, counted, count = 0, set[Value](), len(self.entries)
        for entry in reversed(self.entries):
            more, serial = STEP_BYTES, self.start + count - 1
            for x in entry if isinstance(entry, tuple) else tensors_of(entry):
                if isinstance(x, Value) and x not in counted:
                    counted.add(x)
                    more += x.weight
                    if x.last_use < serial:  # A lazy step has not set it.
                        x.last_use = serial
            if weight + more > room:
                break
            weight += more
            count -= 1
        return count, weight, counted

    def shift(self, count: int) -> list[Step]:
        """Take the oldest steps out of the window, and give those that `nonfinite` would.

        From now on they are listed by their sketch.
        """
        self.measure(count)
        nonfinite = self._select(_is_nonfinite, count)
        old = self.entries[:count]
        self._old_sketches.extend(self._sketch(old))
        self._old_peaks.extend(_peaks(old))
        del self.entries[:count]
        self.start += count
        return nonfinite

    def peaks(self) -> NDArray[np.float64]:
        """Give each step's largest magnitude, or NaN where an output has a NaN."""
        return np.concatenate([self._old_peaks, _peaks(self.entries)])

    def sketches(self) -> tuple[NDArray[np.int64], list[Sketch]]:
        """Give a number per step, and the distinct sketches that the numbers refer to."""
        numbers = np.array([*self._old_sketches, *self._sketch(self.entries)], np.int64)
        return numbers, self._sketch_list

    def __len__(self) -> int:
        return self.serial - len(self.hidden_numbers)

    def __iter__(self) -> Iterator[Step]:
        return map(self.__getitem__, range(len(self)))

    @overload
    def __getitem__(self, number: int) -> Step: ...

    @overload
    def __getitem__(self, number: slice) -> list[Step]: ...

    def __getitem__(self, number: int | slice) -> Step | list[Step]:
        if isinstance(number, slice):
            return [self[n] for n in range(len(self))[number]]
        if not -len(self) <= number < len(self):
            raise BadIndexError(
                f"There is no step {number}: the trace has {count_text(len(self), 'step')}."
            )
        number %= len(self)
        serial = number + bisect(self.hidden_numbers, number)
        if serial >= self.start:
            return self._step(serial)
        sketch = self._sketch_list[self._old_sketches[number]]
        return self.kept.get(serial) or sketch.step(number, self._old_peaks[number])

    def __repr__(self) -> str:
        return f"<{count_text(len(self), 'step')}>"

    def _step(self, serial: int) -> Step:
        step = self.entries[serial - self.start]
        if isinstance(step, tuple):
            step = self.entries[serial - self.start] = finished_step(step)
            step.serial, step.number = serial, serial - bisect(self._hidden_serials, serial)
            for value in (*step.inputs, *step.outputs):
                if value.last_use < serial:
                    value.last_use = serial
        return step

    def _select(self, wanted: Callable[[LazyStep], bool], count: int) -> list[Step]:
        return [
            self._step(serial) if isinstance(entry, tuple) else entry
            for serial, entry in enumerate(self.entries[:count], self.start)
            if not isinstance(entry, tuple) or wanted(entry)
        ]

    def _sketch(self, entries: Sequence[Step | LazyStep]) -> list[int]:
        numbers, known = [], self._sketches
        for entry in entries:
            if isinstance(entry, tuple):
                key = (entry[0].location, entry[1], "forward", "", entry[-1].shape, entry[-1].dtype)
            elif entry.hidden:
                continue
            else:
                key = Sketch.of(entry)
            if (number := known.get(key)) is None:
                number = known[key] = len(known)
                self._sketch_list.append(Sketch(*key))
            numbers.append(number)
        return numbers


def tensors_of(step: Step) -> Sequence[Value]:
    """Give all the values that a step holds."""
    patch = step.outputs[0].patch if step.outputs else None
    return [*step.inputs, *step.outputs, patch] if patch else [*step.inputs, *step.outputs]


def _is_nonfinite(lazy: LazyStep) -> bool:
    for x in lazy:  # noqa: SIM110  # `any` takes three times as long.
        if type(x) is Value and not (x.known_peak or x.peak) < math.inf:
            return True
    return False


def _may_broadcast(lazy: LazyStep) -> bool:
    _, _, first, second, *_ = cast(Sequence[object], lazy)
    if type(first) is not Value or type(second) is not Value or second is lazy[-1]:
        return False
    return 0 < len(first.shape) != len(second.shape) > 0


def _peaks(entries: Sequence[Step | LazyStep]) -> list[float]:
    return [
        entry[-1].peak if isinstance(entry, tuple) else worst(entry.outputs)
        for entry in entries
        if isinstance(entry, tuple) or not entry.hidden
    ]
