"""Plain records and ops' arguments as JSON, and back. Only the types listed here are ever made."""

import dataclasses
import json
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from tensorviz.core.dtypes import dtype_named, is_numeric
from tensorviz.ops import Call, Diagnosis, Operand
from tensorviz.ops.call import Unsaved
from tensorviz.tracing import model
from tensorviz.tracing.model.history import Sketch
from tensorviz.tracing.model.values import ViewRecipe, WriteRecipe

__all__ = ["Decoder", "Encoder"]

_RECORD_TYPES: Any = (
    *(model.Alias, model.Bits, model.Context, model.Hop, model.Iteration, model.Layout),
    *(model.Location, model.Origin, model.OriginKey, model.OriginMask, model.UserCall),
    *(Call, Diagnosis, Operand, Sketch, ViewRecipe, WriteRecipe),
)
_RECORDS = {cls.__name__: cls for cls in _RECORD_TYPES}
_FIELDS = {
    cls: getattr(cls, "_fields", None) or [field.name for field in dataclasses.fields(cls)]
    for cls in _RECORDS.values()
}
_ENUMS: dict[str, Any] = {
    "Doubt": model.Doubt,
    "StepKind": model.StepKind,
    "Storage": model.Storage,
}
_SCALAR_TYPES: list[type] = [bool, int, float, complex, *np.sctypeDict.values()]
_TYPES = {cls.__name__: cls for cls in _SCALAR_TYPES}
_LINES_BEFORE, _LINES_AFTER, _MOST_LINES = 2, 1, 2**24
_SHARED = (model.Location, model.Origin, model.UserCall)
_PLAIN = (type(None), bool, str)


class _NamedTuple(tuple[Any, ...]):
    """Stands for a framework's named tuple."""


class Encoder:
    """`objects` holds, as JSON text, everything that is referred to by number."""

    def __init__(self, number_of: Callable[[model.Step | model.Value], int]) -> None:
        self.objects: dict[str, int] = {}
        self.sources: list[dict[int, str]] = []  # per file, the lines near a location, by number
        self._files: dict[int, int] = {}
        self._number_of = number_of
        self._shared: dict[Hashable, tuple[int, object]] = {}

    def share(self, x: object, key: Hashable = None) -> int:
        """Give an object's number. It is encoded once for each `key`, by default its identity."""
        key = id(x) if key is None else key
        if key not in self._shared:
            self._shared[key] = self._add(self._encode(x)), x  # `x` is held so that its id lasts.
        return self._shared[key][0]

    def known(self, key: Hashable) -> int | None:
        return self._shared.get(key, (None,))[0]

    def __call__(self, x: object) -> Any:
        if type(x) in _PLAIN or (type(x) is int and abs(x) < 2**63):
            return x
        if type(x) in _SHARED:
            return ["ref", self.share(x)]
        return self._encode(x)

    def _add(self, encoded: object) -> int:
        text = json.dumps(encoded, separators=(",", ":"), allow_nan=False)
        return self.objects.setdefault(text, len(self.objects))

    def _source(self, location: model.Location) -> int:
        """The rest of a file is left out: it is never shown, and it may be private."""
        lines, (first, _, last, _) = location.lines, location.span
        if (number := self._files.setdefault(id(lines), len(self.sources))) == len(self.sources):
            self.sources.append({})
        shown = range(max(1, first - _LINES_BEFORE), min(len(lines), last + _LINES_AFTER) + 1)
        self.sources[number] |= {n: lines[n - 1] for n in shown}
        return number

    def _hop(self, hop: model.Hop) -> tuple[int, int, int]:
        """A path may be as long as the run, so its hops are plain numbers."""
        element = self.share((hop.index, hop.value), (hop.index, repr(hop.value)))
        return self._number_of(hop.step), self._number_of(hop.tensor), element

    def _encode(self, x: Any) -> Any:
        cls = type(x)
        if cls is model.Location:
            # Equal locations stay distinct, since origins are told apart by their identity.
            fields = {name: self(getattr(x, name)) for name in _FIELDS[cls] if name != "lines"}
            own = {"lines": ["source", self._source(x)], "heading": x.title}
            return ["Location", fields | own, len(self._shared)]
        if cls is model.Origin:
            fields = {name: self(getattr(x, name)) for name in _FIELDS[cls] if name != "path"}
            return ["Origin", fields | {"path": ["path", *chain(*map(self._hop, x.path))]}]
        if cls in _FIELDS:
            return [cls.__name__, {name: self(getattr(x, name)) for name in _FIELDS[cls]}]
        match x:
            case model.Value() | model.Step():
                return ["value" if isinstance(x, model.Value) else "step", self._number_of(x)]
            case Enum() if _ENUMS.get(cls.__name__) is cls:
                return [cls.__name__, x.name]
            case tuple() if names := getattr(x, "_fields", None) or getattr(x, "__dict__", None):
                return ["namedtuple", dict(zip(names, map(self, x), strict=False))]
            case list() | tuple():
                return ["list" if isinstance(x, list) else "tuple", *map(self, x)]
            case Mapping():
                return ["dict", *([self(key), self(item)] for key, item in x.items())]
            case slice() | range():
                return [cls.__name__, *map(self, (x.start, x.stop, x.step))]
        return self._atom(x)

    def _atom(self, x: Any) -> Any:
        match x:
            case np.ndarray() | np.generic() if is_numeric(x.dtype):
                shape = list(x.shape) if isinstance(x, np.ndarray) else None
                return ["array", _dtype_name(x.dtype), shape, x.tobytes().hex()]
            case np.dtype():
                return ["dtype", _dtype_name(x)]
            case Enum():
                return ["unsaved", type(x).__name__, x.name]
            case None | bool() | str():
                return x
            case int():
                return int(x) if abs(x) < 2**63 else ["int", hex(x)]
            case float():
                return float(x) if math.isfinite(x) else ["float", str(float(x))]
            case complex():
                return ["complex", self(x.real), self(x.imag)]
            case bytes():
                return ["bytes", x.hex()]
            case type() if _TYPES.get(x.__name__) is x:
                return ["type", x.__name__]
            case Unsaved():
                return ["unsaved", x.kind, x.name]
        if x is Ellipsis:
            return ["ellipsis"]
        name = getattr(x, "name", "") if type(x).__name__ == "Primitive" else ""
        return ["unsaved", type(x).__name__, name]


