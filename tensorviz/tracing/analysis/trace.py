"""The record of one run, and the questions that it answers."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from tensorviz.core.errors import BadValueError, NotKeptError
from tensorviz.core.sources.text import count_text
from tensorviz.core.upcalls import UPCALLS
from tensorviz.ops import is_generous, meaning
from tensorviz.ops.call import Index, Mask
from tensorviz.tracing.analysis.broadcasts import accidental_broadcasts
from tensorviz.tracing.analysis.propagation import OriginKey, OriginMasks, Propagator
from tensorviz.tracing.analysis.unhandled import is_excused, leftovers
from tensorviz.tracing.analysis.walk import follow, walk
from tensorviz.tracing.model.history import History
from tensorviz.tracing.model.origin import Hop, Origin
from tensorviz.tracing.model.steps import Step, check_index
from tensorviz.tracing.model.values import KINDS, Value, first_marked

__all__ = ["Trace"]

_MOST_PRINTED = 5


class Trace:
    """What one run of some code did.

    Attributes
    ----------
    result
        What the code returned.
    steps
        Its ops, in run order.
    notes
        What the trace could not see, in sentences.
    failed
        The op that raised, if one did. It has inputs and no outputs.
    error
        The exception that cut the run short, in words, or nothing.
    """

    def __init__(
        self,
        result: Any,
        steps: History,
        results: Sequence[Value],
        resolve: Callable[[Any], list[Value]],
        notes: Sequence[str] = (),
        failed: Step | None = None,
        error: str = "",
    ) -> None:
        self.result = result
        self.steps = steps
        self.notes = tuple(notes)
        self.failed = failed
        self.error = error
        self._results = results
        self._resolve = resolve

    def origin(self, value: Any = None, index: Any = None) -> Origin | None:
        """Follow one NaN or Inf back to the op that made it.

        Parameters
        ----------
        value
            A tensor that the run made or used, a step's input or output, or a nest of them.
            The default is the result or, with no result, what the code left behind.
        index
            The element. The default is the first NaN in C order, else the first Inf.

        Returns
        -------
        The origin, or `None` if there is nothing non-finite.
        """
        with np.errstate(all="ignore"):
            if index is not None:
                return self._vouch(walk(self.steps, *self._element(value, index)))
            if value is None and not self._results:
                return next(iter(self._origins), None)
            return self._first_origin(self._tensors(value))

    def origins(self) -> list[Origin]:
        """Give every distinct origin that reaches the result, NaNs first, in order of birth.

        With no result, these reach what the code left behind. The turns of a loop count as one
        origin. Each says in `spoils` how many elements it reaches.
        """
        with np.errstate(all="ignore"):
            return list(self._origins)

    def follow(self, value: Any = None, index: Any = (), limit: int = 1000) -> list[Hop]:
        """Follow any element back, finite or not, each time to the source that shaped it most.

        `value` may be a hop, such as the zero divisor in `origin.suspect`.
        """
        element = (value.tensor, value.index) if isinstance(value, Hop) else None
        with np.errstate(all="ignore"):
            return list(
                islice(follow(self.steps, *(element or self._element(value, index))), limit)
            )

    @cached_property
    def ends(self) -> Sequence[Value]:
        """The tensors that the verdict is about: the result's, or the bad ones left behind."""
        self.steps.measure()
        return self._results or leftovers(self.steps)

    @property
    def verdict(self) -> str:
        """The answer in words, when no origin is."""
        subject = "in the result" if self._results else "was left behind"
        text = f"No NaN or Inf {subject} after {count_text(len(self.steps), 'step')}."
        # `argmax` of a broken model gives finite numbers, and an all-clear would mislead.
        for step in reversed(self.steps.troubled()):
            lost = not step.hidden and meaning(step.name) in ("argmax", "argmin", "argsort", "topk")
            if lost and any(math.isnan(value.peak) and not value.lazy for value in step.inputs):
                return (
                    f"{text} But `{step.source}` ({step.location.title}) was given a NaN to rank."
                )
        return text

    def __repr__(self) -> str:
        # An Inf that went on to make one of the NaNs is told with that NaN.
        roots = {OriginKey.of(o.root.step, "inf") for o in self.origins() if o.root}
        origins = [o for o in self.origins() if OriginKey.of(o.step, o.kind) not in roots]
        parts = [repr(origin) for origin in origins[:_MOST_PRINTED]] or [self.verdict]
        if len(origins) > 1:
            parts = [
                f"{number}. {text}\nIt spoils {count_text(origin.spoils, 'element')}."
                for number, (text, origin) in enumerate(zip(parts, origins, strict=False), 1)
            ]
        if len(origins) > _MOST_PRINTED:
            parts.append(f"And {count_text(len(origins) - _MOST_PRINTED, 'more origin')}.")
        if self.error:
            parts.append(f"The run was cut short by {self.error}")
        return "\n\n".join([*parts, *self.notes, *accidental_broadcasts(self.steps)])

    def _ipython_display_(self) -> None:
        UPCALLS.show(self)

    @cached_property
    def _origins(self) -> list[Origin]:
        ends = [tensor for tensor in self.ends if not tensor.finite]
        shares = self._spread(ends)
        counts: dict[OriginKey, int] = {}
        starts: dict[OriginKey, tuple[Value, Index]] = {}
        for tensor in ends:
            for label, share in shares.get(tensor, {}).items():
                if (first := first_marked(mask := share.mask())) is not None:
                    counts[label] = counts.get(label, 0) + int(np.count_nonzero(mask))
                    starts.setdefault(label, (tensor, first))
        found: dict[OriginKey, Origin] = {}
        for label, start in starts.items():
            rivals = sum(other.kind == label.kind for other in starts) > 1
            origin = walk(self.steps, *start, partial(_steer, shares, label) if rivals else None)
            reached = [tensor for tensor in ends if label in shares.get(tensor, ())]
            if origin and (self._results or not is_excused(self.steps, origin, reached)):
                true_label = OriginKey.of(origin.step, origin.kind)
                if true_label == label or true_label not in found:
                    found[true_label] = dataclasses.replace(
                        self._vouch(origin, shares) or origin, spoils=counts[label]
                    )
        if not starts and (origin := self._first_origin(ends)):
            return [origin]
        return sorted(found.values(), key=lambda origin: (origin.kind != "nan", origin.step.number))

    def _vouch(
        self, origin: Origin | None, shares: dict[Value, OriginMasks] | None = None
    ) -> Origin | None:
        """Doubt an origin that had rivals at an op whose rule cannot tell which got through."""
        crossed = [hop.step for hop in origin.path[:-1]] if origin else []
        names = set(filter(is_generous, {step.name for step in crossed}))
        if origin is None or not names:
            return origin
        generous = [step for step in crossed if step.name in names]
        shares = shares or self._spread(
            [v for step in generous for v in step.inputs if not v.finite]
        )
        for step in generous:
            labels = {label for value in step.inputs for label in shares.get(value, ())}
            if sum(label.kind == origin.kind for label in labels) > 1:
                where = f"`{step.source}` ({step.location.title})"
                doubt = f"several origins meet in {where}, which may have stopped this one"
                return dataclasses.replace(origin, doubts=(*origin.doubts, doubt))
        return origin

    def _spread(self, ends: Sequence[Value]) -> dict[Value, OriginMasks]:
        """Carry births forward through the steps that lead to these tensors."""
        wanted = set(ends)
        lineage = []
        for step in reversed(self.steps.troubled() if ends else []):
            if not wanted.isdisjoint(step.outputs):
                lineage.append(step)
                wanted.update(value for value in step.inputs if not math.isfinite(value.peak))
        shares = {value: value.shares for value in wanted if value.shares}
        spread = Propagator()
        for step in reversed(lineage):
            given = [shares.get(value, {}) for value in step.inputs]
            for output, value in enumerate(step.outputs):
                if value in wanted:
                    shares[value] = spread(step, output, given)
            for value in step.inputs:
                if value.lazy and value.seen <= step.serial and not value.alive:
                    shares.pop(value, None)
        return shares

    def _first_origin(self, tensors: Sequence[Value]) -> Origin | None:
        for kind in KINDS:
            for tensor in tensors:
                if not tensor.finite and (first := _first(tensor, kind)) is not None:
                    return self._vouch(walk(self.steps, tensor, first))
        return None

    def _tensors(self, value: Any) -> Sequence[Value]:
        ends = self.ends
        if value is None or (value is self.result and self._results):
            return ends
        return [value] if isinstance(value, Value) else self._resolve(value)

    def _element(self, value: Any, index: Any) -> tuple[Value, Index]:
        tensors = self._tensors(value)
        if len(tensors) != 1:
            raise BadValueError(
                f"An index needs one tensor, but there are {len(tensors)}. Pass the one you mean."
            )
        return tensors[0], check_index(index, tensors[0].shape)


def _first(tensor: Value, kind: str) -> Index | None:
    try:
        return first_marked(tensor.where(kind))
    except NotKeptError:
        return None


def _steer(shares: dict[Value, OriginMasks], label: OriginKey, tensor: Value) -> Mask | None:
    share = shares.get(tensor, {}).get(label)
    return share and share.mask()
