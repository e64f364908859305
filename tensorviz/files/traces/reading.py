"""Turn the members of a trace file back into a trace. Steps and values are made when asked for."""

import contextlib
import io
import json
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorviz.ops.rules.aten
import tensorviz.ops.rules.jax
import tensorviz.ops.rules.tflite  # noqa: F401 (these register their rules, and import no framework)
from tensorviz.core.dtypes import is_numeric
from tensorviz.files.traces.codec import Decoder
from tensorviz.files.traces.writing import BROADCASTS, NONFINITE, SIDE_TABLES
from tensorviz.ops import registry
from tensorviz.ops.arguments import map_leaves
from tensorviz.tracing.analysis.trace import Trace
from tensorviz.tracing.model import History, Hop, Location, Origin, Step, StepKind, Storage, Value

__all__ = ["read_trace"]

Read = Callable[[str], bytes]
Blame = Callable[[], contextlib.AbstractContextManager[object]]

_MOST_ELEMENTS, _MOST_AXES = 2**44, 64
_STEP_ARGUMENTS = ("location", "name", "args", "kwargs", "kind", "hidden", "doubt")
_STEP_FIELDS = {
    "subject",
    "by_name",
    "context",
    "iterations",
    "user_call",
    "alias",
    "gradients",
    "node",
}
_VALUE_FIELDS = {
    "name",
    "names",
    "labels",
    "limits",
    "strides",
    "offset",
    "bound",
    "masks",
    "patch",
}


def read_trace(read: Read, blame: Blame = contextlib.nullcontext) -> Trace:
    """`read` gives a member's bytes. `blame` names the file in errors, which may come later."""
    with blame():
        return _SavedTrace(_Reader(read, blame))


class _Reader:
    def __init__(self, read: Read, blame: Blame) -> None:
        self.blame, self._read = blame, read
        contents = json.loads(read("objects.json"))
        records: Any = {"step": self.step, "value": self.value, "path": partial(_SavedPath, self)}
        self.decode = Decoder(contents["objects"], contents["sources"], **records)
        self.chunk = cache(lambda number: self.table(f"data/{number}", np.uint8))
        self.steps = self.table("steps", np.int64).reshape(-1, 6)
        self._values = self.table("values", np.int64).reshape(-1, 8)
        self._operands, self._peaks = (
            self.table("operands", np.int64),
            self.table("value_peaks", np.float64),
        )
        counts = self.steps[:, 4:].sum(axis=1)
        self._starts = np.cumsum(counts) - counts
        self._made_steps: dict[int, Step] = {}
        self._made_values: dict[int, Value] = {}
        self._check(counts)
        # Decoding the header makes steps, which need this part of it.
        fields = dict(contents["objects"][contents["trace"]][1:])
        self._registered = set(self.decode(fields["registered"]))
        self.header = self.decode.shared(contents["trace"])

    def table(self, name: str, dtype: Any) -> NDArray[Any]:
        data = self._read(f"{name}.npy")
        np.lib.format.read_magic(stream := io.BytesIO(data))
        stored = np.lib.format.read_array_header_1_0(stream)[2]
        _require(stored.newbyteorder("=") == dtype, f"{name} has the wrong type")
        return np.frombuffer(data, stored, offset=stream.tell())

    def step(self, number: int) -> Step:
        if number not in self._made_steps:
            with self.blame():
                self._made_steps[number] = self._make_step(number)
        return self._made_steps[number]

    def value(self, number: int) -> Value:
        if number not in self._made_values:
            self._made_values[number] = self._make_value(number)
        return self._made_values[number]

    def _check(self, counts: NDArray[Any]) -> None:
        """Every input must be older than its step, or a walk might never end."""
        operands, steps = self._operands, self.steps
        _require(
            steps[:, 4:].min(initial=0) >= 0 and counts.sum() == len(operands),
            "operands are missing",
        )
        _require(len(self._peaks) == len(self._values), "peaks are missing")
        _require(((operands >= 0) & (operands < len(self._values))).all(), "values are missing")
        serials, makers = np.repeat(steps[:, 0], counts), self._values[operands, 1]
        is_input = np.arange(len(operands)) < np.repeat(self._starts + steps[:, 4], counts)
        in_order = np.where(is_input, makers < serials, makers == serials) | (serials < 0)
        _require(in_order.all(), "its steps are out of order")

    def _make_step(self, row: int) -> Step:
        serial, number, shared, _, inputs, outputs = self.steps[row].tolist()
        fields, start = self.decode.shared(shared), self._starts[row]
        values = [*map(self.value, self._operands[start : start + inputs + outputs].tolist())]
        step = Step(**{name: fields[name] for name in _STEP_ARGUMENTS}, inputs=values[:inputs])
        _require(
            type(step.location) is Location and type(step.kind) is StepKind, "a step is malformed"
        )
        step.serial, step.number, step.outputs = serial, number, values[inputs:]
        for name in _STEP_FIELDS.intersection(fields):
            setattr(step, name, fields[name])
        if (
            step.kind is StepKind.OP
            and step.name in self._registered
            and not registry.find(step.name)
        ):
            step.kind = StepKind.UNREGISTERED
        return step

    def _make_value(self, number: int) -> Value:
        shared, maker, last_use, buffer, *place = self._values[number].tolist()
        fields = self.decode.shared(shared)
        value = _SavedValue(fields["shape"], fields["dtype"])
        sizes = len(value.shape) <= _MOST_AXES and min(value.shape, default=0) >= 0
        _require(sizes and value.size <= _MOST_ELEMENTS, "a tensor is too large")
        value.maker, value.last_use, value.buffer = maker, last_use, buffer
        value.reader, value.place, value.storage = self, place, Storage(fields["storage"])
        value.known_peak = None if value.lazy else float(self._peaks[number])
        for name in _VALUE_FIELDS.intersection(fields):
            setattr(value, name, fields[name])
        return value


