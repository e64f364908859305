"""The inspector's view as a matplotlib figure."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import BboxImage
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import NullLocator
from matplotlib.transforms import Bbox, TransformedBbox

from tensorviz.core.kinds import NONZERO, ZERO
from tensorviz.widgets.inspector.data import Subject
from tensorviz.widgets.inspector.frame import GAP, Bar, Frame, Plane
from tensorviz.widgets.inspector.overview import statistics
from tensorviz.widgets.render.cells import GLYPHS, LEVELS, OFFENDS
from tensorviz.widgets.render.figures import (
    LETTER,
    MONO,
    TOKENS,
    add_axes,
    draw_cells,
    new_figure,
    paint,
    ramp,
    shorten,
    write,
)

__all__ = ["draw"]

_MARKERS = {"nan": "o", "posinf": "^", "neginf": "v", "masked": "D", "offends": "s", "zero": "s"}
_MARGIN, _LINE, _TITLE = 14, 18, 15
_NARROWEST = 560
_CURVE = 150
_MOST_NOTES = 6
_TICK_SIZE = 10


def draw(subject: Subject, frame: Frame | None, title: str | None) -> Figure:
    """Draw the picture with its colour bar. With a title, add a heading and the findings."""
    captioned = title is not None
    top = _MARGIN + (2 * _LINE + 14 if captioned else 0)
    layout = frame and _FigureLayout(frame, top)
    width = max(_NARROWEST if captioned else 1, layout.right + _MARGIN if layout else 0)
    letters = int((width - 2 * _MARGIN) / LETTER / 12)
    caption = _caption(subject, letters - 2) if captioned else []
    bottom = layout.bottom if layout else top
    figure = new_figure(width, bottom + _LINE * len(caption) + _MARGIN)

    if title is not None:
        name = shorten(title, int(letters * 12 / 13))
        write(figure, _MARGIN, _MARGIN + 11, name, size=13, weight="bold")
        write(figure, _MARGIN, _MARGIN + 11 + _LINE, shorten(subject.about(), letters), "muted")
    if layout:
        layout.draw(figure)
    for line, (kind, text) in enumerate(caption, 1):
        if kind:
            write(figure, _MARGIN, bottom + line * _LINE, GLYPHS.get(kind, "•"), kind)
        write(figure, _MARGIN + 16, bottom + line * _LINE, text)
    return figure


def _caption(subject: Subject, letters: int) -> list[tuple[str | None, str]]:
    """Give the lines under the picture, each with the kind of mark before it."""
    found = subject.survey.summary
    counts = [
        f"{subject.count(kind)} {subject.word(kind)}"
        for kind in subject.sought
        if subject.count(kind)
    ]
    numbers = "  ".join(f"{name} {text}" for name, text in statistics(found))
    entries: list[tuple[str | None, str]] = [
        ("offends", subject.verdict),
        (None, subject.partial),
        (
            None,
            numbers or ("" if subject.partial else "no finite values" if found.size else "empty"),
        ),
        (None, ", ".join(counts)),
        *((_mark(note.kind), note.text) for note in subject.notes[:_MOST_NOTES]),
    ]
    if len(subject.notes) > _MOST_NOTES:
        entries.append((None, f"and {len(subject.notes) - _MOST_NOTES} more findings"))
    return [
        (None if number else kind, line)
        for kind, text in entries
        for number, line in enumerate(textwrap.wrap(shorten(text, 3 * letters), letters))
    ]


def _mark(kind: str | None) -> str:
    return {"inf": "posinf", "nonfinite": "nan"}.get(kind or "", kind or "muted")


class _FigureLayout:
    """Where the planes and colour bars go. The axes' data units are pixels at 100 dots an inch."""

    def __init__(self, frame: Frame, top: float) -> None:
        self._frame, self._top = frame, top
        rows, columns, first = frame.rows, frame.columns, frame.planes[0]
        across, down = frame.across, -(-len(frame.planes) // frame.across)
        self._heading = _TITLE if first.title and down <= 12 else 0
        self._curve = _CURVE if first.curve is not None else 0
        self._size = frame.size
        self._pitch = self._size[0] + GAP, self._size[1] + self._curve + self._heading + GAP
        self._width, self._height = across * self._pitch[0] - GAP, down * self._pitch[1] - GAP

        crowded = _longest(columns.ticks) * len(columns.ticks) > self._size[0] * 0.9
        self._slanted = crowded and not all(text.isdigit() for _, text in columns.ticks)
        self._left = _MARGIN + (26 + round(_longest(rows.ticks)) if rows.ticks else 16)
        self._bar = max(self._height - self._heading, 70)
        below = (
            40 + (round(0.6 * _longest(columns.ticks)) if self._slanted else 0)
            if columns.ticks
            else 6
        )
        self.bottom = top + max(self._height + below, self._heading + self._bar + 8)
        self.right = self._left + self._width + sum(map(_bar_width, frame.bars))

    def draw(self, figure: Figure) -> None:
        frame = self._frame
        axes = add_axes(figure, (self._left, self._top, self._width, self._height))
        axes.set(xlim=(0, self._width), ylim=(self._height, 0), frame_on=False)
        for number, plane in enumerate(frame.planes):
            down, across = divmod(number, frame.across)
            left, top = across * self._pitch[0], down * self._pitch[1] + self._heading
            if self._heading:
                title = shorten(plane.title, max(3, int(self._size[0] / LETTER / _TICK_SIZE)))
                write(figure, self._left + left, self._top + top - 4, title, "muted", _TICK_SIZE)
            self._draw_plane(axes, plane, left, top)
        self._draw_rulers(figure, axes)
        edge: float = self._left + self._width
        for bar in frame.bars:
            self._draw_bar(figure, bar, edge + 14)
            edge += _bar_width(bar)

    def _draw_plane(self, axes: Axes, plane: Plane, left: float, top: float) -> None:
        cells, (width, height) = plane.cells, self._size
        rows, columns = cells.flags.shape
        if plane.curve is not None:
            low, high = top + (_CURVE - 8) * (1 - plane.curve / (LEVELS - 1))
            shown = np.where(cells.flags[0] & (ZERO | NONZERO), 0, np.nan)
            xs = left + (np.arange(columns) + 0.5) * width / columns
            points = xs.repeat(2), np.column_stack([low + shown, high + shown]).ravel()
            dots = "." if width / columns >= 6 else ""
            line = Line2D(
                *points, color=TOKENS["ramp-high"], linewidth=1, marker=dots, clip_on=False
            )
            axes.add_artist(line)
            top += _CURVE
        fine = min(width / columns, height / rows) < 9
        colours, offends = paint(cells, offenders=fine), cells.flags & OFFENDS != 0
        box = left, top, width, height
        draw_cells(axes, colours, box, labels=cells.labels, framed=offends, frame="offends")
        border: dict[str, Any] = {
            "fill": False,
            "edgecolor": TOKENS["line"],
            "linewidth": 0.6,
            "clip_on": False,
        }
        axes.add_artist(Rectangle((left - 1, top - 1), width + 1, height + 1, zorder=-1, **border))
        for kind in dict.fromkeys(kind for _, kind in cells.rings) if fine else ():
            row, column = np.divmod([at for at, other in cells.rings if other == kind], columns)
            points = left + (column + 0.5) * width / columns, top + (row + 0.5) * height / rows
            _draw_rings(axes, points, kind)

    def _draw_rulers(self, figure: Figure, axes: Axes) -> None:
        rows, columns = self._frame.rows, self._frame.columns
        left, bottom = self._left, self._top + self._height
        # Written as text, because each of matplotlib's own ticks costs as much as the picture.
        slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
        for share, text in _thinned(
            columns.ticks, self._size[0], 0 if self._slanted else _longest(columns.ticks)
        ):
            style = slant if self._slanted else {"ha": "center"}
            write(
                figure,
                left + share * self._size[0],
                bottom + 14,
                text,
                "muted",
                _TICK_SIZE,
                **style,
            )
        top = self._top + self._heading + self._curve + 4
        for share, text in _thinned(rows.ticks, self._size[1], 0):
            write(
                figure, left - 5, top + share * self._size[1], text, "muted", _TICK_SIZE, ha="right"
            )
        font: dict[str, Any] = {
            "family": MONO,
            "fontsize": _TICK_SIZE * 0.72,
            "parse_math": False,
            "usetex": False,
        }
        for axis, ruler in ((axes.xaxis, columns), (axes.yaxis, rows)):
            axis.set_major_locator(NullLocator())
            axis.set_label_text(shorten(ruler.name, 40), color=TOKENS["muted"], **font)
        # Placing the labels ourselves saves matplotlib from measuring every tick.
        axes.xaxis.set_label_coords(0.5, 1 - (self.bottom - self._top - 19) / self._height)
        axes.yaxis.set_label_coords((_MARGIN + 13 - self._left) / self._width, 0.5)
        axes.set_title("", y=1)

    def _draw_bar(self, figure: Figure, bar: Bar, left: float) -> None:
        top = self._top + self._heading
        height = _CURVE - 8 if self._curve and len(self._frame.planes) == 1 else self._bar
        across, down = figure.get_size_inches() * figure.dpi
        box = Bbox.from_bounds(left / across, 1 - (top + height) / down, 11 / across, height / down)
        image = BboxImage(
            TransformedBbox(box, figure.transFigure), interpolation="nearest", origin="lower"
        )
        image.set_data(ramp(bar.ramp)[:, None])
        figure.add_artist(image)
        for text, y in zip(bar.texts, (height, height / 2 + 4, 8), strict=True):
            write(figure, left + 16, top + y, text, "muted", _TICK_SIZE)
        if bar.title:
            write(figure, left, top - 4, bar.title, "muted", _TICK_SIZE)


def _draw_rings(axes: Axes, points: tuple[Any, Any], kind: str) -> None:
    style: dict[str, Any] = {"linestyle": "", "clip_on": False, "zorder": 3}
    if kind != "zero":
        for colour, width in (("paper", 3.4), (kind, 1.5)):
            edge = {"markeredgecolor": TOKENS[colour], "markeredgewidth": width}
            ring = Line2D(*points, marker=_MARKERS[kind], markersize=15, fillstyle="none", **style)
            axes.add_artist(ring).set(**edge)
    axes.add_artist(Line2D(*points, marker="s", markersize=2.5, color=TOKENS[kind], **style))


def _thinned(
    ticks: list[tuple[float, str]], length: float, width: float
) -> list[tuple[float, str]]:
    return ticks[:: max(1, math.ceil(len(ticks) * max(width + 2, 12) / length))]


def _longest(ticks: list[tuple[float, str]]) -> float:
    return LETTER * _TICK_SIZE * max((len(text) for _, text in ticks), default=0)


def _bar_width(bar: Bar) -> float:
    return 32 + round(LETTER * _TICK_SIZE * max(map(len, bar.texts)))
