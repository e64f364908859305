"""Track the NaNs that a library call has compared with something.

A comparison swallows a NaN, and the call may go on to make another because of it: `uniform.ppf`
picks a constant, and `odeint` takes no step and then divides by that step's length. No primitive
links the two, so the second would seem to be a birth.
"""

from weakref import WeakKeyDictionary

import numpy as np

from tensorviz.ops.call import Mask
from tensorviz.ops.causes.frameworks import FILLING
from tensorviz.tracing.model import KINDS, Doubt, Location, Step, StepKind, Value

__all__ = ["NanComparisons"]

Tensors = dict[Value, None]

_MOST = 8
_ON_PURPOSE = ("jax.isnan", "jax.is_finite")


class NanComparisons:
    """Consecutive steps at one location are taken to be one call."""

    def __init__(self) -> None:
        self._location: Location | None = None
        self._compared: Tensors = {}  # their NaNs were compared as if they were numbers
        self._deciders: dict[Value, Tensors] = {}  # by the masks and indices that their NaNs shaped
        self._residuals: WeakKeyDictionary[Value, tuple[Location, Tensors]] = WeakKeyDictionary()

    def behind(self, which: Value, location: Location) -> list[Value]:
        """Give the tensors whose NaNs helped to decide a choice, element by element."""
        return [
            x
            for x in (self._deciders.get(which, ()) if location is self._location else ())
            if x.ndim <= which.ndim
            and all(n in (1, to) for n, to in zip(x.shape[::-1], which.shape[::-1], strict=False))
        ]

    def note(self, step: Step) -> None:
        """Note a finished step, and link it to the compared NaNs that may have caused it."""
        if step.location is not self._location:
            self._location, self._compared, self._deciders = step.location, {}, {}
        if self._residuals:  # A call's backward steps run long after its forward ones.
            for location, compared in filter(None, map(self._residuals.get, step.inputs)):
                self._compared |= compared if location is step.location else {}
        result = step.outputs[0]
        if result.dtype.kind == "b" or (self._deciders and result.dtype.kind in "iu"):
            self._decide(step, result)
        elif self._compared and step.context.framework == "jax" and _may_seem_born(step):
            born = _unexplained(step)
            if suspects := [x for x in self._compared if _meets(born, x)]:
                step.doubt = Doubt.COMPARED_EARLIER
                # Let the walk guess at them, unless an input has a NaN that the rule can follow.
                if all(x.peak == x.peak for x in step.inputs):
                    step.inputs, step.kind = [*step.inputs, *suspects], StepKind.UNRULED
        if self._compared and (step.phase == "backward" or step.kind is StepKind.COMPILED):
            self._residuals[result] = (step.location, self._compared)

    def _decide(self, step: Step, result: Value) -> None:
        nans = {x: None for x in step.inputs if x.dtype.kind not in "biu" and x.peak != x.peak}
        if nans and step.name not in _ON_PURPOSE and len(self._compared) < _MOST:
            self._compared |= nans
        for x in step.inputs:
            nans |= self._deciders.get(x, {})
        if nans:
            # Bound the table, since a library's whole loop is one call.
            if len(self._deciders) > _MOST**2:
                del self._deciders[next(iter(self._deciders))]
            self._deciders[result] = dict.fromkeys([*nans][:_MOST])


def _may_seem_born(step: Step) -> bool:
    """Rule out a constant that may never be selected, and a selection with a known cause."""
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
