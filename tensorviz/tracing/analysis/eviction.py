"""Keep a trace within its memory.

Steps age in three stages. In the window they have all their values. Once evicted, only the steps
that a NaN or Inf still in use passed through are kept, with the masks of those elements and the
operands of births. When even these are too many, the oldest pass their origins on to the tensors
that they made and are dropped: the line is then still known, but the path is not.
"""

import math
from collections.abc import Iterable
from functools import partial
from itertools import chain

import numpy as np

from tensorviz.core.errors import NotKeptError
from tensorviz.ops import needs_values
from tensorviz.ops.call import Index, Mask
from tensorviz.tracing.analysis.diagnosis import diagnose, doubt_at
from tensorviz.tracing.analysis.lineage import lineage
from tensorviz.tracing.analysis.propagation import Propagator
from tensorviz.tracing.analysis.unhandled import absorbs
from tensorviz.tracing.analysis.walk import bad_source, born_at
from tensorviz.tracing.model import KINDS, History, Hop, Origin, Step, Value, first_marked
from tensorviz.tracing.model.history import STEP_BYTES, tensors_of

__all__ = ["SMALL", "evict", "note_births"]

_WINDOW_SHARE = 0.5
_KEPT_SHARE = 0.25
_PINNED_SHARE = 1 / 16
SMALL = 256  # bytes: evicting a smaller value would save nothing


def evict(history: History, alive: set[Value]) -> None:
    """Shrink the window, and what is kept of older steps, to their shares of the memory.

    `alive` are the values of the tensors that the program still has.
    """
    with np.errstate(all="ignore"):
        count, window_weight, recent = history.newest(history.memory * _WINDOW_SHARE)
        old = history.shift(count)
        _keep_needed(history, old, alive)
        needed = _all_tensors(history.kept.values())
        large = {value for value in needed if value.weight > SMALL}
        _prepare(history, old, large)
        # Any other value of an old step is freed along with that step.
        older = {value for value in chain(alive, recent) if value.maker < history.start}
        _shrink(history, _all_tensors(old) | large | older, needed)
        # A value that a step in the window uses, such as a model's weight, is counted there.
        weights = {value: value.weight for value in needed if value.last_use < history.start}
        history.weight = window_weight + _drop_oldest(history, weights, alive)
        history.tables.prune(history.holds)


def note_births(history: History, step: Step) -> bool:
    """Diagnose a few likely births before their operands are lost. Tell if there were any."""
    known = history.tables.diagnoses
    for output, tensor in enumerate(step.outputs):
        if not tensor.whole or tensor.finite:
            continue
        relation = step.known_relation(output)
        for kind in KINDS:
            for index in _likely_births(step, tensor, kind):
                if not bad_source(Hop(step, tensor, index, tensor.at(index)), relation, kind):
                    doubt_at(history, step, index, output)  # This may run the op again.
                    found = diagnose(history, step, index, output)
                    known.setdefault(step.serial, {})[output, index] = found
    return step.serial in known


def _likely_births(step: Step, tensor: Value, kind: str) -> set[Index]:
    bad = tensor.where(kind)
    if (first := first_marked(bad)) is None:
        return set()
    for operand in step.inputs:
        if operand.shape == bad.shape and not operand.lazy and not operand.finite:
            bad = np.asarray(bad & ~operand.where(kind))
    return {first, first_marked(bad) or first}


def _keep_needed(history: History, old: list[Step], alive: set[Value]) -> None:
    """Keep the steps that a NaN or Inf still in use came through, or a lazy value may have."""
    steps, start = [*history.kept.values(), *old], history.start
    in_use = {
        value
        for step in steps
        for value in step.outputs
        if value.last_use >= start or value in alive
        if not value.finite or (value.lazy and not step.inputs)
    }
    needed = lineage(steps, in_use, lambda _, value: not value.finite or value.lazy)
    history.kept = {step.serial: step for step in needed}


def _prepare(history: History, old: list[Step], large: set[Value]) -> None:
    """Diagnose and pin what the evicted steps will need, while they still have their values."""
    for step in old:
        if step.serial not in history.kept:
            if not all(value.finite for value in step.inputs) and absorbs(step):
                history.tables.handled.update(step.inputs)
        elif large and not large.isdisjoint(tensors := tensors_of(step)):
            selectors = [value for value in step.inputs if value.dtype.kind in "biu"]
            whole = note_births(history, step) or needs_values(step.name)
            affordable = sum(value.weight for value in tensors) <= history.memory * _PINNED_SHARE
            if pinned := tensors if whole and affordable else selectors:
                history.tables.pinned[step.serial] = pinned


def _shrink(history: History, values: set[Value], needed: set[Value]) -> None:
    """Drop the numbers that neither the window nor a kept step's explanation needs."""
    pins = history.tables.pinned.items()
    pinned = {value for serial, each in pins if serial in history.kept for value in each}
    for value in values:
        value.recipe = None
        if value.data is None:
            continue
        if value.last_use < history.start and value not in pinned and value.weight > SMALL:
            value.evict(masks=value in needed)
        # Copy it, so that it does not keep its whole slab alive.
        elif type(value.data) is memoryview:
            value.fill(bytes(value.data))


def _drop_oldest(history: History, weights: dict[Value, int], alive: set[Value]) -> int:
    """Drop the oldest kept steps until the rest fit their share, and give the rest's weight."""
    weight = len(history.kept) * STEP_BYTES + sum(weights.values())
    masks, propagate, last = history.tables.origin_masks, Propagator(), -1
    for step in list(history.kept.values()):
        if weight <= history.memory * _KEPT_SHARE:
            break
        given = [masks.get(value, {}) for value in step.inputs]
        for output, value in enumerate(step.outputs):
            if not value.finite:
                try:
                    masks[value] = propagate(step, output, given, partial(_explain, history, value))
                except NotKeptError:
                    masks.pop(value, None)
        del history.kept[last := step.serial]
        weight -= STEP_BYTES
        for value in tensors_of(step):
            if value.last_use <= last:
                weight -= (freed := weights.pop(value, 0))
                if freed > SMALL:
                    value.evict()
                if value not in alive:
                    masks.pop(value, None)
    for value in [v for v in masks if v.last_use <= last and v not in alive]:
        del masks[value]
    return weight


def _explain(history: History, tensor: Value, born: Mask, kind: str) -> Origin:
    step, index = history.kept[tensor.maker], first_marked(born) or ()
    element = (math.nan if kind == "nan" else math.inf) if tensor.lazy else tensor.at(index)
    return born_at(history, Hop(step, tensor, index, element), kind)


def _all_tensors(steps: Iterable[Step]) -> set[Value]:
    return set(chain.from_iterable(map(tensors_of, steps)))
