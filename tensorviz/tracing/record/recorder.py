"""Turn live objects into values, and finished ops into steps. Every framework records here."""

import cmath
import sys
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorviz.core.tensor.validators import TensorValueError, Validator
from tensorviz.tracing.analysis.eviction import evict, note_births
from tensorviz.tracing.instrument.hooks import HOOKS
from tensorviz.tracing.instrument.patcher import Instrumenter
from tensorviz.tracing.instrument.type_kinds import KIND, Kind, array_in
from tensorviz.tracing.model.history import History
from tensorviz.tracing.model.lazy_steps import LazyStep
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.steps import NO_KEYWORDS, InputStep, OpaqueStep, Step, UnseenStep
from tensorviz.tracing.model.values import Value
from tensorviz.tracing.record.arrays import Arrays
from tensorviz.tracing.record.dataframes import is_column_of, numbers_of
from tensorviz.tracing.record.floats import LooseFloats
from tensorviz.tracing.record.gc import fewer_full_collections

if TYPE_CHECKING:
    from tensorviz.tracing.record.opaque_calls import OpaqueCall

__all__ = ["Recorder"]

_NOT_SEEN_MADE = "the trace did not see where this tensor was made"
_LONG_RUN = 10_000  # steps in one window
_FLOAT64, _COMPLEX128 = np.dtype(np.float64), np.dtype(np.complex128)


