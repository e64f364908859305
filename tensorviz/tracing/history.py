"""The steps of a run, in order: recent ones whole, and of older ones what still matters."""

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.errors import BadIndexError, NotKeptError
from tensorviz.core.text import count_text
from tensorviz.ops.call import Relation
from tensorviz.tracing.places import Place
from tensorviz.tracing.steps import NO_KEYWORDS, Step
from tensorviz.tracing.values import Value

__all__ = ["STEP_BYTES", "DroppedStep", "History", "Sketch", "worst"]

STEP_BYTES = 1000  # a step's own Python objects


def worst(values: Iterable[Value]) -> float:
    """Give NaN if any of the values has one, else their largest magnitude."""
    peaks = [value.peak for value in values]
    return math.nan if any(map(math.isnan, peaks)) else max(peaks, default=0.0)


class Sketch(NamedTuple):
    """What all the turns of a loop have in common at one step."""

    place: Place
    name: str
    phase: str
    module: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, step: Step) -> "Sketch":
        first = step.outputs[0]
        return cls(step.place, step.name, step.phase, step.module, first.shape, first.dtype)


class DroppedStep(Step):
    """A step of which only the place, the op and the first output's shape and peak are left."""

    def __init__(self, number: int, sketch: Sketch, peak: float) -> None:
        super().__init__(sketch.place, sketch.name, (), NO_KEYWORDS, ())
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
        self.window: list[Step] = []
        self.start = 0  # the serial of the window's first step
        self.kept: dict[int, Step] = {}
        self._listed: list[Step] = []
        self._sketches: dict[Sketch, int] = {}
        self._sketch_list: list[Sketch] = []
        self._old_sketches = array("I")
        self._old_peaks = array("d")
        self._old_serials = array("q")

    def add(self, step: Step) -> None:
        """Append a finished step."""
        serial = step.serial = self.start + len(self.window)
        self.window.append(step)
        self.weight += STEP_BYTES
        for value in step.inputs:
            value.seen = serial
        for value in step.outputs:
            value.maker = value.seen = serial
        step.number = len(self._old_serials) + len(self._listed)
        if not step.hidden:
            self._listed.append(step)

    def maker(self, value: Value) -> Step | None:
        """Give the step that made a value, if it is still held."""
        if value.maker >= self.start:
            return self.window[value.maker - self.start]
        return self.kept.get(value.maker)

    def held(self) -> list[Step]:
        """Give every step that is still held, hidden ones too, oldest first."""
        return [*self.kept.values(), *self.window]

    def shift(self, count: int) -> list[Step]:
        """Take the oldest steps out of the window, and list them from now on by their sketch."""
        old = self.window[:count]
        del self.window[:count]
        self.start += count
        listed = [step for step in old if not step.hidden]
        del self._listed[: len(listed)]
        self._old_sketches.extend(map(self._intern, listed))
        self._old_peaks.extend(worst(step.outputs) for step in listed)
        self._old_serials.extend(step.serial for step in listed)
        return old

    def peaks(self) -> NDArray[np.float64]:
        """Give each step's largest magnitude, or NaN where an output has a NaN."""
        return np.concatenate([self._old_peaks, [worst(step.outputs) for step in self._listed]])

    def sketches(self) -> tuple[NDArray[np.int64], list[Sketch]]:
        """Give a number per step, and the distinct sketches that the numbers refer to."""
        numbers = np.array([*self._old_sketches, *map(self._intern, self._listed)], np.int64)
        return numbers, self._sketch_list

    def __len__(self) -> int:
        return len(self._old_serials) + len(self._listed)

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
        if number >= len(self._old_serials):
            return self._listed[number - len(self._old_serials)]
        return self.kept.get(self._old_serials[number]) or DroppedStep(
            number, self._sketch_list[self._old_sketches[number]], self._old_peaks[number]
        )

    def __repr__(self) -> str:
        return f"<{count_text(len(self), 'step')}>"

    def _intern(self, step: Step) -> int:
        sketch = Sketch.of(step)
        number = self._sketches.setdefault(sketch, len(self._sketches))
        if number == len(self._sketch_list):
            self._sketch_list.append(sketch)
        return number
