"""What the inspector looks at: the tensors that it draws, and all that is known about them."""

import bisect
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorviz.core.dtypes import Array
from tensorviz.core.indexing import Index, format_index
from tensorviz.core.kinds import WORDS, Kind
from tensorviz.core.sources import Source, adapt
from tensorviz.core.sources.text import (
    bytes_text,
    count_text,
    element_text,
    shape_text,
    short_text,
    total_text,
)
from tensorviz.core.stats.checks import fingerprint
from tensorviz.core.stats.colour import ColourRange, colour_range
from tensorviz.core.stats.compare import agreement, compare, difference
from tensorviz.core.stats.comparisons import Comparison
from tensorviz.core.stats.find_next import step
from tensorviz.core.stats.summary import Summary, summary
from tensorviz.core.stats.survey import Survey, Surveyor, survey
from tensorviz.widgets.host.background import Job, can_wait
from tensorviz.widgets.host.lifetime import notebook_shell
from tensorviz.widgets.render.cells import KINDS

__all__ = ["Subject", "TensorNote", "subject_of"]

Element = tuple[int, ...]
Names = Sequence[str | None] | None

# A tensor up to this size is copied, so that a view made in a loop keeps its iteration's values.
_MOST_COPIED_BYTES = 4 * 2**20
# In a notebook, a slow check for changes is not repeated for every mouse movement: it holds for a
# moment, unless a cell runs.
_QUICK_CHECK_SECONDS = 0.005
_REST_PER_CHECK, _LONGEST_REST_SECONDS = 10, 1.0


@dataclass(frozen=True)
class TensorNote:
    """A finding in words, the kind of mark that goes with it, and the place that it is about."""

    text: str
    kind: str | None = None
    index: Index | None = None


class Subject:
    """One tensor, and its survey.

    Attributes
    ----------
    panes
        The tensors that are drawn side by side, by title. The last is `source`, the surveyed one.
    valid
        False where an element failed a check, if there was one.
    reading
        How many times the tensor has been found changed, or more of it has been scanned.
    partial
        If the survey covers only a part of the tensor, the sentence that says so.
    sought
        For each kind of element that can be stepped through: where to look, and for what.
    """

    kinds: tuple[Kind, ...] = KINDS
    offenders = "invalid"

    def __init__(self, x: object, name: str, names: Names) -> None:
        self.name = name
        self.source = _kept(adapt(x, names))
        self.panes = {name: self.source}
        self.valid: Source | None = None
        self.verdict = ""
        self.reading = 0
        self.partial = ""
        self.scanning = False
        self._scan: tuple[Job, Surveyor] | None = None
        self._prepare()
        self._fingerprints = self._take_fingerprints()
        self._survey()

    def about(self) -> str:
        """Give the dtype, shape and size."""
        source = next(iter(self.panes.values()))
        shape = shape_text(source.shape, source.names)
        return f"{source.dtype_name} · {shape} · {bytes_text(source.nbytes)}"

    def text(self) -> str:
        """Give the summary and the findings."""
        lines = [self.verdict, self.partial, f"{self.name}: {self.survey.summary}"]
        return "\n".join([*filter(None, lines), *(f"  {note.text}" for note in self.notes)])

    def count(self, kind: str) -> int:
        """Give the number of elements of a kind."""
        _, surveyed, what = self.sought[kind]
        return surveyed.summary.count(what)

    def word(self, kind: str) -> str:
        """Give the name of a kind."""
        return self.offenders if kind == "offends" else WORDS[self.sought[kind][2]]

    def first(self, kind: str, most: int) -> list[Element]:
        """Give the first elements of a kind, in C order, as far as the survey kept them."""
        _, surveyed, what = self.sought[kind]
        return list(map(tuple, surveyed.locations[what].indices[:most].tolist()))

    def step(self, kind: str, start: Element | None, backward: bool) -> tuple[int, Element] | None:
        """Give the rank and index of the next element of a kind, wrapping round."""
        source, _, what = self.sought[kind]
        known = self.first(kind, self.count(kind))
        search = bisect.bisect_left if backward else bisect.bisect_right
        rank = (0 if start is None else search(known, start)) - backward
        is_all = len(known) == self.count(kind) or self.partial
        # Past the listed elements, finding the next takes a scan.
        if known and (is_all or 0 <= rank < len(known) - backward):
            return rank % len(known), known[rank % len(known)]
        return None if self.partial else step(source, what, start, backward)

    def values(self, index: Element) -> list[str]:
        """Give an element of each pane, exactly."""
        return [element_text(source, index) for source in self.panes.values()]

    def scales(self, data: Sequence[Summary | Array], robust: bool) -> list[ColourRange]:
        """Give each pane's colour scale, from its values."""
        return [colour_range(values, robust) for values in data]

    def refresh(self, *, force: bool) -> bool:
        """Survey the tensor again if it has changed, and say whether it had."""
        if not force and self._cell == _cells_run() and time.perf_counter() < self._trusted_until:
            return False
        fingerprints = self._take_fingerprints()
        if fingerprints == self._fingerprints:
            return False
        self.reading += 1
        self._forget()
        self._survey()
        self._fingerprints = fingerprints
        return True

    def catch_up(self, *, stop: bool = False) -> None:
        """Take in what the scan has found since the last time, and perhaps stop it."""
        if self._scan and self.partial:
            job, surveyor = self._scan
            if stop:
                job.stop()
            # Read this first, so that a scan which ends meanwhile is polled once more.
            self.scanning = job.running
            self.reading += 1
            self._adopt(found := surveyor.so_far())
            self.partial = job.report(1 - found.unread / self.source.size) if found.unread else ""
            self.scanning &= bool(self.partial)

    def _prepare(self) -> None:
        """Set the panes, the mask and the verdict."""

    def _scaled(self) -> list[Summary | Array]:
        return [self.survey.summary]

    def _forget(self) -> None:
        """Drop what was true only of the old values."""

    def _survey(self) -> None:
        if self.valid is None and self.source.size and can_wait(self.source):
            surveyor = Surveyor(self.source)
            self._scan, self.partial = (Job(self, surveyor.run), surveyor), "Not scanned yet."
            self.catch_up()
        else:
            self._adopt(survey(self.source))

    def _adopt(self, found: Survey) -> None:
        self.survey = found
        data = self._scaled()
        self.colours = {robust: self.scales(data, robust) for robust in (True, False)}
        self.notes = [
            TensorNote(found.text, found.kind, found.index) for found in self.survey.findings
        ]
        self.sought: dict[str, tuple[Source, Survey, Kind]] = {}
        if self.valid is not None:
            self.sought["offends"] = self.valid, survey(self.valid), "zero"
        self.sought |= {kind: (self.source, self.survey, kind) for kind in self.kinds}

    def _take_fingerprints(self) -> list[int]:
        start = time.perf_counter()
        fingerprints = [fingerprint(source) for source in list(self.panes.values())[:2]]
        took = time.perf_counter() - start
        rests = took > _QUICK_CHECK_SECONDS and notebook_shell() is not None
        self._trusted_until = (
            start + took + rests * min(_REST_PER_CHECK * took, _LONGEST_REST_SECONDS)
        )
        self._cell = _cells_run()
        return fingerprints


