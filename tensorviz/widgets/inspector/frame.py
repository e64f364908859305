"""The picture of one view: planes of cells, their rulers and their colour bars."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.indexing import Index, as_slice
from tensorviz.core.kinds import FLAGS, NONZERO, ZERO
from tensorviz.core.sources import Source
from tensorviz.core.sources.text import short_text
from tensorviz.core.stats.colour import ColourRange
from tensorviz.core.stats.tiles import Tile, tile
from tensorviz.widgets.inspector.data import Element, Subject
from tensorviz.widgets.inspector.view import View
from tensorviz.widgets.render.cells import (
    BAD,
    KINDS,
    OFFENDS,
    Cells,
    Ramp,
    cells_in,
    levels_of,
    ramp_of,
    rings,
)
from tensorviz.widgets.render.wire import Json

__all__ = ["GAP", "Bar", "Colouring", "Frame", "Plane", "Ruler", "range_texts"]

GAP = 8
"""The pixels between two planes."""

# A frame of noise does not compress, and is saved twice: in the still and in the widget's state.
_MOST_CELLS = 300 * 300
_MOST_TEXTS = 4096
_SIDE = 440
_TICKS = 5
_ALL_TICKED = 12
_ALL_LABELLED = 32
_LONGEST_LABEL = 14
_MOST_NAMED = 16
_PROBE = 64


@dataclass(frozen=True)
class Colouring:
    """How values become colours: on one scale for all slices, ignoring outliers, by logarithm."""

    shared: bool = True
    robust: bool = True
    log: bool = False


@dataclass(frozen=True)
class Plane:
    """One facet or pane. For a vector, `curve` holds each cell's lowest and highest level."""

    title: str
    index: Index
    cells: Cells
    curve: NDArray[np.uint8] | None = None


