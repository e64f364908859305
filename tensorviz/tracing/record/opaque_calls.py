"""A call into a library: one step, from the tensors that went in to those that came out."""

import cmath
import sys
import weakref
from collections.abc import Iterable, Iterator
from itertools import islice
from types import FrameType
from typing import Any

from tensorviz.tracing.analysis.heuristics import OUTPUT_KEYWORDS
from tensorviz.tracing.instrument.type_kinds import (
    KIND,
    TENSORS,
    Kind,
    array_in,
    contents,
    is_stateless,
)
from tensorviz.tracing.model import OPERAND, Doubt, Location, Step, StepKind, Value
from tensorviz.tracing.record.backend import Arguments, Keywords
from tensorviz.tracing.record.dataframes import numbers_of
from tensorviz.tracing.record.floats import is_shared
from tensorviz.tracing.record.operands import Operands
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["OpaqueCall"]

_MOST_ITEMS = 256  # per container, so that a call's cost does not grow with its arguments
_DEEPEST = 3


class OpaqueCall:
    """Begun before the call, and called with its result."""

    def __init__(
        self,
        recorder: Recorder,
        location: Location,
        name: str,
        args: Arguments,
        kwargs: Keywords,
        whole: bool = True,
    ) -> None:
        self._recorder = recorder
        self._inputs: list[Value] = []
        self._passed: dict[int, tuple[Any, Value]] = {}
        self._owners: list[Any] = []
        self._unsearched: list[Any] = []
        self._returned: int | None = None
        self._whole = whole
        # Comparing bytes would miss a NaN that is written over a NaN.
        self._outputs = {id(kwargs[key]) for key in OUTPUT_KEYWORDS if key in kwargs}
        self.step = recorder.running = Step(location, name, (), {}, self._inputs, StepKind.OPAQUE)
        self.step.by_name = True
        self.step.args = tuple(self._argument(x) for x in args)
        self.step.kwargs = {key: self._argument(x) for key, x in kwargs.items()}
        recorder.libraries.append(weakref.ref(self, recorder.libraries.remove))

    def note_return(self, result: Any, frame: FrameType) -> None:
        """Take a bad result that a callback hands to the library as one more input."""
        caller = frame.f_back
        if caller is None or self._recorder.user_code[caller.f_code.co_filename]:
            return
        for x in _tensors([result], _MOST_ITEMS):
            if (value := self._recorder.current(x)) and not value.finite:
                # The first is the likeliest cause. After it, one NaN and one Inf are enough.
                kinds = {cmath.isnan(each.peak) for each in self._inputs[self._returned or 0 :]}
                if self._returned is None or cmath.isnan(value.peak) not in kinds:
                    self._returned = len(self._inputs) if self._returned is None else self._returned
                    self._inputs.append(value)

    def __call__(self, result: Any) -> None:
        recorder = self._recorder
        self._end()
        made = {id(x): x for x in _tensors([result], sys.maxsize) if self._is_new(x, x is result)}
        made |= {id(x): x for x in _tensors(self._owners, _MOST_ITEMS) if self._is_new(x, False)}
        written = [x for x, value in self._passed.values() if self._wrote(x, value, result)]
        if self._unsearched and any(map(self._is_bad, made.values())):
            self._search_further()
        recorder.doubt_reading(self.step)
        recorder.record(self.step, [*made.values(), *written])
        if not self.step.outputs:
            recorder.tables.escaped.update(self._inputs)
            recorder.note_lost(self.step)

    def lend(self) -> None:
        """End a call that gives an iterator over its arguments, whose items we do not see."""
        self._end()
        self._recorder.running = None
        self._recorder.note_lost(self.step)

    def _end(self) -> None:
        libraries = self._recorder.libraries
        libraries[:] = [call for call in libraries if call() is not self]

    def _argument(self, x: Any) -> Any:
        kind, recorder, location = KIND[type(x)], self._recorder, self.step.location
        if kind is Kind.PLAIN or is_shared(x):
            return x
        if kind is Kind.SEQUENCE and len(x) <= _MOST_ITEMS and _is_flat(x):
            return Operands(recorder, location, self._inputs).encode(x)
        if value := recorder.value(x, location, self._whole):
            return self._add(x, value)
        if kind is Kind.FLOAT:
            return x
        if kind is Kind.SEQUENCE or kind is Kind.MAPPING:
            self._look_in_container(x)
        else:
            self._look_in_object(x)
        return ...

    def _look_in_container(self, container: Any) -> None:
        for x in _tensors([container], _MOST_ITEMS):
            if value := self._recorder.value(x, self.step.location):
                self._add(x, value)
        if not _is_searched(container):
            self._unsearched.append(container)
            self._doubt(container)

    def _is_bad(self, x: Any) -> bool:
        value = self._recorder.capture(x)
        return value is not None and not value.finite

    def _search_further(self) -> None:
        """Add the non-finite tensors of long arguments as inputs, now that the result has some."""
        known = filter(None, map(self._recorder.current, _tensors(self._unsearched, sys.maxsize)))
        self._inputs += islice((value for value in known if not value.finite), _MOST_ITEMS)

    def _look_in_object(self, owner: Any) -> None:
        """What an object holds is not read again at each call: it may be a whole data set."""
        for x in _tensors([owner], _MOST_ITEMS):
            if self._is_known(x) and (value := self._recorder.value(x, self.step.location, False)):
                self._inputs.append(value)
        if not is_stateless(owner):
            self._owners.append(owner)
            self._doubt(owner)

    def _doubt(self, x: Any) -> None:
        self.step.doubt, self.step.subject = Doubt.IN_OBJECT, type(x).__name__

    def _add(self, x: Any, value: Value) -> Any:
        self._inputs.append(value)
        self._passed[id(x)] = (x, value)
        return OPERAND(len(self._inputs) - 1)

    def _is_known(self, x: Any) -> bool:
        """A view of a known array needs no step: its elements are that array's."""
        if self._recorder.current(x):
            return True
        return KIND[type(x)] is Kind.ARRAY and self._recorder.arrays.shares_known_memory(x)

    def _is_new(self, x: Any, is_result: bool) -> bool:
        if id(x) in self._passed or self._is_known(x):
            return False
        if KIND[type(x)] is not Kind.FLOAT:
            return self._recorder.instrumenter.older_name(x) is None
        return not is_shared(x) and (not cmath.isfinite(x) or (is_result and bool(self._inputs)))

    def _wrote(self, x: Any, value: Value, result: Any) -> bool:
        if not self._whole or self._recorder.current(x) is not value:
            return False
        numbers = array_in(x)
        if KIND[type(x)] is Kind.FOREIGN and (result is None or result is x):  # `inplace=True`
            numbers = numbers_of(x)
        if numbers is None:
            return False
        resized = numbers.shape != value.shape
        return resized or id(x) in self._outputs or self._recorder.arrays.changed(numbers, value)


