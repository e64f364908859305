"""Carry origins forward: which of a tensor's NaNs and Infs each line of code is behind."""

import contextlib
import math
from collections.abc import Callable, Hashable
from itertools import product

import numpy as np

from tensorviz.core.errors import NotKeptError
from tensorviz.ops import everything, needs_values, picks
from tensorviz.ops.arguments import loaded
from tensorviz.ops.call import Mask, Operand
from tensorviz.tracing.analysis.diagnosis import rule_of
from tensorviz.tracing.model import (
    KINDS,
    Bits,
    Origin,
    OriginKey,
    OriginMask,
    OriginMasks,
    Step,
    StepKind,
    Value,
)

__all__ = ["Propagator", "has_births"]

_SMALL = 2**10


Explain = Callable[[Mask, str], Origin]


class Propagator:
    """Works out the origin masks of a step's output from those of its inputs, step after step.

    A loop mostly repeats its steps and their masks, so equal masks are made one object, and the
    answer for a small step is remembered by the ids of its inputs' masks."""

    def __init__(self) -> None:
        self._known: dict[Hashable, OriginMasks] = {}
        self._alike: dict[Hashable, OriginMasks] = {}
        self._names: set[int] = set()  # the ids of the masks in `_alike`
        self._own: set[Value] = set()  # lazy tensors whose masks we made, and may overwrite

    def __call__(
        self, step: Step, output: int, given: list[OriginMasks], explain: Explain | None = None
    ) -> OriginMasks:
        """`explain` makes the origin of elements that are born here."""
        tensor = step.outputs[output]
        if tensor.lazy and tensor.patch:
            self._own.add(tensor)
            if step.inputs[0] in self._own:
                self._own.remove(step.inputs[0])
                with contextlib.suppress(NotKeptError):
                    if (masks := _assign_in_place(step, tensor.patch, given)) is not None:
                        return masks
        cache_key = _cache_key(step, tensor)
        if cache_key is None or None in (names := list(map(self._name, given))):
            return _propagate(step, output, given, explain)
        if (masks := self._known.get(key := (cache_key, *names))) is None:
            masks = self._known[key] = self._first_alike(_propagate(step, output, given, explain))
        return masks

    def _name(self, masks: OriginMasks) -> int | None:
        """Give an id that equal masks share, or None for masks that may still be overwritten."""
        if not masks:
            return 0
        if id(masks) in self._names:
            return id(masks)
        fixed = all(type(reach.marks) is Bits for reach in masks.values())
        return id(self._first_alike(masks)) if fixed else None

    def _first_alike(self, masks: OriginMasks) -> OriginMasks:
        first = self._alike.setdefault(frozenset(masks.items()), masks)
        self._names.add(id(first))
        return first


def has_births(step: Step) -> bool:
    """Tell whether an output may hold a NaN or Inf that no input passed on."""
    for (output, tensor), kind in product(enumerate(step.outputs), KINDS):
        if tensor.lazy or tensor.finite or not (bad := tensor.where(kind)).any():
            continue
        marked = [None if x.lazy or x.finite else x.where(kind) for x in step.inputs]
        if not _all_nonfinite(marked, bad):
            relation = None if kind == "inf" and picks(step.name) else step.known_relation(output)
            if relation is None or (bad & ~relation.forward(marked)).any():
                return True
    return False


def _assign_in_place(step: Step, patch: Value, given: list[OriginMasks]) -> OriginMasks | None:
    """Update the masks in place, to avoid O(n) work per assignment, unless a NaN is born."""
    masks, value = given[0], step.args[2]
    copied = type(value) is Operand and step.inputs[value.position].dtype == patch.dtype
    brought = given[value.position] if copied else {}
    if not (patch.finite or brought) or not brought.keys() <= masks.keys():
        return None
    written = loaded(step.args[1], step.inputs)
    for key, reach in masks.items():
        reach.mask()[written] = brought[key].mask() if key in brought else False
    return masks


def _cache_key(step: Step, tensor: Value) -> Hashable:
    """Give a cache key: all that decides a small step's masks, apart from its inputs' masks."""
    plain = step.kind is StepKind.OP and not step.hidden and not step.context.framework
    if not plain or len(step.outputs) > 1 or needs_values(step.name):
        return None
    parts: list[Hashable] = [step.location, step.name, step.phase, step.module]
    for value in (tensor, *step.inputs):
        if not value.whole or math.prod(value.shape) > _SMALL:
            return None
        parts.append(value.load().tobytes() if value.dtype.kind in "biu" else None)
        parts.append(value.shape)
    for x in step.args:
        parts.append(x if type(x) is Operand else 0 if type(x) is float else repr(x))
    array, keywords = tensor.load(), repr(step.kwargs) if step.kwargs else ""
    return (*parts, keywords, np.isnan(array).tobytes(), np.isinf(array).tobytes())


def _propagate(
    step: Step, output: int, given: list[OriginMasks], explain: Explain | None
) -> OriginMasks:
    tensor = step.outputs[output]
    relation = None
    masks: OriginMasks = {}
    for kind in KINDS:
        bad = None if tensor.lazy else tensor.where(kind)
        if bad is not None and not bad.any():
            continue
        keys = [key for key in {k: 0 for each in given for k in each} if key.kind == kind]
        born = _written(step, tensor, kind) if bad is None else bad
        for key in keys:
            marked = [each[key].mask() if key in each else None for each in given]
            if len(keys) == 1 and bad is not None and _all_nonfinite(marked, bad):
                reached = bad
            else:
                relation = relation or rule_of(step, output) or everything(step.call, output)
                reached = relation.forward(marked)
                reached = np.asarray(reached if bad is None else reached & bad)
            if reached.any():
                origins = [o for each in given if key in each and (o := each[key].origin)]
                first = min(origins, key=lambda origin: origin.step.serial, default=None)
                masks[key] = OriginMask(reached, first)
                born = None if born is None else np.asarray(born & ~reached)
        if born is not None and born.any():
            if older := masks.get(key := OriginKey.of(step, kind)):
                masks[key] = OriginMask(np.asarray(older.mask() | born), older.origin)
            else:
                masks[key] = OriginMask(born, explain and explain(born, kind))
    if tensor.lazy:
        return {key: OriginMask(np.array(s.mask()), s.origin) for key, s in masks.items()}
    return {key: OriginMask(Bits.of(reach.mask()), reach.origin) for key, reach in masks.items()}


def _all_nonfinite(masks: list[Mask | None], bad: Mask) -> bool:
    """Tell whether an input and the output are all NaN, so that a slow rule can be skipped."""
    return bad.size > 2**12 and bool(bad.all()) and any(m is not None and m.all() for m in masks)


def _written(step: Step, tensor: Value, kind: str) -> Mask | None:
    """Mark the non-finite elements that an assignment put into a lazy tensor."""
    if tensor.patch is None or tensor.patch.finite:
        return None
    mask = np.zeros(tensor.shape, np.bool_)
    mask[loaded(step.args[1], step.inputs)] = tensor.patch.where(kind)
    return mask