class _Failure(Subject):
    """A tensor that failed a validator."""

    def __init__(self, error: Any, name: str, names: Names) -> None:
        self._blame = str(error), adapt(error._valid) if error.count else None
        super().__init__(error.tensor, name, names)

    def _prepare(self) -> None:
        self.verdict, self.valid = self._blame

    def _forget(self) -> None:
        self.verdict, self.valid = "", None


class _Difference(Subject):
    """Two tensors and their difference."""

    # Where two tensors agree their difference is zero, which is not worth a mark.
    kinds = KINDS[:-1]
    offenders = "different"

    def __init__(self, comparison: Comparison, names: Names) -> None:
        self._a, self._b = (_kept(adapt(source, names)) for source in (comparison.a, comparison.b))
        self._tolerances = comparison.rtol, comparison.atol
        super().__init__(difference(self._a, self._b), "a - b", self._a.names)

    def text(self) -> str:
        return self._text

    def scales(self, data: Sequence[Summary | Array], robust: bool) -> list[ColourRange]:
        *sides, gap = super().scales(data, robust)
        # No difference is always the palest colour.
        reach = max(-gap.low, gap.high)
        return [*sides, replace(gap, low=-reach, high=reach, diverging=True)]

    def _scaled(self) -> list[Summary | Array]:
        both = np.concatenate([_values(summary(self._a)), _values(summary(self._b))])
        return [both, both, self.survey.summary]

    def _prepare(self) -> None:
        self.panes = {"a": self._a, "b": self._b, self.name: self.source}

    def _survey(self) -> None:
        # Compared afresh: the tensors may have changed since the user's comparison was made.
        comparison = compare(self._a, self._b, *self._tolerances)
        self.valid, self._text = agreement(comparison), str(comparison)
        self.verdict = _verdict(comparison)
        super()._survey()
        self.notes = [
            TensorNote(found.text, "offends", found.index) for found in comparison.findings
        ]
        if comparison.count and (worst := comparison.worst) is not None:
            a, b, _ = self.values(worst)
            text = f"the worst mismatch is {format_index(worst)}: {a} against {b}"
            self.notes.insert(0, TensorNote(text, "offends", worst))


def subject_of(obj: object, name: str | None, names: Names) -> Subject:
    """Wrap a tensor, a comparison, or the error of a validator."""
    if isinstance(obj, Comparison):
        return _Difference(obj, names)
    if isinstance(obj, ValueError) and hasattr(obj, "tensor"):
        return _Failure(obj, f"{name or 'error'}.tensor", names)
    return Subject(obj, name or "tensor", names)


def _kept(source: Source) -> Source:
    if not source.volatile or source.nbytes > _MOST_COPIED_BYTES:
        return source
    copy = adapt(source.read().copy())
    described = {key: getattr(source, key) for key in ("dtype_name", "names", "labels")}
    unrounded = tuple((place, _kept(column)) for place, column in source.unrounded)
    return replace(copy, **described, volatile=False, unrounded=unrounded)


def _verdict(found: Comparison) -> str:
    counted = (
        f"{total_text(found.count)} of {count_text(math.prod(found.shape), 'element')} differ"
        if found.count
        else "Equal"
    )
    errors = {"absolute": found.max_abs, "relative": found.max_rel}
    largest = [f"largest {name} error {short_text(size)}" for name, size in errors.items() if size]
    return " · ".join([f"{counted} at rtol {found.rtol:g}, atol {found.atol:g}", *largest])


def _values(found: Summary) -> Array:
    """Give a sample of the finite values that includes their extremes."""
    extremes = [found.min, found.max] if found.finite else []
    return np.append(found.sample, np.array(extremes, found.sample.dtype))


def _cells_run() -> int:
    return getattr(notebook_shell(), "execution_count", 0)