class Decoder:
    def __init__(
        self,
        objects: Sequence[Any],
        sources: Sequence[dict[str, str]],
        **records: Callable[..., Any],
    ) -> None:
        """`records` make a `step`, a `value` and a `path` from their numbers."""
        self._objects, self._made = objects, dict[int, Any]()
        self._makers: dict[str, Callable[..., Any]] = {
            "ref": self.shared,
            "source": cache(lambda number: _lines(sources[number])),
            **records,
            "list": lambda *items: [*map(self, items)],
            "tuple": lambda *items: tuple(map(self, items)),
            "dict": lambda *items: {self(key): self(item) for key, item in items},
            "namedtuple": self._named_tuple,
            "slice": lambda *bounds: slice(*map(self, bounds)),
            "range": lambda *bounds: range(*map(self, bounds)),
            "array": _array,
            "dtype": _dtype,
            "int": lambda text: int(text, 16),
            "float": float,
            "complex": lambda real, imag: complex(self(real), self(imag)),
            "bytes": bytes.fromhex,
            "type": _TYPES.__getitem__,
            "ellipsis": lambda: ...,
            "unsaved": Unsaved,
            **{name: cls.__getitem__ for name, cls in _ENUMS.items()},
        }

    def shared(self, number: int) -> Any:
        if number not in self._made:
            self._made[number] = self(self._objects[number])
        return self._made[number]

    def __call__(self, encoded: Any) -> Any:
        if type(encoded) is not list:
            return encoded
        tag, *parts = encoded
        if tag in _RECORDS:
            return _RECORDS[tag](**{name: self(x) for name, x in parts[0].items()})
        return self._makers[tag](*parts)

    def _named_tuple(self, fields: dict[str, Any]) -> _NamedTuple:
        made = _NamedTuple(map(self, fields.values()))
        vars(made).update(zip(fields, made, strict=True))
        return made


def _lines(saved: dict[str, str]) -> list[str]:
    count = min(max(map(int, saved), default=0), _MOST_LINES)
    return [saved.get(str(number), "\n") for number in range(1, count + 1)]


def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name if dtype.type.__module__ == "ml_dtypes" else dtype.str


def _dtype(name: str) -> np.dtype[Any]:
    return np.dtype(name) if name[0] in "<>|" else dtype_named(name)


def _array(dtype: str, shape: list[int] | None, data: str) -> Any:
    # `frombuffer` refuses a dtype that holds objects.
    numbers = np.frombuffer(bytes.fromhex(data), _dtype(dtype))
    return numbers[0] if shape is None else numbers.reshape(shape)
