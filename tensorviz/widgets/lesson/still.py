"""One step of a lesson as a matplotlib figure."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tensorviz.widgets.excerpt import excerpt_of
from tensorviz.widgets.figures import LETTER, TOKENS, add_axes, new_figure, shorten, write
from tensorviz.widgets.lesson.page import Page
from tensorviz.widgets.lesson.panel import Panel, Window
from tensorviz.widgets.lesson.spans import Line, Span, joined

__all__ = ["draw_blank", "draw_page"]

_WIDTH, _MARGIN = 900, 16
_FONT, _LINE = 12, 19
_COLUMNS = int((_WIDTH - 2 * _MARGIN) / (LETTER * _FONT))
_SMALLEST_CELL, _LARGEST_CELL = 20, 40
_CAPTION, _SPACE = 28, 22
_PLANE_GAP, _RIM = 0.4, 0.1  # in cells, as `Grid.draw` leaves them
_MOST_PANELS = 6
_COLOURS = {"": "ink", "bold": "ink", "clash": "alarm-ink"}


class _Tile(NamedTuple):
    """A panel, the cells to light in it and to frame, and the sign that follows it."""

    panel: Panel
    window: Window | None
    lit: Sequence[int]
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
        shape = [" (", *joined(", ", sizes), ")" if len(sizes) > 1 else ",)"] if sizes else []
        return [shorten(panel.label, 24), *shape, part]

    @property
    def cells(self) -> tuple[float, float]:
        """The width and the height, in cells."""
        down, across, rows, columns = (1, 1, 1, 1, *(self.window.grid.size if self.window else ()))[
            -4:
        ]
        return across * (columns + _PLANE_GAP) - _PLANE_GAP, down * (rows + _PLANE_GAP) - _PLANE_GAP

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
    figure = new_figure(_WIDTH, top + sum(heights) + (len(below) + 1) * _LINE)
    _write_line(figure, _MARGIN, 1.7 * _MARGIN, next(_wrap(_source(page), _COLUMNS - 24), []))
    write(figure, _WIDTH - _MARGIN, 1.7 * _MARGIN, heading, "muted", ha="right")
    y = float(top)
    for row, height in zip(rows, heights, strict=True):
        x = (_WIDTH + _SPACE - sum(tile.advance(cell) for tile in row)) / 2
        middle = y + (height + _CAPTION - _SPACE) / 2
        for tile in row:
            _draw_tile(figure, tile, x, middle, cell)
            write(figure, x + tile.width(cell) + _SPACE, middle + 4, tile.joint)
            x += tile.advance(cell)
        y += height
    for number, line in enumerate(below):
        _write_line(figure, _MARGIN, y + (number + 0.7) * _LINE, line)
    return figure


def _tiles(page: Page, flat: int | None, hidden: bool) -> tuple[list[_Tile], Line]:
    scene, joints = page.scene, [*page.joints, ""]
    count = len(scene.inputs)
    formula: Line = []
    if hidden:
        joints[count - 1] += " ?"
        bare = [panel.bare() for panel in scene.inputs]
        tiles = [_Tile(p, p.window(), (), (), j) for p, j in zip(bare, joints, strict=False)]
    elif flat is None:
        if not scene.result:
            joints[count - 1] = ""
        tiles = [
            _Tile(p, p.window(), (), (), j) for p, j in zip(scene.panels, joints, strict=False)
        ]
    else:
        reading, windows = page.focus(flat)
        lit = [*(found.tolist() for found in reading.sources), [flat]]
        tiles = list(map(_Tile, scene.panels, windows, lit, [*reading.frames, []], joints))
        formula = reading.formula
    return tiles if len(tiles) <= _MOST_PANELS else _abridged(tiles), formula


def _abridged(tiles: list[_Tile]) -> list[_Tile]:
    *first, last = tiles[: _MOST_PANELS - 2]
    return [*first, last._replace(joint="…"), *tiles[-2:]]


def _rows(tiles: Sequence[_Tile], cell: float, room: float) -> Iterator[list[_Tile]]:
    row: list[_Tile] = []
    for tile in tiles:
        if row and sum(each.advance(cell) for each in (*row, tile)) > room:
            yield row
            row = []
        row.append(tile)
    if row:
        yield row


def _draw_tile(figure: Figure, tile: _Tile, x: float, middle: float, cell: float) -> None:
    panel, window = tile.panel, tile.window
    width, height = (max(cells, 1) * cell for cells in tile.cells)
    _write_line(figure, x, middle - height / 2 - 13, tile.caption)
    if window is None:
        write(figure, x + 4, middle + 4, "not kept", "muted")
        return
    grid, lit = window.grid, np.isin(window.flats, tile.lit)
    framed = lit & bool(panel.fills)
    if panel.stretch or panel.pads:
        framed[list(tile.frame)] = True
    fills, outlines = {}, []
    for number, local in enumerate(np.ndindex(grid.size)):
        index = tuple(i + start for i, start in zip(local, grid.start, strict=True))
        if window.faint[number]:
            fills[index] = TOKENS["track"]
        elif panel.fills and (colour := panel.fills[window.flats[number]]):
            fills[index] = colour
        elif lit[number]:
            fills[index] = TOKENS[f"tint-{panel.tint}"]
        if framed[number]:
            outlines.append(index)
    top, rim = middle - height / 2, _RIM * cell
    axes = add_axes(figure, (x - rim, top - rim, width + 2 * rim, height + 2 * rim))
    grid.draw(axes, plain=True, fills=fills, outlines=outlines)
    # A bar along each side that stands for a coloured axis.
    across, down = tile.cells
    bars = [([0, across], [-1.5 * _RIM] * 2), ([-1.5 * _RIM] * 2, [0, down])]
    for style, (xs, ys) in zip(panel.styles[::-1], bars, strict=False):
        if style:
            colour, thickness = TOKENS[_COLOURS.get(style, style)], 3 if style == "clash" else 1.5
            axes.add_artist(Line2D(xs, ys, color=colour, linewidth=thickness, clip_on=False))


def _source(page: Page) -> Line:
    excerpt = excerpt_of(page.scene.step.place, before=0, after=0)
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
        runs = groupby(letters[start : start + len(row)], lambda letter: letter[1])
        yield [Span("".join(c for c, _ in run), style) for style, run in runs]
        start += len(row)


def _write_line(figure: Figure, x: float, y: float, line: Line) -> None:
    """Write one text for each style, with spaces where the others go: the font is monospaced."""
    letters = _letters(line)
    # These two are drawn by another route, which would shift the letters after them.
    layers = [(style, at if c in "≈√" else None) for at, (c, style) in enumerate(letters)]
    for layer in dict.fromkeys(layers):
        first, style = layers.index(layer), layer[0]
        pairs = zip(letters[first:], layers[first:], strict=True)
        text = "".join(c if own == layer else " " for (c, _), own in pairs).rstrip()
        weight = {"weight": "bold"} if style in ("bold", "clash") else {}
        write(
            figure, x + first * LETTER * _FONT, y, text, _COLOURS.get(style, style), _FONT, **weight
        )
