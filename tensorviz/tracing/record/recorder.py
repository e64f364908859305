"""Turn live objects into values, and finished ops into steps. Every back end records here."""

import cmath
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import CodeType, FrameType
from typing import Any, Protocol

import numpy as np

from tensorviz.core.tensor.validators import TensorValueError, Validator
from tensorviz.tracing.analysis.eviction import evict, note_births
from tensorviz.tracing.instrument.hooks import HOOKS, Listener
from tensorviz.tracing.instrument.patcher import Instrumenter
from tensorviz.tracing.instrument.type_kinds import FRAMEWORK, KIND, Kind, array_in
from tensorviz.tracing.model import Doubt, History, Location, Step, StepKind, UserCode, Value
from tensorviz.tracing.model.lazy_steps import LazyOp, step_of
from tensorviz.tracing.record.arrays import Arrays
from tensorviz.tracing.record.backend import Backend, Unsupported, UnsupportedVersionError
from tensorviz.tracing.record.dataframes import is_column_of, numbers_of
from tensorviz.tracing.record.floats import UntracedFloats
from tensorviz.tracing.record.gc import fewer_full_collections
from tensorviz.tracing.record.table import ValueTable

__all__ = ["ACTIVE", "Recorder", "reporting_to"]

_LONG_RUN = 10_000  # steps in one window
_FLOAT64, _COMPLEX128 = np.dtype(np.float64), np.dtype(np.complex128)


class _LibraryCall(Protocol):
    step: Step

    def note_return(self, result: Any, frame: FrameType) -> None: ...


class _Active(threading.local):
    recorder: "Recorder | None" = None


ACTIVE = _Active()


@contextmanager
def reporting_to(recorder: "Recorder | None", listener: Listener | None = None) -> Iterator[None]:
    """Send this thread's ops to a recorder, or with `None` to nobody."""
    before = ACTIVE.recorder, HOOKS.listener
    try:
        ACTIVE.recorder, HOOKS.listener = recorder, listener
        yield
    finally:
        ACTIVE.recorder, HOOKS.listener = before


