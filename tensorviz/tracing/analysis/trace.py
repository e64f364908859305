"""The record of one run, and the questions that it answers."""

import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from tensorviz.core.errors import BadTypeError, BadValueError, NotKeptError
from tensorviz.core.sources.text import count_text
from tensorviz.core.sources.tree import leaves
from tensorviz.core.stats.checks import any_of
from tensorviz.core.upcalls import UPCALLS
from tensorviz.ops import is_generous, meaning
from tensorviz.ops.call import Index, Mask
from tensorviz.tracing.analysis.broadcasts import accidental_broadcasts
from tensorviz.tracing.analysis.lineage import lineage
from tensorviz.tracing.analysis.propagation import Propagator
from tensorviz.tracing.analysis.unhandled import is_excused, unhandled
from tensorviz.tracing.analysis.walk import follow, walk
from tensorviz.tracing.model import (
    KINDS,
    History,
    Hop,
    Origin,
    OriginKey,
    OriginMasks,
    Step,
    Value,
    first_marked,
)
from tensorviz.tracing.model.steps import check_index

__all__ = ["Trace"]

_MOST_PRINTED = 5
_Masks = dict[Value, OriginMasks]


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
        lookup: Callable[[Any], Value | None],
        notes: Sequence[str] = (),
        failed: Step | None = None,
        error: str = "",
    ) -> None:
        """`lookup` gives the value of a tensor that the user holds. Nothing else here is live."""
        self.result = result
        self.steps = steps
        self.notes = tuple(notes)
        self.failed = failed
        self.error = error
        self.results = results
        # By its id, each tensor in the result, with its value.
        self.returned: dict[int, tuple[Any, Value]] = {}
        self.lookup = lookup

    def origin(self, value: Any = None, index: Any = None) -> Origin | None:
        """Follow one NaN or Inf back to the op that made it.

        Parameters
        ----------
        value
            A tensor that the run made or used, a step's input or output, or a nest of them.
            The default is the result or, with no result, what is still alive at the end.
        index
            The element. The default is the first NaN in C order, else the first Inf.

        Returns
        -------
        The origin, or `None` if there is nothing non-finite.
        """
        with np.errstate(all="ignore"):
            if index is not None:
                return self._checked(walk(self.steps, *self._element(value, index)))
            if value is None:
                return self._origin
            return self._first_origin(self._tensors(value))

    def origins(self) -> list[Origin]:
        """Give every distinct origin that reaches the result, NaNs first, in order of birth.

        With no result, these reach the tensors that are still alive at the end. The iterations of a
        loop count as one origin. `spoils` is the number of elements that each affects.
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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the trace to a file, which holds your tensors' numbers and your source code.

        A `.tvtrace` opens with `tv.load` or `tensorviz show`, with neither the source nor the
        framework. An `.html` is the debugger as one page, which needs only a browser. An older
        file of that name stays whole until the new one is.
        """
        UPCALLS.save_trace(self, path)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled trace is its `.tvtrace`."""
        return UPCALLS.reduce_trace(self)

    @cached_property
    def ends(self) -> Sequence[Value]:
        """The tensors that the verdict is about: the result's, or else the unhandled ones."""
        self.steps.measure()
        return self.results or unhandled(self.steps)

    @property
    def verdict(self) -> str:
        """The verdict in words, for a trace with no origin."""
        subject = "in the result" if self.results else "was still alive at the end,"
        text = f"No NaN or Inf {subject} after {count_text(len(self.steps), 'op')}."
        # `argmax` of a broken model gives finite numbers, and an all-clear would mislead.
        for step in reversed(self.steps.nonfinite()):
            lost = not step.hidden and meaning(step.name) in ("argmax", "argmin", "argsort", "topk")
            if lost and any(math.isnan(value.peak) and not value.lazy for value in step.inputs):
                return (
                    f"{text} But `{step.source}` ({step.location.title}) was given a NaN to rank."
                )
        return text

    def __repr__(self) -> str:
        # An Inf that led to one of the NaNs is reported as part of that NaN.
        roots = {OriginKey.of(o.root.step, "inf") for o in self.origins() if o.root}
        origins = [o for o in self.origins() if OriginKey.of(o.step, o.kind) not in roots]
        parts = [repr(origin) for origin in origins[:_MOST_PRINTED]] or [self.verdict]
        if len(origins) > 1:
            parts = [
                f"{number}. {text}\nIt affects {count_text(origin.spoils, 'element')}."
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
    def _origin(self) -> Origin | None:
        return self._first_origin(self.ends) if self.results else next(iter(self._origins), None)

    @cached_property
    def _origins(self) -> list[Origin]:
        ends = [tensor for tensor in self.ends if not tensor.finite]
        masks = self._origin_masks(ends)
        counts: dict[OriginKey, int] = {}
        starts: dict[OriginKey, tuple[Value, Index]] = {}
        for tensor in ends:
            for key, reach in masks.get(tensor, {}).items():
                if (first := first_marked(mask := reach.mask())) is not None:
                    counts[key] = counts.get(key, 0) + int(np.count_nonzero(mask))
                    starts.setdefault(key, (tensor, first))
        found: dict[OriginKey, Origin] = {}
        for key, start in starts.items():
            several = sum(other.kind == key.kind for other in starts) > 1
            origin = walk(self.steps, *start, partial(_preferred, masks, key) if several else None)
            reached = [tensor for tensor in ends if key in masks.get(tensor, ())]
            if origin and (self.results or not is_excused(self.steps, origin, reached)):
                true_key = OriginKey.of(origin.step, origin.kind)
                if true_key == key or true_key not in found:
                    origin = self._checked(origin, masks) or origin
                    found[true_key] = dataclasses.replace(origin, spoils=counts[key])
        if not starts and (origin := self._first_origin(ends)):
            return [origin]
        return sorted(found.values(), key=lambda origin: (origin.kind != "nan", origin.step.number))

    def _checked(self, origin: Origin | None, masks: _Masks | None = None) -> Origin | None:
        """Mark it inexact if several origins enter one op whose rule may name too many sources."""
        crossed = [hop.step for hop in origin.path[:-1]] if origin else []
        names = set(filter(is_generous, {step.name for step in crossed}))
        if origin is None or not names:
            return origin
        generous = [step for step in crossed if step.name in names]
        masks = masks or self._origin_masks([v for s in generous for v in s.inputs if not v.finite])
        for step in generous:
            keys = {key for value in step.inputs for key in masks.get(value, ())}
            if sum(key.kind == origin.kind for key in keys) > 1:
                where = f"`{step.source}` ({step.location.title})"
                doubt = f"several origins meet in {where}, which may have stopped this one"
                return dataclasses.replace(origin, doubts=(*origin.doubts, doubt))
        return origin

    def _origin_masks(self, ends: Sequence[Value]) -> _Masks:
        """Carry origins forward through the steps that lead to these tensors."""
        wanted, tables, propagate = set(ends), self.steps.tables, Propagator()
        steps = lineage(self.steps.nonfinite() if ends else [], wanted, lambda _, v: not v.finite)
        masks = {value: known for value, known in tables.origin_masks.items() if value in wanted}
        for step in steps:
            given = [masks.get(value, {}) for value in step.inputs]
            for output, value in enumerate(step.outputs):
                if value in wanted:
                    masks[value] = propagate(step, output, given)
            for value in step.inputs:
                if value.lazy and value.last_use <= step.serial and value not in tables.alive:
                    masks.pop(value, None)
        return masks

    def _first_origin(self, tensors: Sequence[Value]) -> Origin | None:
        for kind in KINDS:
            for tensor in tensors:
                if not tensor.finite and (first := _first(tensor, kind)) is not None:
                    return self._checked(walk(self.steps, tensor, first))
        return None

    def _tensors(self, value: Any) -> Sequence[Value]:
        ends = self.ends
        if value is None or (self.results and value is vars(self).get("result")):
            return ends
        if type(value) is int or (type(value) is tuple and all(type(x) is int for x in value)):
            raise BadTypeError(
                f"The first argument is a tensor. For an element, pass index={value}."
            )
        tensors = [value] if isinstance(value, Value) else [leaf for _, leaf in leaves(value)]
        if not tensors:
            raise BadTypeError(f"Cannot follow a {type(value).__name__} back: it holds no tensor.")
        known = [x if isinstance(x, Value) else self.lookup(x) for x in tensors]
        if any(v is None and any_of(x, "nonfinite") for x, v in zip(tensors, known, strict=True)):
            raise BadValueError(
                "The trace never saw this tensor. Pass one that the traced code made or used, "
                "with index= for an element of it."
            )
        return [v for v in known if v is not None]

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


def _preferred(masks: _Masks, key: OriginKey, tensor: Value) -> Mask | None:
    reach = masks.get(tensor, {}).get(key)
    return reach and reach.mask()
