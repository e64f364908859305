"""One step of a lesson as a matplotlib figure."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from tensorviz.widgets.code.excerpt import excerpt_of
from tensorviz.widgets.explainer.page import Page
from tensorviz.widgets.explainer.panel import Panel, Window
from tensorviz.widgets.explainer.spans import Line, Span, joined
from tensorviz.widgets.render.cells import BAD
from tensorviz.widgets.render.figures import (
    LETTER,
    TOKENS,
    new_figure,
    paint,
    pixel_axes,
    shorten,
    write,
)

__all__ = ["draw_blank", "draw_page"]

_WIDTH, _MARGIN = 900, 16
_FONT, _LINE = 12, 19
_COLUMNS = int((_WIDTH - 2 * _MARGIN) / (LETTER * _FONT))
_SMALLEST_CELL, _LARGEST_CELL = 20, 40
_CAPTION, _SPACE = 28, 22
_BAR = 5
_MOST_PANELS = 6
_COLOURS = {"": "ink", "bold": "ink", "clash": "alarm-ink"}


class _PanelTile(NamedTuple):
    """A panel, the cells to light in it and to frame, and the sign that follows it."""

    panel: Panel
    window: Window | None
    lit: ArrayLike
    frame: Sequence[int]
    joint: str

    @property
    def caption(self) -> Line:
        panel = self.panel
        names, styles = (given or [""] * len(panel.shape) for given in (panel.names, panel.styles))
        sizes: list[Line] = [
            [Span(f"{shorten(name, 12)} {size}" if name else str(size), style or "muted")]
            for size, name, style in zip(panel.shape, names, styles, strict=True)
        ]
        part = ", in part" if self.window and self.window.grid.size != panel.drawn else ""
        part = ", not kept" if self.window is None else part
        shape: Line = [" (", *joined(", ", sizes), ")" if len(sizes) > 1 else ",)"] if sizes else []
        return [shorten(panel.label, 24), *shape, part]

    @property
    def cells(self) -> tuple[float, float]:
        """The width and the height, in cells."""
        return self.window.grid.extent if self.window else (1, 1)

    def width(self, cell: float) -> float:
        return max(self.cells[0] * cell, _pixels(self.caption))

    def advance(self, cell: float) -> float:
        return self.width(cell) + _pixels([self.joint]) + _SPACE * (1 + bool(self.joint))


def draw_blank(text: str) -> Figure:
    """Draw a lesson that has no steps."""
    figure = new_figure(_WIDTH, 3 * _MARGIN)
    write(figure, _MARGIN, 1.8 * _MARGIN, shorten(text, _COLUMNS))
    return figure


def draw_page(page: Page, heading: str, flat: int | None, predict: str | None) -> Figure:
    """Draw a step with one element worked out or, to `predict`, without its result."""
    scene, staging = page.scene, page.staging
    tiles, formula = _tiles(page, flat, bool(predict and scene.result))
    lines: list[Line] = [formula, [*staging.shapes, ": ", staging.rule.replace("`", "")]]
    lines += [[Span(note.replace("`", ""), "muted")] for note in staging.notes]
    lines += [[Span((page.warning or "").replace("`", ""), "warn-ink")]]
    if predict and scene.result:
        lines = [[page.question(predict, flat)]]
    below = [row for line in lines for row in _wrap(line)]

    room = _WIDTH - 2 * _MARGIN
    sizes = range(_LARGEST_CELL, _SMALLEST_CELL, -2)
    cell = next((c for c in sizes if sum(t.advance(c) for t in tiles) <= room), _SMALLEST_CELL)
    rows = list(_rows(tiles, cell, room))
    heights = [max(tile.cells[1] for tile in row) * cell + _CAPTION + _SPACE for row in rows]
    top = 3 * _MARGIN
    bottom = round(top + sum(heights) + (len(below) + 1) * _LINE)
    figure = new_figure(_WIDTH, bottom)
    axes = pixel_axes(figure)
    _write_line(figure, _MARGIN, 1.7 * _MARGIN, next(_wrap(_source(page), _COLUMNS - 24), []))
    write(figure, _WIDTH - _MARGIN, 1.7 * _MARGIN, heading, "muted", ha="right")
    y = float(top)
    for row, height in zip(rows, heights, strict=True):
        x = (_WIDTH + _SPACE - sum(tile.advance(cell) for tile in row)) / 2
        middle = y + (height + _CAPTION - _SPACE) / 2
        for tile in row:
            edge = round(middle - max(tile.cells[1], 1) * cell / 2)
            _write_line(figure, x, edge - 13, tile.caption)
            _draw_tile(axes, tile, round(x), edge, cell)
            write(figure, x + tile.width(cell) + _SPACE, middle + 4, tile.joint)
            x += tile.advance(cell)
        y += height
    for number, line in enumerate(below):
        _write_line(figure, _MARGIN, y + (number + 0.7) * _LINE, line)
    return figure


def _tiles(page: Page, flat: int | None, hidden: bool) -> tuple[list[_PanelTile], Line]:
    scene, joints = page.scene, [*page.joints, ""]
    count = len(scene.inputs)
    formula: Line = []
    if hidden:
        joints[count - 1] += " ?"
        bare = [panel.bare() for panel in scene.inputs]
        tiles = [_PanelTile(p, p.window(), (), (), j) for p, j in zip(bare, joints, strict=False)]
    elif flat is None:
        if not scene.result:
            joints[count - 1] = ""
        tiles = [
            _PanelTile(p, p.window(), (), (), j) for p, j in zip(scene.panels, joints, strict=False)
        ]
    else:
        reading, windows = page.focus(flat)
        lit = [*reading.sources, np.array([flat])]
        tiles = list(map(_PanelTile, scene.panels, windows, lit, [*reading.frames, []], joints))
        formula = reading.formula
    return _abridged(tiles, count), formula


def _abridged(tiles: list[_PanelTile], operands: int) -> list[_PanelTile]:
    if operands <= _MOST_PANELS:
        return tiles
    last = tiles[_MOST_PANELS - 1]._replace(joint=f"… {tiles[operands - 1].joint}")
    return [*tiles[: _MOST_PANELS - 1], last, *tiles[operands:]]


def _rows(tiles: Sequence[_PanelTile], cell: float, room: float) -> Iterator[list[_PanelTile]]:
    row: list[_PanelTile] = []
    for tile in tiles:
        if row and sum(each.advance(cell) for each in (*row, tile)) > room:
            yield row
            row = []
        row.append(tile)
    if row:
        yield row


def _draw_tile(axes: Axes, tile: _PanelTile, x: float, top: float, cell: float) -> None:
    """Draw the cells, and a bar along each side that stands for a coloured axis."""
    panel, window = tile.panel, tile.window
    if window is None or not len(window.flats):
        return
    cells, lit = window.grid.cells, window.holds(np.asarray(tile.lit, np.int64))
    framed = lit & ~window.faint & (bool(panel.fills) | (cells.flags.ravel() & BAD != 0))
    if panel.stretch or panel.pads:
        framed[list(tile.frame)] = True
    colours = paint(cells, plain=True).reshape(-1, 3)
    # A NaN or an Inf keeps its own colour.
    for number in np.flatnonzero(cells.flags.ravel() & BAD == 0).tolist():
        own = panel.fills[window.flats[number]] if panel.fills else ""
        tint = TOKENS[f"tint-{panel.tint}"] if lit[number] else ""
        if colour := TOKENS["track"] if window.faint[number] else own or tint:
            colours[number] = list(bytes.fromhex(colour[1:]))
    window.grid.draw(axes, (x, top), cell, colours, framed, "ramp-high")
    width, height = (count * cell for count in tile.cells)
    bars = [([x, x + width], [top - _BAR] * 2), ([x - _BAR] * 2, [top, top + height])]
    for style, (xs, ys) in zip(panel.styles[::-1], bars, strict=False):
        if style:
            colour, thickness = TOKENS[_COLOURS.get(style, style)], 3 if style == "clash" else 1.5
            axes.add_artist(Line2D(xs, ys, color=colour, linewidth=thickness))


def _source(page: Page) -> Line:
    excerpt = excerpt_of(page.scene.step.location, before=0, after=0)
    if not excerpt.lines:
        return [page.scene.step.op]
    _, before, marked, after = excerpt.lines[0]
    return [Span(shorten(before, 32), "muted"), Span(marked, "accent"), Span(after, "muted")]


def _letters(line: Line) -> list[tuple[str, str]]:
    spans = [Span(part) if isinstance(part, str) else part for part in line]
    return [(c if c.isprintable() else " ", span.style) for span in spans for c in span.text]


def _pixels(line: Line) -> float:
    return len(_letters(line)) * LETTER * _FONT


def _wrap(line: Line, columns: int = _COLUMNS) -> Iterator[Line]:
    letters, start = _letters(line), 0
    for row in textwrap.wrap("".join(c for c, _ in letters), columns, drop_whitespace=False):
        indent = len(row) - len(row.lstrip())
        runs = groupby(letters[start + indent : start + len(row)], lambda letter: letter[1])
        yield [Span("".join(c for c, _ in run), style) for style, run in runs]
        start += len(row)


def _write_line(figure: Figure, x: float, y: float, line: Line) -> None:
    """Write one text for each style, with spaces where the others go: the font is monospaced."""
    letters = _letters(line)
    for style in dict.fromkeys(style for _, style in letters):
        text = "".join([c if own == style else " " for c, own in letters]).rstrip()
        weight = {"weight": "bold"} if style in ("bold", "clash") else {}
        write(figure, x, y, text, _COLOURS.get(style, style), _FONT, **weight)
