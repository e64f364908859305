"""Record a call's arguments, with an `Operand` for each tensor."""

from typing import Any

import numpy as np

from tensorviz.ops import Operand
from tensorviz.ops.arguments import map_leaves
from tensorviz.tracing.instrument.type_kinds import KIND, Kind, is_stateless
from tensorviz.tracing.model import OPERAND, Doubt, Location, Step, StepKind, Value
from tensorviz.tracing.record.backend import Arguments, Keywords
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["Operands"]

_DEEPEST = 64  # NumPy's limit on axes: a list nested deeper is no array, and may be cyclic
_POINTER_BYTES = 32  # a list's slot, and the number that it keeps alive


class Operands:
    """The tensors of one op, collected in call order."""

    __slots__ = ("_location", "_older", "_recorder", "foreign", "inputs", "unseen")

    def __init__(
        self, recorder: Recorder, location: Location, inputs: list[Value] | None = None
    ) -> None:
        self._recorder = recorder
        self._location = location
        self.inputs = [] if inputs is None else inputs
        self._older = False  # inside a list that existed before the trace, and counts as one tensor
        # One of them is a data frame or a subclass, for which NumPy's rules may not hold.
        self.foreign = False
        self.unseen = False  # one of them holds numbers that we cannot follow

    def step(self, name: str, args: Arguments, kwargs: Keywords) -> Step:
        """Begin the step of an op whose arguments are already encoded."""
        step = self._recorder.running = Step(self._location, name, args, kwargs, self.inputs)
        if self.foreign or self.unseen:
            step.kind, step.doubt = StepKind.OPAQUE, Doubt.IN_ARGUMENT if self.unseen else None
        return step

    def encode(self, x: Any, whole: bool = True, depth: int = 0) -> Any:
        """Give what stands for an argument. Lists are copied, since the user may change them."""
        kind = KIND[type(x)]
        if kind is Kind.PLAIN:
            if type(x) is slice:
                return slice(self._bound(x.start), self._bound(x.stop), self._bound(x.step))
            return x
        if kind is Kind.SEQUENCE:
            return self._sequence(x, depth) if depth < _DEEPEST else None
        if kind is Kind.FLOAT and self._older:
            value = self._recorder.current(x)
        else:
            value = self._recorder.value(x, self._location, whole)
        if value is None:
            if kind is Kind.FLOAT or is_stateless(x):
                return x
            self.unseen = True
            return ...
        self.foreign |= kind is Kind.FOREIGN
        return self._add(value)

    def literal(self, numbers: Any) -> None:
        """Add Python numbers that no traced op made."""
        if (array := _as_array(numbers)) is not None:
            step = Step(self._location, "numpy.array", (array.tolist(),), hidden=True)
            step.doubt = Doubt.UNSEEN_NUMBER
            self._add(self._recorder.emit(step, self._recorder.arrays.capture(array)))

    def _add(self, value: Value) -> Operand:
        self.inputs.append(value)
        return OPERAND(len(self.inputs) - 1)

    def _bound(self, x: Any) -> Any:
        return int(x) if KIND[type(x)] is Kind.SCALAR and x.dtype.kind in "iu" else self.encode(x)

    def _sequence(self, items: Any, depth: int) -> Any:
        """Encode a list. One of traced floats, or an older one with a NaN, becomes one tensor."""
        first = len(self.inputs)
        self._recorder.charge(len(items) * _POINTER_BYTES)
        if not depth:
            self._older = self._recorder.instrumenter.older_name(items) is not None
        encoded = type(items)([self.encode(item, True, depth + 1) for item in items])
        older, self._older = self._older, self._older and depth > 0
        if depth or self.foreign or self.unseen:
            return encoded
        found = self.inputs[first:]
        scalars = found and all(not value.shape and value.dtype.kind not in "iu" for value in found)
        if not (scalars or (older and not found)) or (array := _as_array(items)) is None:
            return encoded
        if not found and np.isfinite(array).all():
            return encoded
        del self.inputs[first:]
        value = self._recorder.arrays.capture(array)
        if found:
            own = map_leaves(
                lambda x: Operand(x.position - first) if type(x) is Operand else x, encoded
            )
            self._recorder.emit(
                Step(self._location, "numpy.array", (own,), inputs=found, hidden=True), value
            )
        else:
            self._recorder.introduce(items, value, self._location)
        return self._add(value)


def _as_array(items: Any) -> Any:
    try:
        array = np.array(items)
    except (ValueError, TypeError, OverflowError):
        return None
    return array if array.dtype.kind in "fc" else None
