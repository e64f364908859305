"""Turn values into cells: what both the canvas and matplotlib need in order to draw them."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.dtypes import real
from tensorviz.core.indexing import Index
from tensorviz.core.kinds import (
    FLAGS,
    MASKED,
    NAN,
    NEGINF,
    NONZERO,
    POSINF,
    ZERO,
    Kind,
    flags_of,
    unmask,
)
from tensorviz.core.sources import Source
from tensorviz.core.sources.text import exact_texts, short_text, slice_texts
from tensorviz.core.stats.colour import ColourRange, colour_range
from tensorviz.widgets.render.wire import Json

__all__ = [
    "BAD",
    "GLYPHS",
    "KINDS",
    "LEVELS",
    "OFFENDS",
    "Cells",
    "Ramp",
    "cells_in",
    "cells_of",
    "levels_of",
    "ramp_of",
    "rings",
]

KINDS: tuple[Kind, ...] = ("nan", "posinf", "neginf", "masked", "zero")
"""The kinds of value that have their own colour and mark, the most serious first."""
GLYPHS = {"nan": "●", "posinf": "▲", "neginf": "▼", "masked": "◆", "zero": "■", "offends": "✕"}
BAD = NAN | POSINF | NEGINF | MASKED
OFFENDS = 64
"""A flag beside those of `core.kinds`: the element failed a check or a comparison."""
LEVELS = 129
"""Steps of a colour ramp; odd, so that zero has the middle one."""

Ramp = Literal["diverging", "positive", "negative"]

_MOST_LABELS = 1024
_LONGEST_LABEL = 6
_EXPONENT = re.compile(r"e\+?(-?)0?")
_MOST_RINGS = 48
# A mark is isolated if few others lie in its square of this side, or in the squares around it.
_NEIGHBOURHOOD, _FEW = 8, 6


@dataclass(frozen=True)
class Cells:
    """An array of cells. Each stands for one element or, in a zoomed-out picture, for a block.

    Attributes
    ----------
    levels, flags
        Each cell's step on the colour ramp, and the kinds of value that it holds.
    texts, labels
        In C order, if given: exact values, and short ones to write in the cells.
    rings
        `(flat position, kind)` of the special cells that are too lonely to be noticed.
    rgb
        The colours of an image, which then replace the ramp.
    """

    levels: NDArray[np.uint8]
    flags: NDArray[np.uint8]
    ramp: Ramp
    texts: list[str] | None = None
    labels: list[str] | None = None
    rings: list[tuple[int, str]] = field(default_factory=list)
    rgb: NDArray[np.uint8] | None = None

    @property
    def shade(self) -> float:
        """How far to darken blocks that hold some zeros: little, if most blocks do."""
        mixed = np.count_nonzero(self.flags & (ZERO | NONZERO) == ZERO | NONZERO)
        return 0.6 if mixed < self.flags.size / 4 else 0.15

    def payload(self) -> Json:
        """Give the cells as `static/render/cells.js` takes them."""
        return {**vars(self), "shade": self.shade}


def cells_of(
    array: NDArray[Any],
    colours: ColourRange | None = None,
    *,
    robust: bool = True,
    texts: list[str] | None = None,
) -> Cells:
    """Give one cell, with its text, for each element of a small array."""
    flags = np.asarray(flags_of(array))
    values = np.asarray(real(unmask(array)[0]))
    has_value = flags & (ZERO | NONZERO) != 0
    values = np.where(has_value, values, np.zeros((), values.dtype))
    colours = colours or colour_range(values[has_value], robust).from_zero()
    texts = texts or exact_texts(array)
    labels = None
    if len(texts) <= _MOST_LABELS:
        labels = [_label(text, value) for text, value in zip(texts, values.flat, strict=True)]
    return Cells(levels_of(values, colours, False), flags, ramp_of(colours), texts, labels)


def cells_in(source: Source, index: Index, colours: ColourRange, *, transpose: bool) -> Cells:
    """Give the cells of a small slice of a tensor."""
    array = source.read(index)
    order: Literal["C", "F"] = "F" if transpose else "C"
    texts = slice_texts(source, index).ravel(order).tolist() if source.unrounded else None
    return cells_of(array.T if transpose else array, colours, texts=texts)


def ramp_of(colours: ColourRange) -> Ramp:
    """Choose the ramp that is palest nearest to zero."""
    if colours.diverging:
        return "diverging"
    return "negative" if colours.low < 0 else "positive"


def levels_of(values: NDArray[Any], colours: ColourRange, log: bool) -> NDArray[np.uint8]:
    """Give each value's step on the colour ramp."""
    return np.asarray(colours.place(values, log) * (LEVELS - 1) + 0.5).astype(np.uint8)


def rings(flags: NDArray[np.uint8]) -> list[tuple[int, str]]:
    """Find the isolated special cells of a two-dimensional picture."""
    present = np.bitwise_or.reduce(flags, axis=None)
    found: list[tuple[int, str]] = []
    for kind, bit in [("offends", OFFENDS), *((kind, FLAGS[kind]) for kind in KINDS)]:
        if not present & bit:
            continue
        positions = np.flatnonzero(flags & bit != 0)
        rows, columns = (part // _NEIGHBOURHOOD for part in np.divmod(positions, flags.shape[1]))
        height, width = (size // _NEIGHBOURHOOD + 3 for size in flags.shape)
        counts = np.bincount((rows + 1) * width + columns + 1, minlength=height * width)
        windows = np.lib.stride_tricks.sliding_window_view(counts.reshape(height, width), (3, 3))
        lonely = positions[windows.sum(axis=(2, 3))[rows, columns] <= _FEW]
        if len(lonely) <= _MOST_RINGS:
            found += [(position, kind) for position in lonely.tolist()]
    return found[::-1]


def _label(text: str, value: Any) -> str:
    if text == "masked":
        return "–"
    if text.endswith("j)"):
        return "" if "nan" in text or "inf" in text else f"|{short_text(value.item())}|"
    text = {"True": "1", "False": "0"}.get(text, text).removesuffix(".0")
    if len(text) <= (_LONGEST_LABEL if "." not in text else _LONGEST_LABEL - 2):
        return text
    number: Any = value if isinstance(value, np.longdouble) else float(value)
    text = short_text(number, 3 if 10 <= abs(number) < 1e6 else 2)
    return _EXPONENT.sub(r"e\1", text)