class _SavedValue(Value):
    """Its numbers stay in the file until they are needed."""

    reader: _Reader
    place: list[int]  # its recipe, and then its chunk, start and strides

    @cached_property
    def recipe(self) -> Any:  # type: ignore[override]
        """A chain of recipes may be too long to decode by recursion."""
        with self.reader.blame():
            recipe = self.reader.decode.shared(self.place[0]) if self.place[0] >= 0 else None
            _require(
                not recipe or all(x.maker < self.maker for x in recipe.inputs),
                "a recipe is circular",
            )
        return recipe

    def _read(self) -> NDArray[Any]:
        _, chunk, start, strides = self.place
        with self.reader.blame():
            _require(is_numeric(self.dtype), "a tensor holds no numbers")
            steps = self.reader.decode.shared(strides) if strides >= 0 else None
            # NumPy refuses an array that would reach outside its buffer.
            return np.ndarray(self.shape, self.dtype, self.reader.chunk(chunk), start, steps)


class _SavedPath(Sequence[Hop]):
    """The verdict needs none of a path's hops, so each is made when it is asked for."""

    def __init__(self, reader: _Reader, *numbers: int) -> None:
        self._reader, self._hops = reader, np.array(numbers, np.int64).reshape(-1, 3)

    def __len__(self) -> int:
        return len(self._hops)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return tuple(map(self.__getitem__, range(len(self))[at]))
        (step, tensor, element), reader = self._hops[at].tolist(), self._reader
        with reader.blame():
            return Hop(reader.step(step), reader.value(tensor), *reader.decode.shared(element))

    def __repr__(self) -> str:
        return repr(self[:])


class _SavedSteps(Mapping[int, Step]):
    """The held steps, by serial."""

    def __init__(self, reader: _Reader) -> None:
        self._reader, rows = reader, reader.steps[: reader.header["held"]]
        self._serials, self._flags = np.ascontiguousarray(rows[:, 0]), rows[:, 3]
        _require((np.diff(self._serials, prepend=-1) > 0).all(), "its steps are out of order")

    def flagged(self, flag: int) -> list[Step]:
        return [*map(self._reader.step, np.flatnonzero(self._flags & flag).tolist())]

    def __getitem__(self, serial: int) -> Step:
        row = int(self._serials.searchsorted(serial))
        if row == len(self._serials) or self._serials[row] != serial:
            raise KeyError(serial)
        return self._reader.step(row)

    def __iter__(self) -> Iterator[int]:
        return map(int, self._serials)

    def __len__(self) -> int:
        return len(self._serials)


class _SavedHistory(History):
    """Its window is empty: every step is listed by its sketch, and the held ones are `kept`."""

    def __init__(self, reader: _Reader) -> None:
        header = reader.header
        super().__init__(header["memory"])
        self.start = self.serial = header["serial"]
        self.kept = self._steps = _SavedSteps(reader)  # type: ignore[assignment]
        self.hidden_numbers = array("q", reader.table("hidden", np.int64).astype("q").tobytes())
        numbers, peaks = reader.table("sketches", np.uint32), reader.table("peaks", np.float64)
        self._sketch_list = header["sketches"]
        self._old_sketches = array("I", numbers.astype("I").tobytes())
        self._old_peaks = array("d", peaks.astype("d").tobytes())
        complete = (
            len(self) == len(numbers) == len(peaks) and (numbers < len(self._sketch_list)).all()
        )
        _require(complete, "steps are missing")
        for name in SIDE_TABLES:
            getattr(self.tables, name).update(header[name])

    def nonfinite(self) -> list[Step]:
        return self._steps.flagged(NONFINITE)

    def broadcasting(self) -> list[Step]:
        return self._steps.flagged(BROADCASTS)


class _SavedTrace(Trace):
    """Its origins are those that were found before it was saved."""

    def __init__(self, reader: _Reader) -> None:
        header = self._header = reader.header
        notes, failed, error = header["notes"], header["failed"], header["error"]
        super().__init__(
            None, _SavedHistory(reader), header["results"], self._find, notes, failed, error
        )
        _require(
            all(type(origin) is Origin for origin in header["origins"]), "an origin is malformed"
        )
        del self.result
        vars(self).update(ends=header["ends"], _origin=header["origin"], _origins=header["origins"])

    @cached_property
    def result(self) -> Any:
        """Its tensors come back as read-only NumPy arrays, where the file has all of them."""
        arrays = set(self._header["arrays"])

        def load(x: Any) -> Any:
            if isinstance(x, Value) and x in arrays and (x.whole or x.recipe):
                numbers = x.load()[()]
                self.returned[id(numbers)] = numbers, x
                return numbers
            return x

        return map_leaves(load, self._header["result"])

    def _find(self, tensor: Any) -> Value | None:
        return self.returned.get(id(tensor), (tensor, None))[1]


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