class Recorder:
    def __init__(
        self, memory: int, validators: Sequence[Validator], instrumenter: Instrumenter
    ) -> None:
        self.history = History(memory)
        self.exits = ExitStack()  # what to undo when the run ends
        self.instrumenter = instrumenter
        self.arrays = Arrays(self.history, self.introduce, eager=bool(validators))
        self.notes: dict[str, None] = {}
        self.running: Step | LazyStep | None = None  # to blame if an exception comes
        self.floats = LooseFloats(instrumenter)
        self.escaped: Step | None = None  # what last took a NaN or Inf out of sight
        self.printed = False  # a NaN or Inf was turned into text
        self.stopped: TensorValueError | None = None
        # Weak, since nothing tells us of a call that raised, and it holds its arguments.
        self.libraries: list[weakref.ref[OpaqueCall]] = []
        self.framework_value: Callable[[Any, Location], Value | None] | None = None
        self._validators = validators
        self.scalars: dict[int, Value] = {}  # by the identity of each one's `data`
        self._foreign: dict[int, Value] = {}

    @property
    def library(self) -> Any:
        """The innermost library call that is still running."""
        return self.libraries[-1]() if self.libraries else None

    def value(self, x: Any, location: Location, whole: bool = True) -> Value | None:
        """Give the value that a tensor holds now, or `None` for anything that is not followed."""
        if (array := array_in(x)) is not None:
            held = self.arrays.value(array, location, whole)
            if array is not x and any(x.names or ()):
                held.names = x.names
            return held
        kind = KIND[type(x)]
        if kind is Kind.SCALAR or kind is Kind.FLOAT:
            if known := self.scalars.get(id(x)):
                return known
            if kind is Kind.FLOAT and (cmath.isfinite(x) or self.floats.is_written(x)):
                return None
            value: Value = self.capture(x)
            self.introduce(x, value, location)
            self.bind(x, value, location)
            return value
        if kind is Kind.FOREIGN:
            return self._foreign_value(x, location, whole)
        if kind is Kind.FRAMEWORK and self.framework_value:
            return self.framework_value(x, location)
        return None

    def current(self, x: Any) -> Value | None:
        """Give the value last bound to this very object, unchecked."""
        if (array := array_in(x)) is not None:
            return self.arrays.current(array)
        if known := self.scalars.get(id(x)):
            return known
        value = self._foreign.get(id(x))
        return value if value and value.live and value.live() is x else None

    def recorded(self, x: Any, location: Location) -> Value | None:
        """Give, after the run, the value of a tensor that it saw, or of a view of one."""
        array, value = array_in(x), self.current(x)
        if array is not None and self.arrays.shares_known_memory(array):
            stale = value is None or (value.parent and not value.parent.live)
            return self.arrays.value(array, location) if stale else value
        return self.value(x, location) if KIND[type(x)] is Kind.FRAMEWORK else value

    def capture(self, x: Any) -> Any:
        """Make a value of a result's numbers, or give `None` if it is not a tensor."""
        if (array := array_in(x)) is not None:
            return self.arrays.capture(array)
        kind = KIND[type(x)]
        if kind is Kind.SCALAR or type(x) is np.bool_:
            return Value((), x.dtype, x)
        if kind is Kind.FLOAT:
            return Value((), _FLOAT64 if type(x) is float else _COMPLEX128, x)
        if kind is Kind.FOREIGN and (numbers := numbers_of(x)) is not None:
            return self.arrays.capture(numbers)
        return None

    def bind(self, x: Any, value: Value, location: Location) -> None:
        """Note that an object now holds a value."""
        kind = KIND[type(x)]
        if kind is Kind.ARRAY or kind is Kind.WRAPPER:
            self.arrays.bind(x if kind is Kind.ARRAY else x.array, value, location)
        elif kind is Kind.FOREIGN:
            if old := self._foreign.get(id(x)):
                old.live = None
            value.live = weakref.ref(x)
            self._foreign[id(x)] = value
        elif kind is not Kind.PLAIN:
            # Scalars take no weak reference, so they are held until `prune` finds them unused.
            value.live = object
            self.scalars[id(x)] = value

    def introduce(self, x: Any, value: Value, location: Location) -> None:
        """Add the step for a tensor that is met for the first time."""
        name = self.instrumenter.older_name(x)
        if name is None and type(x) is np.ndarray and x.base is not None:
            name = self.instrumenter.older_name(x.base) and ""
        if name is None and type(x) is float:
            name = self.floats.older_name(x)
        step: Step
        if name is None and (maker := self._likely_maker(x, value, location)):
            step = OpaqueStep(maker.location, maker.name, (), NO_KEYWORDS, tuple(maker.inputs))
            running = self.library is not None
            step.hidden, step.doubt = True, maker.doubt if running else _NOT_SEEN_MADE
        else:
            step = InputStep(location, _NOT_SEEN_MADE if name is None else None)
        value.name = name or ""
        step.outputs = (value,)
        self.history.add(step)

    def note_escape(self, step: Step) -> None:
        """Note that a step gave no tensor, so that its inputs may come back by a way not seen."""
        if bad := [value for value in step.inputs if not value.finite]:
            if (
                last := self.escaped
            ) and last.location is step.location:  # As in `zip(df.a, df.b)`.
                bad += last.inputs[:1]
            self.escaped = OpaqueStep(step.location, step.name, (), NO_KEYWORDS, bad)

    def doubt_reading(self, step: Step) -> None:
        """A call that takes no tensor may be reading back a NaN that this run wrote out."""
        if step.inputs or step.doubt:
            return
        if self.escaped:
            step.doubt = f"it may be one that `{self.escaped.source}` was given earlier"
        elif self.printed:
            step.doubt = "it may be one that was turned into text earlier"

    def record(self, step: Step, results: Sequence[Any]) -> None:
        """Add a step whose outputs are these objects. With no tensor among them, add nothing."""
        pairs = [(x, value) for x in results if (value := self.capture(x)) is not None]
        if pairs:
            step.outputs = tuple(value for _, value in pairs)
            self.history.add(step)
            for x, value in pairs:
                self.bind(x, value, step.location)
        self.settle(step)

    def settle(self, added: Step | Value) -> None:
        """After a step, or a draft's result, is added and bound: check it, and keep to memory."""
        self.running = None
        if self._validators or self.arrays.borrowed:
            step = self.history.maker(added) if isinstance(added, Value) else added
            assert step is not None
            if self._validators and not step.hidden:
                self._validate(step)
            if self.arrays.borrowed:
                with np.errstate(all="ignore"):
                    note_births(step)
                self.give_back()
        if self.history.weight > self.history.memory:
            if not self.history.start and len(self.history) > _LONG_RUN:
                self.exits.enter_context(fewer_full_collections())
            self.prune()
            evict(self.history, [*self.arrays.values(), *self._foreign.values()])

    def give_back(self) -> None:
        """Let go of the arrays that were too large to copy."""
        while self.arrays.borrowed:
            self.arrays.borrowed.pop().release()

    def prune(self) -> None:
        """Forget the objects that the traced code has dropped."""
        self.arrays.prune()
        self._foreign = {key: value for key, value in self._foreign.items() if value.alive}
        for key in [key for key, value in self.scalars.items() if sys.getrefcount(value.data) <= 2]:
            self.scalars.pop(key).live = None

    def _likely_maker(self, x: Any, value: Value, location: Location) -> Step | None:
        """Guess which step an unknown tensor came out of."""
        if call := self.library:
            return call.step
        if not value.shape:
            return None if value.finite else self.escaped
        if KIND[type(x)] is not Kind.FOREIGN or value.finite:
            return None
        known = [each.live and each.live() for each in reversed(self._foreign.values())]
        tables = {id(t): t for t in (*known, *self.instrumenter.older()) if is_column_of(x, t)}
        inputs = [held for table in tables.values() if (held := self.value(table, location, False))]
        return OpaqueStep(location, "column", (), NO_KEYWORDS, inputs) if inputs else self.escaped

    def _foreign_value(self, x: Any, location: Location, whole: bool) -> Value | None:
        known = self.current(x)
        if known and not whole:
            return known
        numbers = numbers_of(x)
        if numbers is None:
            return None
        if known and known.shape == numbers.shape and not self.arrays.changed(numbers, known):
            return known
        value = self.arrays.capture(numbers)
        if known:
            step = UnseenStep(location, known)
            step.outputs = (value,)
            self.history.add(step)
        else:
            self.introduce(x, value, location)
        self.bind(x, value, location)
        return value

    def _validate(self, step: Step) -> None:
        listener, HOOKS.listener = HOOKS.listener, None  # A predicate is not part of the run.
        try:
            for value in step.outputs:
                for validator in self._validators if value.data is not None else ():
                    validator.require(value.load())
        except TensorValueError as error:
            error.add_note(
                f"Stopped at step {step.number}, `{step.source}` ({step.location.title})."
            )
            self.stopped = self.stopped or error
            raise
        finally:
            HOOKS.listener = listener
