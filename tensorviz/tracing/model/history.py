"""The steps of a run, in order: recent ones whole, and of older ones what still matters."""

import math
from array import array
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.errors import BadIndexError, NotKeptError
from tensorviz.core.sources.text import count_text
from tensorviz.ops.call import Relation
from tensorviz.tracing.model.lazy_steps import LazyStep, finished_step
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.peaks import measure, worst
from tensorviz.tracing.model.steps import NO_KEYWORDS, Step
from tensorviz.tracing.model.values import Value

__all__ = ["STEP_BYTES", "DroppedStep", "History", "Sketch", "worst"]

STEP_BYTES = 1000  # a step's own Python objects


class Sketch(NamedTuple):
    """What all the turns of a loop have in common at one step."""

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


class DroppedStep(Step):
    """A step of which only the place, the op and the first output's shape and peak are left."""

    def __init__(self, number: int, sketch: Sketch, peak: float) -> None:
        super().__init__(sketch.location, sketch.name, (), NO_KEYWORDS, ())
        self.number, self.phase, self.module = number, sketch.phase, sketch.module
        self.outputs = (Value(sketch.shape, sketch.dtype),)
        self.outputs[0]._peak = peak

    def relation(self, output: int = 0) -> Relation | None:
        raise NotKeptError(f"Step {self.number} was not kept. A larger memory= keeps more.")


class History(Sequence[Step]):
    """The steps that the user's code spells out, in run order.

    Every step, hidden or not, also has a serial. `window` holds the latest ones with their
    values, and `kept` the older ones that a NaN or Inf still in use passed through.
    """

    def __init__(self, memory: int) -> None:
        self.memory = memory
        self.weight = 0
        self.entries: list[Any] = []  # the window, in which a step may still be a draft
        self.start = 0  # the serial of the window's first step
        self.serial = 0  # of the next step
        self.kept: dict[int, Step] = {}
        self._built = 0  # the serial below which there are no drafts
        self._measured = 0  # the serial below which peaks have been looked for
        self._hidden_serials = array("q")
        self._hidden_numbers = array("q")
        self._sketches: dict[tuple[Any, ...], int] = {}
        self._sketch_list: list[Sketch] = []
        self._old_sketches = array("I")
        self._old_peaks = array("d")

    @property
    def window(self) -> list[Step]:
        for serial in range(max(self._built, self.start), self.serial):
            self._step(serial)
        self._built = self.serial
        return self.entries

    def since(self, serial: int) -> list[Step]:
        """Give the window's steps from a serial on."""
        return self.window[max(serial - self.start, 0) :]

    def add(self, step: Step) -> None:
        """Append a finished step."""
        serial = step.serial = self.serial
        step.number = serial - len(self._hidden_serials)
        if step.hidden:
            self._hidden_serials.append(serial)
            self._hidden_numbers.append(step.number)
        if self._built == serial:
            self._built += 1
        self.entries.append(step)
        self.serial = serial + 1
        self.weight += STEP_BYTES
        for value in step.inputs:
            value.seen = serial
        for value in step.outputs:
            value.maker = value.seen = serial

    def add_lazy(self, lazy_step: LazyStep, result: Value) -> None:
        """Append an op that has run. Its values learn that it used them once its step is made."""
        result.maker = self.serial
        self.entries.append(lazy_step + (result,))  # noqa: RUF005  # Twice as fast as unpacking.
        self.serial += 1
        self.weight += STEP_BYTES

    def maker(self, value: Value) -> Step | None:
        """Give the step that made a value, if it is still held."""
        return self._step(value.maker) if value.maker >= self.start else self.kept.get(value.maker)

    def held(self, wanted: Callable[[LazyStep], bool] | None = None) -> list[Step]:
        """Give every step that is still held, hidden ones too, oldest first.

        With `wanted`, a draft that it turns down is left out, which spares making its step.
        """
        recent = self._select(wanted, len(self.entries)) if wanted else self.window
        return [*self.kept.values(), *recent]

    def troubled(self) -> list[Step]:
        """Give the held steps, less most of those that had nothing to do with a NaN or Inf."""
        self.measure()
        return self.held(_is_troubled)

    def measure(self, count: int | None = None) -> None:
        """Find the peaks of the window's first steps, and bound those of hollow values."""
        entries = self.entries[max(self._measured - self.start, 0) : count]
        self._measured = max(self._measured, self.start) + len(entries)
        steps = [entry for entry in entries if type(entry) is not tuple]
        measure([entry[-1] for entry in entries if type(entry) is tuple])
        measure([value for step in steps for value in step.outputs])
        for step in steps:
            for value in step.outputs:
                if value.lazy:
                    parts = [step.inputs[0], value.patch] if value.patch else step.inputs
                    value.bound = worst(parts)

    def shift(self, count: int) -> list[Step]:
        """Take the oldest steps out of the window, and give the troubled ones.

        From now on they are listed by their sketch.
        """
        self.measure(count)
        troubled = self._select(_is_troubled, count)
        old = self.entries[:count]
        self._old_sketches.extend(self._sketch(old))
        self._old_peaks.extend(_peaks(old))
        del self.entries[:count]
        self.start += count
        return troubled

    def peaks(self) -> NDArray[np.float64]:
        """Give each step's largest magnitude, or NaN where an output has a NaN."""
        return np.concatenate([self._old_peaks, _peaks(self.entries)])

    def sketches(self) -> tuple[NDArray[np.int64], list[Sketch]]:
        """Give a number per step, and the distinct sketches that the numbers refer to."""
        numbers = np.array([*self._old_sketches, *self._sketch(self.entries)], np.int64)
        return numbers, self._sketch_list

    def __len__(self) -> int:
        return self.serial - len(self._hidden_serials)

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
        serial = number + bisect(self._hidden_numbers, number)
        if serial >= self.start:
            return self._step(serial)
        return self.kept.get(serial) or DroppedStep(
            number, self._sketch_list[self._old_sketches[number]], self._old_peaks[number]
        )

    def __repr__(self) -> str:
        return f"<{count_text(len(self), 'step')}>"

    def _step(self, serial: int) -> Step:
        step: Step = self.entries[serial - self.start]
        if isinstance(step, tuple):
            step = self.entries[serial - self.start] = finished_step(step)
            step.serial, step.number = serial, serial - bisect(self._hidden_serials, serial)
            for value in (*step.inputs, *step.outputs):
                if value.seen < serial:
                    value.seen = serial
        return step

    def _select(self, wanted: Callable[[LazyStep], bool], count: int) -> list[Step]:
        return [
            self._step(serial) if type(entry) is tuple else entry
            for serial, entry in enumerate(self.entries[:count], self.start)
            if type(entry) is not tuple or wanted(entry)
        ]

    def _sketch(self, entries: Sequence[Any]) -> list[int]:
        numbers, known = [], self._sketches
        for entry in entries:
            if type(entry) is tuple:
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


def _is_troubled(lazy_step: LazyStep) -> bool:
    for x in lazy_step:  # noqa: SIM110  # `any` takes three times as long.
        if type(x) is Value and not (x._peak or x.peak) < math.inf:
            return True
    return False


def _peaks(entries: Sequence[Any]) -> list[float]:
    return [
        entry[-1].peak if type(entry) is tuple else worst(entry.outputs)
        for entry in entries
        if type(entry) is tuple or not entry.hidden
    ]