class Recorder:
    """Knows what is alive, and writes the history. It needs no instrumented code."""

    def __init__(
        self,
        memory: int,
        backends: Mapping[str, Callable[["Recorder"], Backend]],
        validators: Sequence[Validator] = (),
        user_code: UserCode | None = None,
        entries: Collection[CodeType] = (),
    ) -> None:
        """`entries` is the code that calls the traced code: frames beyond it are not searched."""
        self.history = History(memory)
        self.tables, self.charge = self.history.tables, self.history.charge
        self.exits = ExitStack()  # what to undo when the run ends
        self.user_code = UserCode() if user_code is None else user_code
        self.instrumenter, self.entries = Instrumenter(self.user_code), entries
        self.backends: dict[str, Backend] = {}
        self.notes: dict[str, None] = {}
        # The op to blame if an exception comes, or what gives it.
        self.running: Step | LazyOp | Callable[[], Step] | None = None
        self.stopped: TensorValueError | None = None
        self.arrays = Arrays(self.history, self.introduce, eager=bool(validators))
        self.floats = UntracedFloats(self.instrumenter)
        self.scalars: dict[int, Value] = {}  # by the identity of each one's `data`
        self.in_use: set[Value] = set()  # values that a back end needs, though no object holds them
        self.printed = False  # a NaN or Inf was turned into text
        # Weak, since a call that raises is never ended, and would keep its arguments alive.
        self.libraries: list[weakref.ref[_LibraryCall]] = []
        self._lost: Step | None = None  # the last step that took a NaN or Inf and gave no tensor
        self._frames = ValueTable()  # of pandas and xarray
        self._makers, self._validators = backends, validators

    @property
    def library(self) -> _LibraryCall | None:
        """The innermost library call that is still running."""
        return self.libraries[-1]() if self.libraries else None

    def backend(self, name: str) -> Backend:
        """Give a framework's back end, and start it if this is the first need of it."""
        if name not in self.backends:
            try:
                self.backends[name] = self._makers[name](self)
            except UnsupportedVersionError as error:
                self.backends[name] = Unsupported(error)
            self.exits.enter_context(self.backends[name].recording())
        return self.backends[name]

    def emit(self, step: Step, *outputs: Value) -> Value:
        """Add an op that has run, and give its first output. Every back end's steps come by here.

        The step is made before its op runs, which may overwrite the inputs or raise.
        """
        self.history.add(step, outputs)
        return outputs[0]

    def interrupted(self) -> Step | None:
        """Give the op that has begun and not finished."""
        if isinstance(self.running, tuple):
            return step_of(self.running)
        return self.running() if callable(self.running) else self.running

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
        return (
            self.backend(FRAMEWORK[type(x)]).value(x, location) if kind is Kind.FRAMEWORK else None
        )

    def current(self, x: Any) -> Value | None:
        """Give the value last bound to this very object, unchecked."""
        if (array := array_in(x)) is not None:
            return self.arrays.known.current(array)
        return self.scalars.get(id(x)) or self._frames.current(x)

    def recorded(self, x: Any, location: Location) -> Value | None:
        """Give, after the run, the value of a tensor that it saw, or of a view of one."""
        array, value = array_in(x), self.current(x)
        if array is not None and self.arrays.shares_known_memory(array):
            return value if self.arrays.is_fresh(array) else self.arrays.value(array, location)
        return self.value(x, location) if FRAMEWORK[type(x)] in self.backends else value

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
            self._frames.bind(x, value)
        elif kind is not Kind.PLAIN:
            # Scalars take no weak reference, so they are held until `prune` finds them unused.
            self.scalars[id(x)] = value

    def introduce(self, x: Any, value: Value, location: Location) -> None:
        """Add the step for a tensor that is met for the first time."""
        name = self.instrumenter.older_name(x)
        if name is None and type(x) is np.ndarray and x.base is not None:
            name = self.instrumenter.older_name(x.base) and ""
        if name is None and type(x) is float:
            name = self.floats.older_name(x)
        if name is None and (maker := self._likely_maker(x, value, location)):
            doubt = maker.doubt if self.library else Doubt.UNSEEN_MAKER
            step = Step(maker.location, maker.name, inputs=tuple(maker.inputs), doubt=doubt)
            step.kind, step.hidden, step.subject = StepKind.OPAQUE, True, maker.subject
        else:
            step = Step.input(location, Doubt.UNSEEN_MAKER if name is None else None)
        value.name = name or ""
        self.emit(step, value)

    def note_lost(self, step: Step) -> None:
        """Note that a step gave no tensor, so its inputs' NaNs may reappear from untraced code."""
        if bad := [value for value in step.inputs if not value.finite]:
            if (last := self._lost) and last.location is step.location:  # As in `zip(df.a, df.b)`.
                bad += last.inputs[:1]
            self._lost = Step(step.location, step.name, inputs=bad)

    def doubt_reading(self, step: Step) -> None:
        """A call that takes no tensor may be reading back a NaN that this run wrote out."""
        if step.inputs or step.doubt:
            return
        if self._lost:
            step.doubt, step.subject = Doubt.PASSED_EARLIER, self._lost.source
        elif self.printed:
            step.doubt = Doubt.PRINTED_EARLIER

    def record(self, step: Step, results: Sequence[Any]) -> None:
        """Add a step whose outputs are these objects. With no tensor among them, add nothing."""
        pairs = [(x, value) for x in results if (value := self.capture(x)) is not None]
        if pairs:
            self.emit(step, *(value for _, value in pairs))
            for x, value in pairs:
                self.bind(x, value, step.location)
        self.settle(step)

    def settle(self, added: Step | Value, may_evict: bool = True) -> None:
        """Once a step, or a lazy step's result, is added and bound: validate, and evict."""
        self.running = None
        if self._validators or self.arrays.borrowed:
            step = self.history.maker(added) if isinstance(added, Value) else added
            assert step is not None
            if self._validators and not step.hidden:
                self._validate(step)
            if self.arrays.borrowed:
                with np.errstate(all="ignore"):
                    note_births(self.history, step)
                self.release_borrowed()
        if self.history.weight > self.history.memory and may_evict:
            if not self.history.start and len(self.history) > _LONG_RUN:
                self.exits.enter_context(fewer_full_collections())
            evict(self.history, self.prune())

    def release_borrowed(self) -> None:
        """Let go of the arrays that were too large to copy."""
        while self.arrays.borrowed:
            self.arrays.borrowed.pop().evict()

    def prune(self) -> set[Value]:
        """Forget the objects that the traced code has dropped, and give the values of the rest."""
        for key in [key for key, value in self.scalars.items() if sys.getrefcount(value.data) <= 2]:
            del self.scalars[key]
        alive = {*self.in_use, *self.scalars.values(), *self.arrays.known.prune()}
        return alive.union(self._frames.prune(), *(each.prune() for each in self.backends.values()))

    def finish(self) -> None:
        """Make the history safe to keep, now that the traced code has ended."""
        self.release_borrowed()
        self.arrays.copier.spare.clear()
        for backend in self.backends.values():
            backend.finish()
        self.tables.alive = self.prune()

    def _likely_maker(self, x: Any, value: Value, location: Location) -> Step | None:
        """Guess which step an unknown tensor came out of."""
        if call := self.library:
            return call.step
        if not value.shape:
            return None if value.finite else self._lost
        if KIND[type(x)] is not Kind.FOREIGN or value.finite:
            return None
        known = [frame for frame, _ in self._frames.live()][::-1]
        tables = {id(t): t for t in (*known, *self.instrumenter.older()) if is_column_of(x, t)}
        inputs = [held for table in tables.values() if (held := self.value(table, location, False))]
        return Step(location, "column", inputs=inputs) if inputs else self._lost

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
            self.emit(Step.unseen_write(location, known), value)
        else:
            self.introduce(x, value, location)
        self.bind(x, value, location)
        return value

    def _validate(self, step: Step) -> None:
        try:
            with reporting_to(None):  # A predicate is not part of the run.
                for value in step.outputs:
                    for validator in self._validators if value.whole else ():
                        validator.require(value.load())
        except TensorValueError as error:
            error.add_note(
                f"Stopped at step {step.number}, `{step.source}` ({step.location.title})."
            )
            self.stopped = self.stopped or error
            raise
