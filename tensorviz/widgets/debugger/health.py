"""Which steps hold NaNs and Infs, which of those reach the result, and their timeline."""

import math
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from tensorviz.ops.call import Mask
from tensorviz.tracing.analysis.lineage import lineage
from tensorviz.tracing.analysis.unhandled import unhandled
from tensorviz.tracing.model import History, Step, Value
from tensorviz.widgets.render.wire import Json

__all__ = ["Health", "Level", "tally"]

_BINS = 480
_DEEPEST = 4
# The most elements to read in telling masks from faults, and the least that one step counts as.
_EFFORT, _LEAST_EFFORT = 2**24, 2**13


class Level(IntEnum):
    """How bad a step's outputs are."""

    FINITE = 0
    HANDLED = 1
    INF = 2
    NAN = 3


class Health:
    """Each step's largest magnitude and `Level`.

    A NaN or Inf was handled if it reaches neither `ends` nor an unhandled tensor.
    """

    def __init__(self, history: History, ends: Sequence[Value]) -> None:
        self.peaks = history.peaks()
        bad = np.where(np.isnan(self.peaks), Level.NAN, Level.INF * np.isinf(self.peaks))
        ends = [*ends, *unhandled(history)] if bad.any() else ends
        self.levels = np.where(_HarmSearch(ends).harmful(history), bad, bad > 0).astype(np.uint8)

    def level(self, steps: range) -> Level:
        """Give the worst level among some steps."""
        return Level(int(self.levels[steps.start : steps.stop].max(initial=0)))

    def timeline(self, period: int = 1) -> Json:
        """Reduce the run to a few hundred bins, each with its highest peak and its worst level.

        `heights` are logarithms to base 10, and NaN where no step had a finite peak above zero.
        `envelope` is their maximum over the last `period` steps, which smooths a loop's iterations.
        """
        count = len(self.peaks)
        bins = min(count, _BINS)
        starts = np.arange(bins) * count // max(bins, 1)
        drawn = np.isfinite(self.peaks) & (self.peaks > 0)
        heights = np.log10(np.fmax.reduceat(np.where(drawn, self.peaks, np.nan), starts))
        envelope = heights
        for shift in range(1, math.ceil(period * bins / max(count, 1))):
            envelope = np.fmax(envelope, np.append(heights[:shift], heights[:-shift]))
        known = heights[~np.isnan(heights)]
        low = math.floor(known.min()) if known.size else 0
        worst = self.level(range(count))
        nonfinite = np.flatnonzero(self.levels == worst)
        return {
            "count": count,
            "heights": heights.astype(np.float32),
            "envelope": np.where(np.isnan(heights), np.nan, envelope).astype(np.float32),
            "levels": np.maximum.reduceat(self.levels, starts),
            "low": low,
            "high": max(low + 1, math.ceil(known.max(initial=low))),
            "nonfinite": worst > Level.HANDLED
            and {"first": nonfinite[0], "last": nonfinite[-1], "kind": worst.name.lower()},
        }


def tally(values: Sequence[Value], most: float = math.inf) -> str:
    """Count the NaNs or else the Infs, as in `3 NaN`, unless that means reading `most` elements."""
    bad = [value for value in values if not value.finite]
    if not bad:
        return ""
    kind, word = ("nan", "NaN") if any(math.isnan(v.peak) for v in bad) else ("inf", "Inf")
    if any(value.lazy for value in bad):
        return f"{word}?"
    if sum(value.size for value in bad) > most:
        return word
    count = sum(int(np.count_nonzero(value.where(kind))) for value in bad)
    return f"{count} {word}" if count else word


class _HarmSearch:
    """Walks back from the ends, through the tensors whose NaNs or Infs may reach them."""

    def __init__(self, ends: Sequence[Value]) -> None:
        self._ends = {value for value in ends if not value.finite}
        self._users: dict[Value, list[Step]] = {value: [] for value in self._ends}
        self._effort = _EFFORT

    def harmful(self, history: History) -> Mask:
        """Mark the steps that made those tensors."""
        harmful = np.zeros(len(history), np.bool_)
        held = history.nonfinite() if self._ends else []
        steps = lineage(held, set(self._ends), self._follows)
        harmful[[step.number for step in steps if not step.hidden]] = True
        if not all(history.holds(value.maker) for value in self._users):
            # Any step that was dropped may be on the way to them.
            dropped = np.ones_like(harmful)
            dropped[[step.number for step in held if not step.hidden]] = False
            harmful |= dropped
        return harmful

    def _follows(self, step: Step, value: Value) -> bool:
        known = value in self._users
        if known or math.isnan(value.peak) or not (value.finite or self._absorbs(step, value)):
            self._users.setdefault(value, []).append(step)
        return value in self._users

    def _absorbs(self, step: Step, given: Value, depth: int = 0) -> bool:
        """Tell whether an input's Infs affect nothing, as when a mask's vanish in `exp`."""
        made, *others = step.outputs
        cost = max(given.size, made.size, _LEAST_EFFORT)
        if others or cost > self._effort or any(v.lazy for v in (made, *step.inputs)):
            return False
        self._effort -= cost
        infinite, made_nan, made_inf = given.where("inf"), made.where("nan"), made.where("inf")
        relation = step.known_relation()
        if not (relation and infinite.any() and (made_nan.any() or made_inf.any())):
            return False
        fed = relation.forward([infinite if value is given else None for value in step.inputs])
        nans = [value.where("nan") if math.isnan(value.peak) else None for value in step.inputs]
        if (fed & made_nan & ~relation.forward(nans)).any():
            return False
        if not (fed & made_inf).any():
            return True
        may_ask = depth < _DEEPEST and made not in self._ends
        return may_ask and all(self._absorbs(user, made, depth + 1) for user in self._users[made])
