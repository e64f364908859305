"""Turn a trace into the members of its file."""

import io
import json
import zlib
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

import numpy as np

from tensorviz.core.sources.text import count_text
from tensorviz.files.traces.codec import Encoder
from tensorviz.files.traces.numbers import Chunks
from tensorviz.files.traces.results import saved_result
from tensorviz.ops import Operand, registry
from tensorviz.tracing.analysis.broadcasts import suspect_broadcasts
from tensorviz.tracing.analysis.diagnosis import unexplained
from tensorviz.tracing.analysis.eviction import SMALL
from tensorviz.tracing.analysis.propagation import has_births
from tensorviz.tracing.analysis.trace import Trace
from tensorviz.tracing.model import Step, StepKind, Storage, Value
from tensorviz.tracing.model.history import tensors_of

__all__ = ["BROADCASTS", "NONFINITE", "SIDE_TABLES", "Members", "members_of"]

# A member's name, and the parts of its bytes.
Members = dict[str, Sequence[Any]]

NONFINITE, BROADCASTS = 1, 2  # the flags of a step
SIDE_TABLES = ("alive", "escaped", "handled", "origin_masks", "diagnoses", "unexplained")
_STEP_FIELDS = ("location", "name", "kind", "hidden", "doubt", "subject", "by_name", "context")
_RARE_STEP_FIELDS = ("iterations", "user_call", "alias", "gradients", "node")
_VALUE_FIELDS = ("shape", "dtype", "name", "names", "limits", "strides", "offset", "bound")
_RARE_VALUE_FIELDS = ("labels", "masks", "patch")
_PER_MEMBER = 400  # bytes of headers, in the zip, the array and the manifest
_SPARE, _LEAST_LIMIT = 2**10, 2**14


def members_of(trace: Trace) -> Members:
    """Give all but the manifest. Packed, they take no more than the trace's memory."""
    limit = max(trace.steps.memory, _LEAST_LIMIT)
    with np.errstate(all="ignore"):
        _check_births(trace)
        members = _Writer(trace).members()
        if _SPARE + sum(map(_size, members.values())) <= limit or _packed_size(members) <= limit:
            return members
        # Every step has a peak, however long the run. Only the timeline draws those of old ones.
        peaks = trace.steps.peaks()
        fractions, exponents = np.frexp(peaks)
        coarse = {"peaks.npy": _npy(np.ldexp(np.trunc(fractions * 256) / 256, exponents))}
        coarse = coarse if peaks.nbytes > limit / 4 else {}
        dropped, candidates = set[Value](), _least_needed(trace)
        while (excess := _packed_size(members := members | coarse) - limit) > 0:
            if not (more := _take(candidates, excess)):
                break
            members = _Writer(trace, dropped := dropped | more).members()
    return members


def _check_births(trace: Trace) -> None:
    """Run again each op that could be blamed, since a loaded trace cannot."""
    history = trace.steps
    for step in history.nonfinite() if history.rerun else ():
        if step.context.framework == "torch" and not step.doubt and has_births(step):
            unexplained(history, step)


def _least_needed(trace: Trace) -> Iterator[Value]:
    """Yield the values that may be left out: oldest first, and those near a NaN last."""
    values = dict.fromkeys(v for step in trace.steps.held() for v in tensors_of(step) if v.whole)
    near = {v for step in trace.steps.nonfinite() if _is_nonfinite(step) for v in tensors_of(step)}
    near.update(trace.results)
    ordered = sorted(values, key=lambda value: (value in near, value.dtype.kind in "biu"))
    return (value for value in ordered if value.size * value.dtype.itemsize > SMALL)


def _take(values: Iterator[Value], nbytes: int) -> set[Value]:
    taken = set()
    for value in values:
        taken.add(value)
        if (nbytes := nbytes - value.size * value.dtype.itemsize) < 0:
            break
    return taken


