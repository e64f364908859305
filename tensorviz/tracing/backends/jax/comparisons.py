"""Keep hold of the NaNs that a library call has compared with something.

A comparison swallows a NaN, and the call may go on to make another because of it: `uniform.ppf`
picks a constant, and `odeint` takes no step and then divides by that step's length. No primitive
links the two, so the second would seem to be a birth.
"""

from weakref import WeakKeyDictionary

import numpy as np

from tensorviz.ops.call import Mask
from tensorviz.ops.families import Elementwise, Family
from tensorviz.ops.rules.jax.pointwise import FILLING
from tensorviz.tracing.backends.jax.steps import CompiledStep, PrimitiveStep
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.steps import Step
from tensorviz.tracing.model.values import KINDS, Value

__all__ = ["NanComparisons"]

Tensors = dict[Value, None]

_MOST = 8
_ON_PURPOSE = ("jax.isnan", "jax.is_finite")


class NanComparisons:
    """Steps that follow each other at one place are taken to be one call."""

    def __init__(self) -> None:
        self._location: Location | None = None
        self._overlooked: Tensors = {}  # their NaNs were compared as if they were numbers
        self._deciders: dict[Value, Tensors] = {}  # by the masks and indices that their NaNs shaped
        self._residuals: WeakKeyDictionary[Value, tuple[Location, Tensors]] = WeakKeyDictionary()

    def behind(self, which: Value, location: Location) -> list[tuple[Value, Family]]:
        """Give the tensors whose NaNs helped to decide a choice, element by element."""
        return [
            (x, Elementwise([x.shape], which.shape))
            for x in (self._deciders.get(which, ()) if location is self._location else ())
            if x.ndim <= which.ndim
            and all(n in (1, to) for n, to in zip(x.shape[::-1], which.shape[::-1], strict=False))
        ]

    def note(self, step: Step) -> None:
        """Hear of a step that has its outputs, and tie to it the NaNs that may be behind it."""
        if step.location is not self._location:
            self._location, self._overlooked, self._deciders = step.location, {}, {}
        if self._residuals:  # A call's derivative is finished long after it was begun.
            for location, overlooked in filter(None, map(self._residuals.get, step.inputs)):
                self._overlooked |= overlooked if location is step.location else {}
        result = step.outputs[0]
        if result.dtype.kind == "b" or (self._deciders and result.dtype.kind in "iu"):
            self._decide(step, result)
        elif self._overlooked and type(step) is PrimitiveStep and _may_seem_born(step):
            born = _unexplained(step)
            if suspects := [x for x in self._overlooked if _meets(born, x)]:
                step.suspect(suspects)
        if self._overlooked and (step.phase == "backward" or type(step) is CompiledStep):
            self._residuals[result] = (step.location, self._overlooked)

    def _decide(self, step: Step, result: Value) -> None:
        nans = {x: None for x in step.inputs if x.dtype.kind not in "biu" and x.peak != x.peak}
        if nans and step.name not in _ON_PURPOSE and len(self._overlooked) < _MOST:
            self._overlooked |= nans
        for x in step.inputs:
            nans |= self._deciders.get(x, {})
        if nans:
            if len(self._deciders) > _MOST**2:  # A library's loop is one call, however long.
                del self._deciders[next(iter(self._deciders))]
            self._deciders[result] = dict.fromkeys([*nans][:_MOST])


def _may_seem_born(step: Step) -> bool:
    """Leave out a constant that waits to be chosen, and a choice that knows what decided it."""
    return step.name not in FILLING and "tested" not in step.kwargs and not step.outputs[0].finite


def _meets(born: Mask, x: Value) -> bool:
    return bool((born & x.where("nan") if x.shape == born.shape else born).any())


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
