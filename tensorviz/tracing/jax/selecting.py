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
from tensorviz.ops.jax_rules.pointwise import FILLING
from tensorviz.tracing.jax.comparing import Comparisons
from tensorviz.tracing.places import Place
from tensorviz.tracing.steps import Step
from tensorviz.tracing.values import Value

__all__ = ["Selections"]

_JOINING = frozenset({"jax.and", "jax.or"})


class Selections:
    def __init__(self, comparisons: Comparisons) -> None:
        self._comparisons = comparisons
        self._filled: WeakKeyDictionary[Value, tuple[Any, Place]] = WeakKeyDictionary()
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
                fill = self._fill(step.inputs[0], step.place)
            if fill is not None and not cmath.isfinite(fill):
                self._filled[result] = (fill, step.place)

    def simplify(self, operands: list[Any], place: Place) -> list[tuple[Value, Family]]:
        """Put the constants back among the operands of a `select_n`, and give what it tested."""
        for number, case in enumerate(operands[1:], 1):
            if isinstance(case, Value) and (fill := self._fill(case, place)) is not None:
                operands[number], case.handled = fill, True
        which, *cases = operands
        written = [x for x in cases if not isinstance(x, Value | None) and not cmath.isfinite(x)]
        if not written or not isinstance(which, Value):
            return []
        if which in self._tests and any(map(cmath.isnan, written)):
            return [self._tests[which]]
        return self._comparisons.behind(which, place)

    def _fill(self, value: Value, place: Place) -> Any:
        """A tensor that was filled on another line was born there."""
        fill, made = self._filled.get(value, (None, place))
        return fill if (made.file, made.line) == (place.file, place.line) else None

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
