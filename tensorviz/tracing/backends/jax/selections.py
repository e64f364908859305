"""See through the way that JAX's functions pass a NaN on by writing a new one.

`jnp.median` computes `where(any(isnan(x)), nan, x)`. Taken op by op, its NaN would seem to be born
in the constant, so a selection is told which tensor's NaNs decided it.
"""

import cmath
from typing import Any
from weakref import WeakKeyDictionary

from tensorviz.ops import Wiring
from tensorviz.ops.call import Operand
from tensorviz.ops.families import Composed, Elementwise, Family
from tensorviz.ops.rules.jax.pointwise import FILLING
from tensorviz.tracing.backends.jax.comparisons import NanComparisons
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.steps import Step
from tensorviz.tracing.model.values import Value

__all__ = ["Selections"]

_JOINING = frozenset({"jax.and", "jax.or"})


class Selections:
    def __init__(self, comparisons: NanComparisons) -> None:
        self._comparisons = comparisons
        self._filled: WeakKeyDictionary[Value, tuple[Any, Location]] = WeakKeyDictionary()
        self._tests: WeakKeyDictionary[Value, tuple[Value, Family]] = WeakKeyDictionary()

    def note(self, step: Step) -> None:
        """Keep track of tensors that are one NaN or Inf throughout, and of masks of NaNs."""
        result = step.outputs[0]
        if step.name == "jax.isnan":
            if step.inputs and (x := step.inputs[0]).peak != x.peak:
                self._tests[result] = (x, Elementwise([x.shape], x.shape))
        elif result.dtype.kind == "b":
            if self._tests:
                self._carry_test(step, result)
        elif step.name in FILLING:
            fill = step.args[0]
            if step.inputs:
                fill = self._fill(step.inputs[0], step.location)
            if fill is not None and not cmath.isfinite(fill):
                self._filled[result] = (fill, step.location)

    def simplify(self, operands: list[Any], location: Location) -> list[tuple[Value, Family]]:
        """Put the constants back among the operands of a `select_n`, and give what it tested."""
        for number, case in enumerate(operands[1:], 1):
            if isinstance(case, Value) and (fill := self._fill(case, location)) is not None:
                operands[number], case.handled = fill, True
        which, *cases = operands
        written = [x for x in cases if not isinstance(x, Value | None) and not cmath.isfinite(x)]
        if not written or not isinstance(which, Value):
            return []
        if which in self._tests and any(map(cmath.isnan, written)):
            return [self._tests[which]]
        return self._comparisons.behind(which, location)

    def _fill(self, value: Value, location: Location) -> Any:
        """A tensor that was filled on another line was born there."""
        fill, made = self._filled.get(value, (None, location))
        return fill if (made.file, made.line) == (location.file, location.line) else None

    def _carry_test(self, step: Step, result: Value) -> None:
        tests = [(value, self._tests[value]) for value in step.inputs if value in self._tests]
        if not tests:
            return
        mask, (x, deciding) = tests[0]
        if step.name in _JOINING and mask.shape == result.shape:
            self._tests[result] = (x, deciding)
        elif isinstance(wiring := step.known_relation(), Wiring) and len(wiring.parts) == 1:
            relation, operands = wiring.parts[0]
            if len(operands) == 1 and isinstance(operands[0], Operand):
                self._tests[result] = (x, Composed(relation, [deciding]))