def _tensors(objects: Iterable[Any], most: int, depth: int = 0) -> Iterator[Any]:
    """Yield the tensors and floats in containers and attributes, a few levels deep."""
    for x in objects:
        kind = KIND[type(x)]
        if kind in TENSORS or kind is Kind.FLOAT:
            yield x
        elif kind is not Kind.PLAIN and kind is not Kind.FRAMEWORK and depth < _DEEPEST:
            inner = most if depth == 0 or kind is Kind.SEQUENCE else _MOST_ITEMS
            yield from _tensors(contents(x, inner), inner, depth + 1 + (kind is Kind.OTHER))


def _is_searched(x: Any, depth: int = 0) -> bool:
    """Tell whether `_tensors` finds all the numbers that an argument can hold."""
    kind = KIND[type(x)]
    if kind is Kind.SEQUENCE or kind is Kind.MAPPING:
        in_reach = depth < _DEEPEST and len(x) <= _MOST_ITEMS
        return in_reach and all(_is_searched(item, depth + 1) for item in contents(x, _MOST_ITEMS))
    return kind is not Kind.OTHER or is_stateless(x)


def _is_flat(items: Any) -> bool:
    return all(KIND[type(item)] in (Kind.PLAIN, Kind.FLOAT, Kind.SCALAR) for item in items)
