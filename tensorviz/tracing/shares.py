"""Carry births forward: which of a tensor's NaNs and Infs each line of code is behind."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorviz.ops import everything
from tensorviz.ops.call import Mask
from tensorviz.tracing.origin import Origin
from tensorviz.tracing.places import Place
from tensorviz.tracing.steps import InputStep, Step
from tensorviz.tracing.values import KINDS, Bits, Value

__all__ = ["Label", "Share", "Shares", "spread"]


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


def spread(
    step: Step,
    output: int,
    given: list[Shares],
    explain: Callable[[Mask, str], Origin] | None = None,
) -> Shares:
    """Work out the shares in one output from those in each input.

    `explain` makes the origin of elements that are born here.
    """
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
        return shares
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
