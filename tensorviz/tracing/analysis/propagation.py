"""Carry births forward: which of a tensor's NaNs and Infs each line of code is behind."""

import contextlib
import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from tensorviz.core.errors import NotKeptError
from tensorviz.ops import everything, needs_values
from tensorviz.ops.call import Mask, Operand
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.origin import Origin
from tensorviz.tracing.model.steps import InputStep, Step
from tensorviz.tracing.model.values import KINDS, Bits, Value

__all__ = ["OriginKey", "OriginMask", "OriginMasks", "Propagator"]

_SMALL = 2**10


class OriginKey(NamedTuple):
    """What makes two origins distinct. The turns of a loop share a label."""

    kind: str
    location: Location
    name: str
    phase: str
    module: str
    input: int

    @classmethod
    def of(cls, step: Step, kind: str) -> "OriginKey":
        known_input = isinstance(step, InputStep) and not step.doubt
        serial = step.serial if known_input else -1
        return cls(kind, step.location, step.name, step.phase, step.module, serial)


class OriginMask(NamedTuple):
    """The elements that one label reaches, with its first birth if the steps are being dropped."""

    marks: Bits | Mask
    origin: Origin | None

    def mask(self) -> Mask:
        return self.marks.mask() if isinstance(self.marks, Bits) else self.marks


OriginMasks = dict[OriginKey, OriginMask]


Explain = Callable[[Mask, str], Origin]


class Propagator:
    """Works out the shares in a step's output from those in its inputs, step after step."""

    def __init__(self) -> None:
        self._known: dict[Hashable, OriginMasks] = {}
        self._alike: dict[Hashable, OriginMasks] = {}
        self._names: set[int] = set()  # the ids of those, each of which stands for all its equals
        self._own: set[Value] = set()  # hollow tensors whose masks we made, and may overwrite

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
                    if (shares := _assign_in_place(step, tensor.patch, given)) is not None:
                        return shares
        situation = _situation(step, tensor)
        if situation is None or None in (names := list(map(self._name, given))):
            return _spread(step, output, given, explain)
        if (shares := self._known.get(key := (situation, *names))) is None:
            shares = self._known[key] = self._first_alike(_spread(step, output, given, explain))
        return shares

    def _name(self, shares: OriginMasks) -> int | None:
        """Give a number that equal shares have in common, unless they may yet be overwritten."""
        if not shares:
            return 0
        if id(shares) in self._names:
            return id(shares)
        fixed = all(type(share.marks) is Bits for share in shares.values())
        return id(self._first_alike(shares)) if fixed else None

    def _first_alike(self, shares: OriginMasks) -> OriginMasks:
        first = self._alike.setdefault(frozenset(shares.items()), shares)
        self._names.add(id(first))
        return first


def _assign_in_place(step: Step, patch: Value, given: list[OriginMasks]) -> OriginMasks | None:
    """Spare a loop that fills a large array the array's size at each turn, if nothing is born."""
    shares, value = given[0], step.args[2]
    copied = type(value) is Operand and step.inputs[value.position].dtype == patch.dtype
    brought = given[value.position] if copied else {}
    if not (patch.finite or brought) or not brought.keys() <= shares.keys():
        return None
    key = step.decode(step.args[1])
    for label, share in shares.items():
        share.mask()[key] = brought[label].mask() if label in brought else False
    return shares


def _situation(step: Step, tensor: Value) -> Hashable:
    """Sum up what decides a small step's shares, besides its inputs'. A loop mostly repeats it."""
    if type(step) is not Step or len(step.outputs) > 1 or needs_values(step.name):
        return None
    parts: list[Hashable] = [step.location, step.name, step.phase, step.module]
    for value in (tensor, *step.inputs):
        if value.data is None or math.prod(value.shape) > _SMALL:
            return None
        parts.append(value.load().tobytes() if value.dtype.kind in "biu" else None)
        parts.append(value.shape)
    for x in step.args:
        parts.append(x if type(x) is Operand else 0 if type(x) is float else repr(x))
    array, keywords = tensor.load(), repr(step.kwargs) if step.kwargs else ""
    return (*parts, keywords, np.isnan(array).tobytes(), np.isinf(array).tobytes())


def _spread(
    step: Step, output: int, given: list[OriginMasks], explain: Explain | None
) -> OriginMasks:
    tensor = step.outputs[output]
    relation = None
    shares: OriginMasks = {}
    for kind in KINDS:
        bad = None if tensor.lazy else tensor.where(kind)
        if bad is not None and not bad.any():
            continue
        labels = [label for label in {k: 0 for each in given for k in each} if label.kind == kind]
        born = _written(step, tensor, kind) if bad is None else bad
        for label in labels:
            masks = [each[label].mask() if label in each else None for each in given]
            if len(labels) == 1 and bad is not None and _floods(masks, bad):
                reached = bad
            else:
                relation = relation or step.known_relation(output) or everything(step.call, output)
                reached = relation.forward(masks)
                reached = np.asarray(reached if bad is None else reached & bad)
            if reached.any():
                origins = [o for each in given if label in each and (o := each[label].origin)]
                first = min(origins, key=lambda origin: origin.step.serial, default=None)
                shares[label] = OriginMask(reached, first)
                born = None if born is None else np.asarray(born & ~reached)
        if born is not None and born.any():
            if older := shares.get(label := OriginKey.of(step, kind)):
                shares[label] = OriginMask(np.asarray(older.mask() | born), older.origin)
            else:
                shares[label] = OriginMask(born, explain and explain(born, kind))
    if tensor.lazy:
        return {label: OriginMask(np.array(s.mask()), s.origin) for label, s in shares.items()}
    return {label: OriginMask(Bits(share.mask()), share.origin) for label, share in shares.items()}


def _floods(masks: list[Mask | None], bad: Mask) -> bool:
    """Spare the rule, which is dear for a convolution, once a NaN has taken over."""
    return bad.size > 2**12 and bool(bad.all()) and any(m is not None and m.all() for m in masks)


def _written(step: Step, tensor: Value, kind: str) -> Mask | None:
    """Mark the bad elements that an assignment put into a hollow tensor."""
    if tensor.patch is None or tensor.patch.finite:
        return None
    mask = np.zeros(tensor.shape, np.bool_)
    mask[step.decode(step.args[1])] = tensor.patch.where(kind)
    return mask
