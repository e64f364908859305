"""A window of a tensor as a grid of numbered cells, for the canvas and for matplotlib.

The last two axes make a plane. Planes of the third axis from the end lie side by side, and those
of the fourth one below another. Any further axis shows one position.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.sources import adapt
from tensorviz.widgets.render.cells import Cells, cells_of
from tensorviz.widgets.render.wire import Json

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["Grid", "grid_of"]

_GAP = 0.4  # between planes, in cells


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

    @property
    def layout(self) -> tuple[int, ...]:
        """The planes down and across, and the rows and columns of each."""
        return (1, 1, 1, 1, *self.size)[-4:]

    @property
    def extent(self) -> tuple[float, float]:
        """The width and the height in a figure, in cells."""
        down, across, rows, columns = self.layout
        return across * (columns + _GAP) - _GAP, down * (rows + _GAP) - _GAP

    def payload(self) -> Json:
        """Give the grid as `createGrid` of `static/render/grid.js` takes it."""
        return {**vars(self), "size": self.size, "cells": self.cells.payload()}

    def draw(
        self,
        axes: "Axes",
        corner: tuple[float, float],
        cell: float,
        colours: NDArray[np.uint8],
        framed: NDArray[np.bool_],
        frame: str = "ink",
    ) -> None:
        """Draw cells of the given colours on matplotlib axes, and frame some of them."""
        from tensorviz.widgets.render.figures import draw_cells

        down, across, rows, columns = layout = self.layout
        labels = np.reshape(self.cells.labels or [""] * framed.size, layout)
        for plane in np.ndindex(down, across) if framed.size else ():
            left = corner[0] + plane[1] * (columns + _GAP) * cell
            top = corner[1] + plane[0] * (rows + _GAP) * cell
            draw_cells(
                axes,
                colours.reshape(*layout, 3)[plane],
                (left, top, columns * cell, rows * cell),
                labels=labels[plane].ravel().tolist(),
                framed=framed.reshape(layout)[plane],
                frame=frame,
            )


def grid_of(
    x: object,
    around: Sequence[int] | None = None,
    most: Sequence[int] = (3, 4, 10, 10),
    *,
    robust: bool = True,
) -> Grid:
    """Read the window of any tensor that holds the element `around`.

    `most` limits the positions shown of the last axes; earlier axes show one. The colours run
    from zero to the window's values, leaving out far outliers if `robust`.
    """
    source = adapt(x)
    limits = [*[1] * source.ndim, *most][len(most) :] if source.ndim else []
    centre = [0] * source.ndim if around is None else around
    window = []
    for length, limit, position in zip(source.shape, limits, centre, strict=True):
        first = max(0, min(int(position) - limit // 2, length - limit))
        window.append(slice(first, first + limit))
    cells = cells_of(source.read(tuple(window)), robust=robust)
    return Grid(source.shape, source.names, tuple(part.start for part in window), cells)
