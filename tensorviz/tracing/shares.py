"""Carry births forward: which of a tensor's NaNs and Infs each line of code is behind."""

import contextlib
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from tensorviz.core.errors import NotKeptError
from tensorviz.ops import everything, needs_values
from tensorviz.ops.call import Mask, Operand
from tensorviz.tracing.origin import Origin
from tensorviz.tracing.places import Place
from tensorviz.tracing.steps import InputStep, Step
from tensorviz.tracing.values import KINDS, Bits, Value

__all__ = ["Label", "Share", "Shares", "Spreader"]

_SMALL = 2**10


class Label(NamedTuple):
    """What makes two origins distinct. The turns of a loop share a label."""

    kind: str
    place: Place
    name: str
    phase: str
    module: str
    input: int

    @classmethod
    def of(cls, step: Step, kind: str) -> "Label":
        known_input = isinstance(step, InputStep) and not step.doubt
        serial = step.serial if known_input else -1
        return cls(kind, step.place, step.name, step.phase, step.module, serial)


class Share(NamedTuple):
    """The elements that one label reaches, with its first birth if the steps are being dropped."""

    marks: Bits | Mask
    origin: Origin | None

    def mask(self) -> Mask:
        return self.marks.mask() if isinstance(self.marks, Bits) else self.marks


Shares = dict[Label, Share]


Explain = Callable[[Mask, str], Origin]


class Spreader:
    """Works out the shares in a step's output from those in its inputs, step after step."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Shares] = {}
        self._own: set[Value] = set()  # hollow tensors whose masks we made, and may overwrite

    def __call__(
        self, step: Step, output: int, given: list[Shares], explain: Explain | None = None
    ) -> Shares:
        """`explain` makes the origin of elements that are born here."""
        tensor = step.outputs[output]
        if tensor.hollow and tensor.patch:
            self._own.add(tensor)
            if step.inputs[0] in self._own:
                self._own.remove(step.inputs[0])
                with contextlib.suppress(NotKeptError):
                    if (shares := _assign_in_place(step, tensor.patch, given)) is not None:
                        return shares
        if (key := _situation(step, tensor, given)) is None:
            return _spread(step, output, given, explain)
        if key not in self._known:
            self._known[key] = _spread(step, output, given, explain)
        return self._known[key]


def _assign_in_place(step: Step, patch: Value, given: list[Shares]) -> Shares | None:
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


def _situation(step: Step, tensor: Value, given: list[Shares]) -> Hashable:
    """Sum up all that decides a small step's shares. The turns of a loop mostly repeat it."""
    tensors = (tensor, *step.inputs)
    if type(step) is not Step or len(step.outputs) > 1 or needs_values(step.name):
        return None
    if any(value.size > _SMALL or value.data is None for value in tensors):
        return None
    arguments = [x if type(x) is Operand else 0 if type(x) is float else repr(x) for x in step.args]
    selectors = [v.load().tobytes() if v.dtype.kind in "biu" else v.shape for v in step.inputs]
    if not all(type(share.marks) is Bits for shares in given for share in shares.values()):
        return None
    marks = [frozenset(shares.items()) for shares in given]
    array = tensor.load()
    outline = np.isnan(array).tobytes(), np.isinf(array).tobytes(), array.shape
    return (
        step.place,
        step.name,
        step.phase,
        step.module,
        repr(step.kwargs),
        outline,
        *arguments,
        *selectors,
        *marks,
    )


def _spread(step: Step, output: int, given: list[Shares], explain: Explain | None) -> Shares:
    tensor = step.outputs[output]
    relation = None
    shares: Shares = {}
    for kind in KINDS:
        bad = None if tensor.hollow else tensor.where(kind)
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
                shares[label] = Share(reached, first)
                born = None if born is None else np.asarray(born & ~reached)
        if born is not None and born.any():
            if older := shares.get(label := Label.of(step, kind)):
                shares[label] = Share(np.asarray(older.mask() | born), older.origin)
            else:
                shares[label] = Share(born, explain and explain(born, kind))
    if tensor.hollow:
        return {label: Share(np.array(s.mask()), s.origin) for label, s in shares.items()}
    return {label: Share(Bits(share.mask()), share.origin) for label, share in shares.items()}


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
