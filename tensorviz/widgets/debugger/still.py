"""The debugger as a picture: the verdict, the timeline, one step, and the path."""

import operator
import textwrap
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from tensorviz.core.sources.text import count_text, shape_text
from tensorviz.tracing.model import Origin
from tensorviz.widgets.debugger.health import Level
from tensorviz.widgets.debugger.step_view import Pane, StepView
from tensorviz.widgets.debugger.verdict import Note, Statement
from tensorviz.widgets.render.figures import (
    LETTER,
    TOKENS,
    new_figure,
    paint,
    pixel_axes,
    shorten,
    write,
)
from tensorviz.widgets.render.wire import Json

__all__ = ["draw"]

_WIDTH, _MARGIN, _LINE, _SIZE = 900, 14, 18, 12
_INNER = _WIDTH - 2 * _MARGIN
_LETTER = LETTER * _SIZE
_LETTERS = int(_INNER / _LETTER)
_TIMELINE, _CELL, _GAP = 74, 44, 22
_MOST_ORIGINS = 5
_WASHES = {"nan": "alarm-wash", "inf": "warn-wash", "stopped": "warn-wash", "calm": "wash"}
_MARKS = {Level.HANDLED: "masked", Level.INF: "posinf", Level.NAN: "nan"}

_Line = tuple[str, str, str]
"""Text, colour and weight."""


def draw(
    tone: str,
    statements: Sequence[Statement],
    origins: Sequence[Origin],
    notes: Sequence[Note],
    timeline: Json | None,
    step: int,
    scene: StepView | None,
    level: Level,
    crumbs: Sequence[Json],
) -> Figure:
    """Draw what the debugger shows."""
    verdict = _verdict(statements, origins, notes, scene.remarks if scene else ())
    path = _wrap(" ← ".join(" = ".join(filter(None, [c["text"], c.get("value")])) for c in crumbs))
    heights = [
        len(verdict) * _LINE + _MARGIN,
        _TIMELINE if timeline else 0,
        (len(scene.excerpt.lines) + 2) * _LINE if scene else 0,
        max(map(_height, scene.panes), default=0) + 2 * _LINE if scene else 0,
        len(path) * _LINE + _MARGIN if path else 0,
    ]
    tops = np.cumsum([0, *heights]).tolist()
    figure = new_figure(_WIDTH, tops[-1])
    pixel_axes(figure)
    _band(figure, 0, heights[0], _WASHES[tone], verdict)
    if timeline:
        _timeline(figure, tops[1], timeline, step)
    if scene:
        _source(figure, tops[2], scene, _MARKS.get(level, "accent"))
        with np.errstate(all="ignore"):
            _tensors(figure, tops[3], scene)
    if path:
        _band(figure, tops[4], heights[4], "wash", path)
    return figure


def _verdict(
    statements: Sequence[Statement],
    origins: Sequence[Origin],
    notes: Sequence[Note],
    remarks: Sequence[str],
) -> list[_Line]:
    lines = []
    for lead, text, aside in statements:
        lines += _wrap(lead, weight="bold") + _wrap(text) + _wrap(aside, "muted")
    for origin in origins[:_MOST_ORIGINS] if len(origins) > 1 else ():
        lines += _wrap(f"• {origin.headline} It affects {count_text(origin.spoils, 'element')}.")
    if len(origins) > _MOST_ORIGINS:
        lines += _wrap(f"There are {len(origins) - _MOST_ORIGINS} more origins.")
    for note in notes:
        lines += _wrap(note.text, "warn-ink")
    for remark in remarks:
        lines += _wrap(remark, "muted")
    return lines


def _wrap(text: str, colour: str = "ink", weight: str = "normal") -> list[_Line]:
    lines = textwrap.wrap(text, _LETTERS, max_lines=5, placeholder=" …")
    return [(shorten(line, _LETTERS), colour, weight) for line in lines]


def _box(
    figure: Figure, box: tuple[float, float, float, float], token: str, alpha: float = 1
) -> None:
    patch = Rectangle(box[:2], *box[2:], color=TOKENS[token], alpha=alpha, linewidth=0)
    figure.axes[0].add_artist(patch)


def _band(figure: Figure, top: float, height: float, token: str, lines: list[_Line]) -> None:
    _box(figure, (0, top, _WIDTH, height), token)
    for row, (text, colour, weight) in enumerate(lines):
        write(figure, _MARGIN, top + 20 + row * _LINE, text, colour, weight=weight)