@dataclass(frozen=True)
class Ruler:
    """An axis of the picture, cut into `cells` blocks of `step` positions."""

    axis: int | None
    name: str
    taken: range
    step: int
    ticks: list[tuple[float, str]]

    @property
    def cells(self) -> int:
        return -(-len(self.taken) // self.step)


@dataclass(frozen=True)
class Bar:
    """A colour bar, with texts from its bottom to its top."""

    title: str
    ramp: Ramp
    texts: list[str]


class Frame:
    """Reads a view of a subject, at a size that depends on the screen alone.

    Its `planes` lie `across` to a row. In a figure, each has the width and height `size`.
    """

    def __init__(self, subject: Subject, view: View, colouring: Colouring) -> None:
        self._subject, self._view, self._colouring = subject, view, colouring
        self._transposed = list(view.axes) != sorted(view.axes)
        axes: list[int | None] = [None, None, *view.axes][-2:]
        taken = [range(1) if axis is None else view.taken(axis) for axis in axes]
        facets = self._facets()
        count = 1 if view.image else len(facets) * len(subject.panes)
        self._arrange(count, len(taken[0]), len(taken[1]))
        self._exact = count * len(taken[0]) * len(taken[1]) <= _MOST_TEXTS

        self.planes: list[Plane] = []
        self.bars: list[Bar] = []
        panes = subject.panes.items()
        tiles = [[self._tile(source, index) for _, index in facets] for _, source in panes]
        if view.image:
            self.planes.append(self._image(tiles[0]))
        else:
            for (name, source), row, colours in zip(panes, tiles, self._ranges(tiles), strict=True):
                for (title, index), part in zip(facets, row, strict=True):
                    title = name if len(panes) > 1 else title
                    self.planes.append(self._plane(title, source, index, part, colours))
                if view.axes and any(part.finite.size for part in row):
                    self._add_bar(name, colours)
        self.rows, self.columns = map(self._ruler, axes, taken, tiles[0][0].steps)

    def payload(self) -> Json:
        """Give the frame as `static/inspector/stage.js` takes it."""
        planes = [
            {
                "title": plane.title,
                "index": [None if isinstance(entry, slice) else entry for entry in plane.index],
                "cells": plane.cells.payload(),
                "curve": plane.curve,
            }
            for plane in self.planes
        ]
        return {
            "planes": planes,
            "across": self.across,
            "bars": [vars(bar) for bar in self.bars],
            "rows": self._ruler_payload(self.rows),
            "columns": self._ruler_payload(self.columns),
        }

    def cell_of(self, index: Element) -> tuple[list[int], int] | None:
        """Give the planes that show an element, and its flat position in them."""
        if not all(at in self._view.taken(axis) for axis, at in enumerate(index)):
            return None
        row, column = (
            0 if ruler.axis is None else ruler.taken.index(index[ruler.axis]) // ruler.step
            for ruler in (self.rows, self.columns)
        )
        facet = self._view.facet
        planes = [
            number
            for number, plane in enumerate(self.planes)
            if facet is None or self._view.image or plane.index[facet] == index[facet]
        ]
        return planes, row * self.columns.cells + column

    def element_at(self, plane: int, position: int) -> Element:
        """Give a cell's element. Of a block, give the most serious one, or else the largest."""
        index = list(self.planes[plane].index)
        sources = list(self._subject.panes.values())
        source = sources[plane % len(sources)]
        if self._view.image:
            worst = (_notable(self._tile(source, facet), position) for _, facet in self._facets())
            index[-1] = max(enumerate(worst), key=lambda pair: pair[1])[0]
        rulers = self.rows, self.columns
        taken, steps = [ruler.taken for ruler in rulers], [ruler.step for ruler in rulers]
        cell = divmod(position, self.columns.cells)
        while True:
            taken = [
                part[at * n : (at + 1) * n] for part, at, n in zip(taken, cell, steps, strict=True)
            ]
            for ruler, part in zip(rulers, taken, strict=True):
                if ruler.axis is not None:
                    index[ruler.axis] = as_slice(part)
            if max(map(len, taken)) == 1:
                return tuple(at.start if isinstance(at, slice) else at for at in index)
            block = self._tile(source, tuple(index), (_PROBE, _PROBE))
            steps = list(block.steps)
            cell = divmod(_most_notable(block), block.flags.shape[1])

    def _facets(self) -> list[tuple[str, Index]]:
        index, axis = self._view.index, self._view.facet
        if axis is None:
            return [("", index)]
        source = self._subject.source
        taken, name = self._view.taken(axis), source.names[axis]
        # A bare number could be taken for a tick, but many facets have no room for more.
        prefix = f"{name} " if name and len(taken) <= _MOST_NAMED else ""
        return [
            (source.label(axis, at) or f"{prefix}{at}", (*index[:axis], at, *index[axis + 1 :]))
            for at in taken
        ]

    def _arrange(self, count: int, rows: int, columns: int) -> None:
        """Choose how many planes lie across, their size, and the most cells in each."""
        pictures = 1
        if len(self._subject.panes) > 1:
            self.across = count if rows > 1 else 1
            room = (_SIDE * 2 / 3,) * 2 if rows > 1 else (_SIDE, _SIDE)
        else:
            slant = min(max(rows / columns, 1 / 4), 4)
            self.across = min(count, math.ceil(math.sqrt(count * slant)))
            down, pictures = -(-count // self.across), count
            room = (_SIDE + GAP) / self.across - GAP, (_SIDE + GAP) / down - GAP
        if count == 1 and rows * columns <= _MOST_TEXTS // 4:
            room = max(room[0], min(34 * columns, 2 * _SIDE)), room[1]
        self.size = _fit(rows, columns, room)
        # No cell is narrower than a pixel, or matplotlib would drop some.
        height, width = min(rows, self.size[1]), min(columns, self.size[0])
        shrink = min(1, math.sqrt(_MOST_CELLS / pictures / height / width))
        self._pixels = math.ceil(height * shrink), math.ceil(width * shrink)

    def _tile(self, source: Source, index: Index, pixels: tuple[int, int] | None = None) -> Tile:
        pixels = pixels or self._pixels
        part = tile(source, index, pixels, self._transposed)
        flags = part.flags
        if "zero" not in self._subject.kinds:
            flags = np.where(flags & ZERO, flags ^ ZERO | NONZERO, flags)
        if (valid := self._subject.valid) is not None:
            offends = tile(valid, index, pixels, self._transposed).flags & ZERO
            flags = np.where(offends, flags | OFFENDS, flags)
        return replace(part, flags=flags)

    def _ranges(self, tiles: list[list[Tile]]) -> list[ColourRange]:
        robust = self._colouring.robust
        if self._colouring.shared and not self._subject.partial:
            return self._subject.colours[robust]
        # Two tensors that are being compared share a range; their difference has its own.
        groups = [tiles[0] + tiles[1]] * 2 + tiles[2:] if len(tiles) > 1 else tiles
        return self._subject.scales([self._drawn(group) for group in groups], robust)

    def _drawn(self, tiles: list[Tile]) -> NDArray[Any]:
        """Give the values that are drawn: those of the cells or, for a vector, of the curve."""
        is_vector = len(self._view.axes) == 1
        return np.concatenate(
            [
                values[part.flags & (ZERO | NONZERO) != 0]
                for part in tiles
                for values in ([part.low, part.high] if is_vector else [_middle(part)])
            ]
        )

    def _plane(
        self, title: str, source: Source, index: Index, part: Tile, colours: ColourRange
    ) -> Plane:
        log = self._colouring.log
        levels = levels_of(_middle(part), colours, log)
        cells = Cells(levels, part.flags, ramp_of(colours), rings=rings(part.flags))
        if self._exact and part.steps == (1, 1):
            written = cells_in(source, index, colours, transpose=self._transposed)
            cells = replace(cells, texts=written.texts, labels=written.labels)
        if len(self._view.axes) != 1 or part.shape[1] == 1:
            return Plane(title, index, cells)
        return Plane(title, index, cells, levels_of(np.vstack([part.low, part.high]), colours, log))

    def _image(self, channels: list[Tile]) -> Plane:
        found = self._subject.survey.summary
        low, high = float(found.min or 0), float(found.max or 0)
        if low >= 0 and high <= 255:
            low, high = 0, 1 if high <= 1 and found.dtype.kind != "u" else 255
        values = np.stack([_middle(channel) for channel in channels], axis=-1).astype(float)
        shares = np.clip((values / 2 - low / 2) / (high / 2 - low / 2 or 1), 0, 1)
        opacity = shares[..., 3:] if len(channels) == 4 else 1
        rgb = ((shares[..., :3] * opacity + 1 - opacity) * 255 + 0.5).astype(np.uint8)
        flags = np.bitwise_or.reduce([channel.flags for channel in channels]) & (BAD | OFFENDS)
        cells = Cells(np.zeros_like(flags), flags, "positive", rings=rings(flags), rgb=rgb)
        return Plane("", self._view.index, cells)

    def _add_bar(self, name: str, colours: ColourRange) -> None:
        log = self._colouring.log
        texts = range_texts([colours.low, colours.value_at(0.5, log), colours.high])
        if colours.clipped:
            texts = [f"≤{texts[0]}", texts[1], f"≥{texts[2]}"]
        if name == "b" and len(self._subject.panes) > 1 and self.bars:
            self.bars[0] = replace(self.bars[0], title="a, b")
        else:
            title = name if len(self._subject.panes) > 1 else ""
            self.bars.append(Bar(title, ramp_of(colours), texts))

    def _ruler(self, axis: int | None, taken: range, step: int) -> Ruler:
        if axis is None:
            return Ruler(None, "", taken, 1, [])
        source = self._subject.source
        labelled = source.labels[axis] is not None
        if len(taken) <= (_ALL_LABELLED if labelled else _ALL_TICKED):
            marked = range(len(taken))
        else:
            every = _round_step(len(taken))
            marked = range(-taken.start % every if taken.step == 1 else 0, len(taken), every)
        span = -(-len(taken) // step) * step
        texts = [source.label(axis, taken[at]) or str(taken[at]) for at in marked]
        texts = [
            text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"
            for text in texts
        ]
        ticks = [((at + 0.5) / span, text) for at, text in zip(marked, texts, strict=True)]
        return Ruler(axis, source.names[axis] or f"axis {axis}", taken, step, ticks)

    def _ruler_payload(self, ruler: Ruler) -> Json:
        extent = range(1) if ruler.axis is None else self._view.extent(ruler.axis)
        return {
            **vars(ruler),
            "taken": {"start": ruler.taken.start, "step": ruler.taken.step},
            "cells": ruler.cells,
            "window": [extent.index(ruler.taken.start), len(ruler.taken)],
            "extent": len(extent),
        }


def range_texts(numbers: list[Any]) -> list[str]:
    """Write numbers briefly, but with enough digits to tell the first from the last."""
    for digits in range(3, 18):
        texts = [short_text(number, digits) for number in numbers]
        if texts[0] != texts[-1] or numbers[0] == numbers[-1]:
            break
    return texts


def _fit(rows: int, columns: int, room: tuple[float, float]) -> tuple[int, int]:
    """Give a plane's size: square cells where that fills the room, and stretched ones elsewhere."""
    side = min(room[0] / columns, room[1] / rows, 56)
    if side >= 30 or 0.4 <= rows / columns <= 2.5:
        return round(columns * side), round(rows * side)
    return round(min(room[0], columns * 56)), round(min(room[1], rows * 30))


def _middle(part: Tile) -> NDArray[Any]:
    """Give the midpoint of each block's extremes.

    A mean would hide an outlier, and the largest magnitude would make all noise look like one.
    """
    low, high = part.low, part.high
    if part.steps == (1, 1):
        return part.values
    if low.dtype.kind == "f":
        return np.where(low == high, low, low / 2 + high / 2)
    return np.asarray((low >> 1) + (high >> 1) + ((low | high) & 1))


def _notable(part: Tile, position: int) -> tuple[bool, ...]:
    return tuple(bool(part.flags.flat[position] & FLAGS[kind]) for kind in KINDS[:-1])


def _most_notable(block: Tile) -> int:
    for bit in (OFFENDS, *(FLAGS[kind] for kind in KINDS)):
        found = np.flatnonzero(block.flags & bit)
        # Where zeros are common, the user is pointing at the other values.
        if found.size and (bit != ZERO or found.size == 1):
            return int(found[0])
    sizes = block.values if block.values.dtype.kind != "i" else block.values.astype(float)
    return int(np.abs(sizes).argmax())


def _round_step(length: int) -> int:
    if length & (length - 1) == 0:
        return length // 4
    power = 10 ** int(math.log10(length / _TICKS))
    return int(next(power * times for times in (1, 2, 5, 10) if power * times * _TICKS >= length))
