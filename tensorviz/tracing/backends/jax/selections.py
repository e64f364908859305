"""Follow a NaN through JAX functions that pass it on by selecting a constant NaN.

`jnp.median` computes `where(any(isnan(x)), nan, x)`. Taken op by op, its NaN would seem to be born
in the constant, so a selection is told which tensor's NaNs decided it.
"""

import cmath
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from tensorviz.ops import Operand, Wiring
from tensorviz.ops.causes.frameworks import FILLING
from tensorviz.ops.rules.jax.pointwise import Test
from tensorviz.tracing.backends.jax.comparisons import NanComparisons
from tensorviz.tracing.model import Location, Step, Value

__all__ = ["Selections"]

_JOINING = frozenset({"jax.and", "jax.or"})


class Selections:
    def __init__(self, comparisons: NanComparisons, handled: set[Value]) -> None:
        self._comparisons, self._handled = comparisons, handled
        self._filled: WeakKeyDictionary[Value, tuple[Any, Location]] = WeakKeyDictionary()
        self._tests: WeakKeyDictionary[Value, Test] = WeakKeyDictionary()

    def note(self, step: Step) -> None:
        """Keep track of tensors that are one NaN or Inf throughout, and of masks of NaNs."""
        result = step.outputs[0]
        if step.name == "jax.isnan":
            if step.inputs and (x := step.inputs[0]).peak != x.peak:
                self._tests[result] = (x, x.shape, ())
        elif result.dtype.kind == "b":
            if self._tests:
                self._carry_test(step, result)
        elif step.name in FILLING:
            fill = step.args[0]
            if step.inputs:
                fill = self._fill(step.inputs[0], step.location)
            if fill is not None and not cmath.isfinite(fill):
                self._filled[result] = (fill, step.location)

    def simplify(self, operands: list[Any], location: Location) -> list[Test]:
        """Put the constants back among the operands of a `select_n`, and give what it tested."""
        for number, case in enumerate(operands[1:], 1):
            if isinstance(case, Value) and (fill := self._fill(case, location)) is not None:
                operands[number] = fill
                self._handled.add(case)
        which, *cases = operands
        written = [x for x in cases if not isinstance(x, Value | None) and not cmath.isfinite(x)]
        if not written or not isinstance(which, Value):
            return []
        if which in self._tests and any(map(cmath.isnan, written)):
            return [self._tests[which]]
        return [(x, which.shape, ()) for x in self._comparisons.behind(which, location)]

    def _fill(self, value: Value, location: Location) -> Any:
        """Give the constant that fills a tensor, unless it was filled on another line."""
        fill, made = self._filled.get(value, (None, location))
        return fill if (made.file, made.line) == (location.file, location.line) else None

    def _carry_test(self, step: Step, result: Value) -> None:
        tests = [(value, self._tests[value]) for value in step.inputs if value in self._tests]
        if not tests:
            return
        mask, (x, shape, calls) = tests[0]
        if step.name in _JOINING and mask.shape == result.shape:
            self._tests[result] = (x, shape, calls)
        elif isinstance(wiring := step.known_relation(), Wiring) and len(wiring.parts) == 1:
            operands = wiring.parts[0].operands
            if len(operands) == 1 and isinstance(operands[0], Operand):
                # The result itself would keep its own entry of the weak table alive.
                call = replace(step.call, outputs=[Value(result.shape, result.dtype)])
                self._tests[result] = (x, shape, (*calls, call))
