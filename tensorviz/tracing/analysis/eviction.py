"""Keep a trace within its memory.

Steps age in three stages. In the window they have all their values. Once retired, only the steps
that a NaN or Inf still in use passed through are kept, with the outline of those elements and the
operands of births. When even these are too many, the oldest hand their births on to the tensors
that they made and are dropped: the line is then still known, but the path is not.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

import numpy as np

from tensorviz.core.errors import NotKeptError
from tensorviz.ops import needs_values
from tensorviz.ops.call import Index, Mask
from tensorviz.tracing.analysis.propagation import Propagator
from tensorviz.tracing.analysis.unhandled import absorbs
from tensorviz.tracing.analysis.walk import bad_source, born_at
from tensorviz.tracing.model.history import STEP_BYTES, History
from tensorviz.tracing.model.origin import Hop, Origin
from tensorviz.tracing.model.steps import Step
from tensorviz.tracing.model.values import KINDS, Value, first_marked

__all__ = ["evict", "note_births"]

_WINDOW_SHARE = 0.5
_KEPT_SHARE = 0.25
_PINNED_SHARE = 1 / 16
_SMALL = 256  # bytes: no larger than an outline


def evict(history: History, live: Iterable[Value]) -> None:
    """Shrink the window, and what is kept of older steps, to their shares of the memory.

    `live` are the values that the recorder holds for the program's arrays.
    """
    with np.errstate(all="ignore"):
        count, window_weight, recent = _split(history)
        old = history.shift(count)
        needed = _lineage([*history.kept.values(), *old], history.start)
        history.kept = {step.serial: step for step in needed}
        used = _all_tensors(needed)
        # A value that a step in the window uses, such as a model's weight, is counted there.
        weights = {value: value.weight for value in used if value.seen < history.start}
        heavy = {v for v in used if (weights.get(v) or v.weight) > _SMALL}
        for step in old:
            if step.serial not in history.kept:
                _note_handling(step)
            elif heavy and not heavy.isdisjoint(_tensors(step)):
                _pin(step, history.memory)
        # Any other value of an old step is freed along with that step.
        held = _all_tensors(old) | heavy
        held.update(value for value in chain(live, recent) if value.maker < history.start)
        pinned = {value for step in needed for value in step.pinned}
        for value in held:
            value.recipe = None
            if value.data is None:
                continue
            if value.seen < history.start and value not in pinned and value.weight > _SMALL:
                value.release(outline=value in used)
            elif type(value.data) is memoryview:  # It must not keep its whole slab alive.
                value.data = bytes(value.data)
        weights.update({value: value.weight for value in heavy if value in weights})
        history.weight = window_weight + _collapse(history, weights)


def note_births(step: Step) -> bool:
    """Explain a few likely births while the operands are at hand. Tell whether there were any."""
    for output, tensor in enumerate(step.outputs):
        if tensor.data is None or tensor.finite:
            continue
        relation = step.known_relation(output)
        for kind in KINDS:
            for index in _likely_births(step, tensor, kind):
                if not bad_source(Hop(step, tensor, index, tensor.at(index)), relation, kind):
                    found = {(output, index): step.diagnose(index, output)}
                    step.diagnoses = {**(step.diagnoses or {}), **found}
    return bool(step.diagnoses)


def _likely_births(step: Step, tensor: Value, kind: str) -> set[Index]:
    bad = tensor.where(kind)
    if (first := first_marked(bad)) is None:
        return set()
    for operand in step.inputs:
        if operand.shape == bad.shape and not operand.lazy and not operand.finite:
            bad = np.asarray(bad & ~operand.where(kind))
    return {first, first_marked(bad) or first}


def _split(history: History) -> tuple[int, int, set[Value]]:
    """Give the number of steps to retire, and the weight and the values of the rest."""
    weight, counted = 0, set[Value]()
    room, count = history.memory * _WINDOW_SHARE, len(history.entries)
    for entry in reversed(history.entries):
        more = STEP_BYTES
        for x in entry if type(entry) is tuple else _tensors(entry):
            if isinstance(x, Value) and x not in counted:
                counted.add(x)
                more += x.weight
                if x.seen < history.start + count - 1:  # A draft has yet to say so.
                    x.seen = history.start + count - 1
        if weight + more > room:
            break
        weight += more
        count -= 1
    return count, weight, counted


def _lineage(steps: list[Step], start: int) -> list[Step]:
    """Pick the steps that a NaN or Inf still in use came through. A finite tensor cuts the line."""
    wanted: set[Value] = set()
    lineage = []
    for step in reversed(steps):
        for value in step.outputs:
            in_use = value in wanted or value.seen >= start or value.alive
            if in_use and (
                not value.finite or (value.lazy and (value in wanted or not step.inputs))
            ):
                lineage.append(step)
                wanted.update(step.inputs)
                break
    return lineage[::-1]


def _note_handling(step: Step) -> None:
    if not all(value.finite for value in step.inputs) and absorbs(step):
        for value in step.inputs:
            value.handled = True


def _pin(step: Step, memory: int) -> None:
    """Choose the values that a kept step cannot be understood without."""
    tensors = _tensors(step)
    selectors = [value for value in step.inputs if value.dtype.kind in "biu"]
    whole = note_births(step) or needs_values(step.name)
    affordable = sum(value.weight for value in tensors) <= memory * _PINNED_SHARE
    step.pinned = tensors if whole and affordable else selectors


def _collapse(history: History, weights: dict[Value, int]) -> int:
    """Drop the oldest kept steps until the rest fit their share, and give the rest's weight."""
    weight = len(history.kept) * STEP_BYTES + sum(weights.values())
    spread = Propagator()
    for step in list(history.kept.values()):
        if weight <= history.memory * _KEPT_SHARE:
            break
        given = [value.shares or {} for value in step.inputs]
        for output, value in enumerate(step.outputs):
            if not value.finite:
                try:
                    value.shares = spread(step, output, given, partial(_explain, history, value))
                except NotKeptError:
                    value.shares = None
        del history.kept[step.serial]
        weight -= STEP_BYTES
        for value in _tensors(step):
            if value.seen <= step.serial:
                weight -= (freed := weights.pop(value, 0))
                if freed > _SMALL:
                    value.release()
                value.shares = value.shares if value.alive else None
    return weight


def _explain(history: History, tensor: Value, born: Mask, kind: str) -> Origin:
    step, index = history.kept[tensor.maker], first_marked(born) or ()
    element = (math.nan if kind == "nan" else math.inf) if tensor.lazy else tensor.at(index)
    return born_at(history, Hop(step, tensor, index, element), kind)


def _tensors(step: Step) -> Sequence[Value]:
    patch = step.outputs[0].patch if step.outputs else None
    return [*step.inputs, *step.outputs, patch] if patch else [*step.inputs, *step.outputs]


def _all_tensors(steps: Iterable[Step]) -> set[Value]:
    return set(chain.from_iterable(map(_tensors, steps)))
