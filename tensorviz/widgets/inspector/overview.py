"""What the inspector says of a whole tensor, whichever slice is shown."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.indexing import format_index
from tensorviz.core.kinds import FLAGS
from tensorviz.core.sources.text import short_text
from tensorviz.core.stats.colour import histogram
from tensorviz.core.stats.summary import Summary
from tensorviz.widgets.inspector.data import Subject
from tensorviz.widgets.inspector.frame import range_texts
from tensorviz.widgets.render.wire import Json

__all__ = ["overview", "statistics"]

_STRIP_BINS = 256
_LISTED = 8


def overview(subject: Subject) -> Json:
    """Give the header and the side panels as `static/inspector/inspector.js` takes them."""
    source, found = subject.source, subject.survey.summary
    present = [kind for kind in subject.sought if subject.count(kind)]
    return {
        "name": subject.name,
        "reading": subject.reading,
        "panes": list(subject.panes),
        "about": subject.about(),
        "verdict": subject.verdict,
        "partial": subject.partial,
        "scanning": subject.scanning,
        "failed": "offends" in present,
        "size": source.size,
        "shape": source.shape,
        "names": source.names,
        "labelled": any(labels is not None for labels in source.labels),
        "counts": [
            {
                "kind": kind,
                "word": subject.word(kind),
                "count": subject.count(kind),
                "first": subject.first(kind, _LISTED),
            }
            for kind in subject.sought
            if kind != "masked" or kind in present
        ],
        "strips": [[_lane(subject, kind, axis) for kind in present] for axis in range(source.ndim)],
        "histogram": _histogram(subject) if found.finite else None,
        "statistics": statistics(found),
        "notes": [
            {**vars(note), "index": None if note.index is None else format_index(note.index)}
            for note in subject.notes
        ],
    }


def statistics(found: Summary) -> list[tuple[str, str]]:
    """Give the names and short texts of the statistics of the finite values."""
    if not found.finite:
        return []
    low, mean, high = range_texts([found.min, found.mean, found.max])
    return [("min", low), ("max", high), ("mean", mean), ("std", short_text(found.std))]


def _lane(subject: Subject, kind: str, axis: int) -> Json:
    """Mark each stretch of an axis: 1 if some elements there are of the kind, 2 if all are."""
    _, surveyed, what = subject.sought[kind]
    marks = surveyed.marks(axis, _STRIP_BINS)
    held: NDArray[Any] = np.add(
        marks.flags & FLAGS[what] != 0, marks.full & FLAGS[what] != 0, dtype=np.uint8
    )
    return {"kind": kind, "step": marks.step, "marks": held}


def _histogram(subject: Subject) -> Json:
    found = subject.survey.summary
    colours = subject.colours[True][-1]
    bins = histogram(found, within=colours)
    return {
        "counts": bins.counts.astype(np.uint32),
        "ends": range_texts([bins.low, bins.high]),
        "clipped": colours.clipped,
        "sampled": bins.sampled,
        "magnitude": found.dtype.kind == "c",
    }