def _timeline(figure: Figure, top: float, timeline: Json, step: int) -> None:
    low, high, levels = timeline["low"], timeline["high"], timeline["levels"]
    roof, height, width = top + 24, _TIMELINE - 32, _INNER / len(levels)
    title = f"largest |value| per step, from 1e{low} to 1e{high}"
    write(figure, _MARGIN, top + 18, title, "muted", 11)
    if nonfinite := timeline["nonfinite"]:
        colour = "alarm-ink" if nonfinite["kind"] == "nan" else "warn-ink"
        write(figure, _WIDTH - _MARGIN, top + 18, nonfinite["text"], colour, 11, ha="right")
    edges = np.flatnonzero(np.diff(levels, prepend=-1, append=-1))
    for first, stop in pairwise(edges):
        if token := _MARKS.get(levels[first]):
            left, across = _MARGIN + first * width, max(2, (stop - first) * width)
            _box(figure, (left, roof + height, across, 4), token)
            if levels[first] > Level.HANDLED:
                _box(figure, (left, roof, across, height), token, 0.2)
    xs = _MARGIN + (np.arange(len(levels)) + 0.5) * width
    ys = roof + height * (high - timeline["envelope"]) / (high - low)
    # The line breaks only at harmful NaNs and Infs, not where a mask has no finite peak.
    drawn = ~np.isnan(ys) | (levels > Level.HANDLED)
    line = Line2D(xs[drawn], ys[drawn], color=TOKENS["accent"], linewidth=0.8)
    line.set(marker="o" if width > 6 else "", markersize=2)
    figure.axes[0].add_artist(line)
    at = _MARGIN + _INNER * min(1, (step + 0.5) / timeline["count"])
    _box(figure, (at - 0.5, roof, 1, height + 4), "ink")


def _source(figure: Figure, top: float, scene: StepView, mark: str) -> None:
    write(figure, _MARGIN, top + _LINE, shorten(scene.caption, _LETTERS), "muted", 11)
    for row, line in enumerate(scene.excerpt.lines):
        y = top + (row + 2) * _LINE
        room = _LETTERS // 2 if line.marked else _LETTERS - 6
        before = f"{line.number:>4}  {shorten(line.before.expandtabs(4), room)}"
        marked = shorten(line.marked, max(3, _LETTERS - len(before)))
        if marked:
            left = _MARGIN + len(before) * _LETTER
            _box(figure, (left, y - 13, len(marked) * _LETTER, _LINE - 1), mark, 0.25)
        # Each part starts at its own column, since hinting makes a long text drift.
        start = 0
        for part in (before, marked, shorten(line.after, _LETTERS)):
            if part.strip():
                write(figure, _MARGIN + start * _LETTER, y, part[: max(0, _LETTERS - start)])
            start += len(part)


def _extent(pane: Pane) -> tuple[float, float]:
    """Give a pane's width and height, in cells."""
    return pane.grid.extent if pane.grid and pane.value.size else (3, 1)


def _height(pane: Pane) -> float:
    return _extent(pane)[1] * _CELL + _LINE


def _titles(pane: Pane) -> tuple[str, str]:
    shape = shape_text(pane.value.shape).replace(" ", "")
    grid = pane.grid
    if grid is not None and grid.size != grid.shape:
        spans = (
            f"{a}:{a + n}" if n > 1 else str(a) for a, n in zip(grid.start, grid.size, strict=True)
        )
        return f"{shorten(pane.label, 16)} {shape}", f"[{', '.join(spans)}]"
    return shorten(pane.label, 16), shape


def _tensors(figure: Figure, top: float, scene: StepView) -> None:
    sequence, outlines = scene.sequence(), scene.outlines()
    widths = [
        len(item) * _LETTER * 1.3
        if isinstance(item, str)
        else max(_extent(item)[0] * _CELL, *(len(title) * _LETTER for title in _titles(item)))
        for item in sequence
    ]
    scale = min(1, _INNER / (sum(widths) + _GAP * len(widths) or 1))
    left, roof = float(_MARGIN), top + 2 * _LINE
    middle = roof + scale * _CELL * min((_extent(p)[1] for p in scene.panes), default=1) / 2
    for item, width in zip(sequence, widths, strict=True):
        if isinstance(item, str):
            write(figure, left, middle + 5, item, size=_SIZE * 1.3 * scale)
        else:
            for row, title in enumerate(_titles(item)):
                write(figure, left, top + 12 + row * 15, title, "muted", 11 * scale)
            if item.grid is None or not item.value.size:
                text = "not kept" if item.value.size else "empty"
                write(figure, left, middle + 5, text, "muted", _SIZE * scale)
            else:
                grid, framed = item.grid, np.zeros(item.grid.size, bool)
                for index in outlines.get(item.slot, ()):
                    framed[tuple(map(operator.sub, index, grid.start))] = True
                grid.draw(figure.axes[0], (left, roof), _CELL * scale, paint(grid.cells), framed)
        left += (width + _GAP) * scale