class _Writer:
    """Steps and values get their numbers as they are first mentioned, the held steps first."""

    def __init__(self, trace: Trace, dropped: set[Value] | None = None) -> None:
        self._trace, self._dropped = trace, dropped or set()
        self._steps: list[Step] = []
        self._values: list[Value] = []
        self._numbers: dict[Step | Value, int] = {}
        self._encode = Encoder(self._number)

    def members(self) -> Members:
        history = self._trace.steps
        self._trace.origins(), self._trace.origin()  # Asking may add to the side tables.
        held = history.held()
        for step in held:
            self._number(step)
        sketch_numbers, sketches = history.sketches()
        header = self._encode.share(self._header(len(held), sketches))
        steps, operands = self._step_rows()
        values, chunks = self._value_rows()
        tables: dict[str, np.ndarray[Any, Any]] = {
            "steps": np.array(steps, np.int64).reshape(-1, 6),
            "operands": np.array(operands, np.int64),
            "values": np.array(values, np.int64).reshape(-1, 8),
            "value_peaks": np.array([value.peak for value in self._values], np.float64),
            "hidden": np.array(history.hidden_numbers, np.int64),
            "sketches": sketch_numbers.astype(np.uint32),
            "peaks": history.peaks(),
        }
        sources, objects = json.dumps(self._encode.sources), ",\n".join(self._encode.objects)
        text = f'{{"trace":{header},\n"sources":{sources},\n"objects":[\n{objects}\n]}}'
        members: Members = {"objects.json": [text.encode()]}
        members |= {f"{name}.npy": _npy(table) for name, table in tables.items()}
        data = (np.frombuffer(chunk, np.uint8) for chunk in chunks.chunks)
        return members | {f"data/{n}.npy": _npy(chunk) for n, chunk in enumerate(data)}

    def _number(self, x: Step | Value) -> int:
        if (number := self._numbers.get(x)) is None:
            listed: list[Any] = self._values if isinstance(x, Value) else self._steps
            number = self._numbers[x] = len(listed)
            listed.append(x)
        return number

    def _header(self, held: int, sketches: object) -> dict[str, object]:
        trace, notes = self._trace, list(self._trace.notes)
        tables = trace.steps.tables
        if count := len(self._dropped):
            tensors = count_text(count, "tensor")
            notes.append(f"To fit in memory=, the file leaves out the numbers of {tensors}.")
        names = {step.name: step.kind for step in self._steps}
        return {
            "memory": trace.steps.memory,
            "serial": trace.steps.serial,
            "held": held,
            "sketches": sketches,
            "registered": [
                n for n, kind in names.items() if kind is StepKind.UNREGISTERED or registry.find(n)
            ],
            "notes": notes,
            "error": trace.error,
            "failed": trace.failed,
            **saved_result(trace),
            "results": trace.results,
            "ends": trace.ends,
            "origin": trace.origin(),
            "origins": trace.origins(),
            **{name: _needed(getattr(tables, name)) for name in SIDE_TABLES},
        }

    def _step_rows(self) -> tuple[list[int], list[int]]:
        rows: list[int] = []
        operands: list[int] = []
        broadcasts = {step for step, _ in suspect_broadcasts(self._trace.steps)}
        for step in self._steps:
            flags = NONFINITE * _is_nonfinite(step) + BROADCASTS * (step in broadcasts)
            rows += (
                step.serial,
                step.number,
                self._step_fields(step),
                flags,
                len(step.inputs),
                len(step.outputs),
            )
            operands += map(self._number, (*step.inputs, *step.outputs))
        return rows, operands

    def _step_fields(self, step: Step) -> int:
        """The iterations of a loop mostly have the same fields, which are then written once."""
        key = (
            *(step.location, step.name, step.kind, step.hidden, step.doubt, step.subject),
            *(step.by_name, step.context, step.iterations, id(step.user_call), id(step.alias)),
            *(
                *step.gradients,
                step.node,
                _key(step.args),
                (step.kwargs and _key(step.kwargs)) or None,
            ),
        )
        if (number := self._encode.known(key)) is not None:
            return number
        fields = {name: getattr(step, name) for name in (*_STEP_FIELDS, "args", "kwargs")}
        fields["kind"] = StepKind.OP if step.kind is StepKind.UNREGISTERED else step.kind
        return self._encode.share(fields | _present(step, _RARE_STEP_FIELDS), key)

    def _value_rows(self) -> tuple[list[int], Chunks]:
        recipes = [self._encode.share(v.recipe) if v.recipe else -1 for v in self._patched()]
        chunks = Chunks(v for v in self._values if v.whole and v not in self._dropped)
        rows: list[int] = []
        buffers: dict[int, int] = {0: 0}  # They are addresses, which say nothing to a reader.
        for value, recipe in zip(self._values, recipes, strict=True):
            chunk, start, strides = chunks.positions.get(value, (-1, 0, None))
            if value.whole and chunk < 0:
                value = copy(value)
                value.evict()
            buffer = buffers.setdefault(value.buffer, len(buffers))
            layout = self._encode.share(strides, ("strides", strides)) if strides else -1
            rows += (
                self._value_fields(value),
                value.maker,
                value.last_use,
                buffer,
                recipe,
                chunk,
                start,
                layout,
            )
        return rows, chunks

    def _patched(self) -> Iterator[Value]:
        """Yield every value, those too that are first mentioned meanwhile."""
        for value in self._values:
            if value.patch:
                self._number(value.patch)
            yield value

    def _value_fields(self, value: Value) -> int:
        masks = value.masks if value.storage is Storage.MASKS else None
        key: Any = (
            *(value.shape, value.dtype, value.name, value.names, value.limits, value.strides),
            *(value.offset, value.bound, value.storage, id(value.labels), value.patch),
            masks and tuple(masks.items()),
        )
        if (number := self._encode.known(key)) is not None:
            return number
        fields = {name: getattr(value, name) for name in (*_VALUE_FIELDS, "storage")}
        return self._encode.share(fields | _present(value, _RARE_VALUE_FIELDS), key)


def _key(x: Any) -> object:
    """Give what is equal only for arguments that are encoded alike."""
    cls = type(x)
    if cls is Operand:
        return int(x.position)
    if cls is tuple or cls is list:
        return (cls, *map(_key, x))
    if cls is dict:
        return (cls, *x, *map(_key, x.values()))
    if cls is slice:
        return (cls, *map(_key, (x.start, x.stop, x.step)))
    return (cls, x if cls is int or cls is str else x.hex() if cls is float else id(x))


def _present(record: object, names: Sequence[str]) -> dict[str, object]:
    found = {name: getattr(record, name) for name in names}
    return {name: x for name, x in found.items() if x is not None and x != ()}


def _is_nonfinite(step: Step) -> bool:
    return not all(value.finite for value in (*step.inputs, *step.outputs))


def _needed(table: Any) -> object:
    """A set of values matters only for those that may hold a NaN or Inf."""
    if not isinstance(table, set):
        return table
    return sorted((v for v in table if v.lazy or not v.finite), key=lambda value: value.maker)


def _npy(array: np.ndarray[Any, Any]) -> Sequence[Any]:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    return header.getvalue(), array.reshape(-1).view(np.uint8).data


def _size(parts: Sequence[Any]) -> int:
    return _PER_MEMBER + sum(map(len, parts))


def _packed_size(members: Members) -> int:
    tables = (parts for name, parts in members.items() if not name.startswith("data/"))
    packed = sum(_PER_MEMBER + len(zlib.compress(b"".join(parts), 1)) for parts in tables)
    return (
        _SPARE + packed + sum(_size(p) for name, p in members.items() if name.startswith("data/"))
    )
