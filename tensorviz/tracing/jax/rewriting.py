"""Doubt a NaN or Inf that a library function makes just where its argument had a NaN.

`jax.scipy.special.gamma` swaps a NaN for a safe number and later comes to a NaN of its own. No
primitive links the two, so the second would seem to be a birth.
"""

from weakref import WeakSet

from tensorviz.tracing.places import Place
from tensorviz.tracing.steps import Step
from tensorviz.tracing.values import Value

__all__ = ["Rewrites"]


class Rewrites:
    """Steps that follow each other at one place are taken to be one call."""

    def __init__(self) -> None:
        self._place: Place | None = None
        self._given: WeakSet[Value] = WeakSet()
        self._made: WeakSet[Value] = WeakSet()

    def note(self, step: Step) -> None:
        if step.place is not self._place:
            self._place = step.place
            self._given.clear()
            self._made.clear()
        spoiled = [x for x in step.inputs if x.peak != x.peak]
        for result in step.outputs:
            if not result.finite:
                if step.phase == "forward" and not step.doubt and self._repeats(result, spoiled):
                    step.doubt = "an argument of the call already had a NaN, which may be the cause"
                self._made.add(result)
        if spoiled:
            self._given.update(x for x in spoiled if x not in self._made)

    def _repeats(self, result: Value, spoiled: list[Value]) -> bool:
        given = [x for x in self._given if x.shape == result.shape and x not in spoiled]
        if not given:
            return False
        born = result.where("nan") | result.where("inf")
        for x in spoiled:
            if x.shape == result.shape:
                born = born & ~x.where("nan")
        return any((born & x.where("nan")).any() for x in given)
