"""A window of a tensor as a grid of numbered cells, for the canvas and for matplotlib.

The last two axes make a plane. Planes of the third axis from the end lie side by side, and those
of the fourth one below another. Any further axis shows one position.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tensorviz.core.adapters import adapt
from tensorviz.core.colour import ColourRange
from tensorviz.widgets.cells import Cells, cells_of
from tensorviz.widgets.wire import Json

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["Grid", "grid_of"]

_GAP = 0.4


@dataclass(frozen=True)
class Grid:
    """The cells of `tensor[start : start + size]`, along each axis."""

    shape: tuple[int, ...]
    names: tuple[str | None, ...]
    start: tuple[int, ...]
    cells: Cells

    @property
    def size(self) -> tuple[int, ...]:
        """How many positions of each axis are shown."""
        return self.cells.flags.shape

    def payload(self) -> Json:
        """Give the grid as `createGrid` of `static/grid.js` takes it."""
        return {**vars(self), "size": self.size, "cells": self.cells.payload()}

    def draw(
        self,
        axes: "Axes",
        *,
        plain: bool = False,
        fills: Mapping[tuple[int, ...], str] | None = None,
        outlines: Sequence[tuple[int, ...]] = (),
    ) -> None:
        """Draw on matplotlib axes, one data unit a cell.

        `plain` leaves finite values uncoloured. `fills` gives colours, and `outlines` frames, to
        elements by their index in the whole tensor.
        """
        from matplotlib.colors import to_rgb

        from tensorviz.widgets.figures import draw_cells, paint

        down, across, rows, columns = layout = (1, 1, 1, 1, *self.size)[-4:]
        axes.set(
            xlim=(-0.1, max(across * (columns + _GAP) - _GAP, 1) + 0.1),
            ylim=(max(down * (rows + _GAP) - _GAP, 1) + 0.1, -0.1),
            aspect="equal",
        )
        axes.set_axis_off()
        if not self.cells.flags.size:
            return
        colours = paint(self.cells, plain=plain)
        framed = np.zeros(self.size, bool)
        for index, colour in (fills or {}).items():
            if (local := self._local(index)) is not None:
                colours[local] = np.multiply(to_rgb(colour), 255)
        for index in outlines:
            if (local := self._local(index)) is not None:
                framed[local] = True
        labels = np.reshape(self.cells.labels or [""] * framed.size, layout)
        for plane in np.ndindex(down, across):
            left, top = plane[1] * (columns + _GAP), plane[0] * (rows + _GAP)
            draw_cells(
                axes,
                colours.reshape(*layout, 3)[plane],
                (left, top, columns, rows),
                labels=labels[plane].ravel().tolist(),
                framed=framed.reshape(layout)[plane],
            )

    def _local(self, index: tuple[int, ...]) -> tuple[int, ...] | None:
        local = tuple(int(i) - start for i, start in zip(index, self.start, strict=True))
        inside = all(0 <= i < size for i, size in zip(local, self.size, strict=True))
        return local if inside else None


def grid_of(
    x: object,
    around: Sequence[int] | None = None,
    most: Sequence[int] = (3, 4, 10, 10),
    colours: ColourRange | None = None,
) -> Grid:
    """Read the window of any tensor that holds the element `around`.

    `most` limits the positions shown of the last axes; earlier axes show one. The colours run
    from zero to the window's values unless given.
    """
    source = adapt(x)
    limits = [*[1] * source.ndim, *most][len(most) :] if source.ndim else []
    centre = [0] * source.ndim if around is None else around
    window = []
    for length, limit, position in zip(source.shape, limits, centre, strict=True):
        first = max(0, min(int(position) - limit // 2, length - limit))
        window.append(slice(first, first + limit))
    cells = cells_of(source.read(tuple(window)), colours)
    return Grid(source.shape, source.names, tuple(part.start for part in window), cells)
