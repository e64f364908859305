"""Keep hold of the NaNs that a library call has compared with something.

A comparison swallows a NaN, and the call may go on to make another because of it: `rel_entr` picks
a constant, and `odeint` takes no step and then divides by that step's length. No primitive links
the two, so the second would seem to be a birth.
"""

from weakref import WeakKeyDictionary

import numpy as np

from tensorviz.ops.call import Mask
from tensorviz.ops.families import Elementwise, Family
from tensorviz.ops.jax_rules.pointwise import FILLING
from tensorviz.tracing.jax.steps import CompiledStep, PrimitiveStep
from tensorviz.tracing.places import Place
from tensorviz.tracing.steps import Step
from tensorviz.tracing.values import KINDS, Value

__all__ = ["Comparisons"]

Compared = dict[Value, bool]  # tensors with NaNs, and whether the call may have overlooked those

_MOST = 8
_ON_PURPOSE = ("jax.isnan", "jax.is_finite")


class Comparisons:
    """Steps that follow each other at one place are taken to be one call."""

    def __init__(self) -> None:
        self._place: Place | None = None
        self._nans: Compared = {}
        self._residuals: WeakKeyDictionary[Value, tuple[Place, Compared]] = WeakKeyDictionary()

    def behind(self, which: Value, place: Place) -> list[tuple[Value, Family]]:
        """Give the tensors whose NaNs may have decided a choice, element by element."""
        return [
            (x, Elementwise([x.shape], which.shape))
            for x in (self._nans if place is self._place else ())
            if x.ndim <= which.ndim
            and all(n in (1, to) for n, to in zip(x.shape[::-1], which.shape[::-1], strict=False))
        ]

    def note(self, step: Step) -> None:
        """Hear of a step that has its outputs, and tie to it the NaNs that may be behind it."""
        if step.place is not self._place:
            self._place, self._nans = step.place, {}
        if self._residuals:  # A call's derivative is finished long after it was begun.
            for place, nans in filter(None, map(self._residuals.get, step.inputs)):
                self._nans |= nans if place is step.place else {}
        if step.outputs[0].dtype.kind == "b":
            for x in step.inputs:
                if x.dtype.kind != "b" and x.peak != x.peak and len(self._nans) < _MOST:
                    self._nans[x] = self._nans.get(x) or step.name not in _ON_PURPOSE
        elif self._nans and type(step) is PrimitiveStep and _may_seem_born(step):
            born = _unexplained(step)
            suspects = [
                x
                for x, overlooked in self._nans.items()
                if overlooked and (born & x.where("nan") if x.shape == born.shape else born).any()
            ]
            if suspects:
                step.suspect(suspects)
        if self._nans and (step.phase == "backward" or type(step) is CompiledStep):
            self._residuals[step.outputs[0]] = (step.place, self._nans)


def _may_seem_born(step: Step) -> bool:
    """Leave out a constant that waits to be chosen, and a choice that knows what decided it."""
    accounted = step.name in FILLING or "tested" in step.kwargs
    return not accounted and not step.outputs[0].finite


def _unexplained(step: Step) -> Mask:
    """Mark the NaNs and Infs that no operand can have passed on."""
    result = step.outputs[0]
    born = np.zeros(result.shape, np.bool_)
    for kind in KINDS:
        new = result.where(kind)
        for x in step.inputs:
            bad = x.where(kind)
            new = new & ~(bad if x.shape == result.shape else bad.any())
        born |= new
    return born
