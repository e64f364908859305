"""One tensor of a scene: how it is labelled, coloured, stretched or padded, and windowed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.errors import NotKeptError
from tensorviz.ops import Held
from tensorviz.ops.call import Index, Indices, Recorded
from tensorviz.ops.families import Shape
from tensorviz.widgets.render.grid import Grid, grid_of
from tensorviz.widgets.render.wire import Json

__all__ = ["PADDING", "Panel", "Window", "fits", "flatten", "unflatten"]

PADDING = -1
"""The flat position of a cell that stands for no element."""

_MOST_CELLS, _MOST_IN_A_LINE = 512, 40
_WINDOWS = {1: (12,), 2: (6, 6), 3: (2, 5, 4)}
_DEEP_WINDOW = (2, 2, 4, 4)


def fits(shape: Shape) -> bool:
    """Tell whether a tensor is of lesson size, and so is drawn whole."""
    *beyond, down, across, rows, columns = (1, 1, 1, 1, *shape)
    longest = max(down * rows, across * columns)
    return prod(beyond) <= 1 and prod(shape) <= _MOST_CELLS and longest <= _MOST_IN_A_LINE


def flatten(indices: Indices, shape: Shape) -> Indices:
    """Turn `(k, ndim)` indices into positions in C order."""
    return indices @ _strides(shape)


def unflatten(flat: int, shape: Shape) -> Index:
    """Turn a position in C order into an index."""
    return tuple(map(int, np.unravel_index(flat, shape)))


@lru_cache(maxsize=256)
def _strides(shape: Shape) -> Indices:
    return np.array([prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)


@dataclass(frozen=True)
class Window:
    """The cells of a panel that are on show.

    Attributes
    ----------
    flats
        For each cell, the position in the tensor of the element that it shows, or `PADDING`.
    faint
        Which cells are not really there: stretched copies, and padding.
    """

    grid: Grid
    flats: Indices
    faint: NDArray[np.bool_]

    def holds(self, flats: Indices) -> NDArray[np.bool_]:
        """Mark the cells that show any of some elements, of which there may be millions."""
        near = flats[
            (flats >= self.flats.min(initial=2**62)) & (flats <= self.flats.max(initial=0))
        ]
        return np.isin(self.flats, near)

    def payload(self) -> Json:
        # Positions may pass 2**31, and JavaScript has no array of 64-bit integers as numbers.
        flats, faint = self.flats.astype(np.float64), self.faint.astype(np.uint8)
        return {"grid": self.grid.payload(), "flats": flats, "faint": faint}


@dataclass(eq=False)
class Panel:
    """A tensor in a scene.

    Attributes
    ----------
    key
        Names the recorded value, so that scenes link up. A constant has none.
    made
        Whether a step made it from other tensors, so that a chain goes on behind it.
    tint
        The number of its colour among the series.
    styles
        A style for each axis, as a `Span` has.
    stretch, pads
        The shape that it is broadcast to, or the padding on both sides of each axis.
    fills
        A colour for each element, in C order.
    """

    label: str
    tensor: Recorded
    key: str | None = None
    tint: int = 0
    made: bool = False
    names: Sequence[str | None] = ()
    styles: Sequence[str] = ()
    stretch: Shape | None = None
    pads: Sequence[tuple[int, int]] | None = None
    pad_label: str = ""
    fills: list[str] | None = field(default=None, repr=False)

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def drawn(self) -> Shape:
        """The shape on the page."""
        if self.pads:
            return tuple(n + sum(pad) for n, pad in zip(self.shape, self.pads, strict=True))
        return self.stretch or self.shape

    @cached_property
    def values(self) -> NDArray[Any] | None:
        """The numbers, unless the trace dropped them."""
        try:
            return np.empty(self.shape) if 0 in self.shape else self.tensor.load()
        except NotKeptError:
            return None

    def bare(self) -> "Panel":
        """Give the tensor as it is, with nothing that tells what the op makes of it."""
        return replace(self, stretch=None, pads=None, fills=None, styles=())

    def reshaped(self, label: str, shape: Shape) -> "Panel":
        """Give the same elements under another shape."""
        return Panel(
            label, Held(self.tensor.load().reshape(shape)), tint=self.tint, fills=self.fills
        )

    def window(self, flat: int = 0) -> Window | None:
        """Give the cells around an element, or all of them if they fit."""
        if self.values is None:
            return None
        array, drawn = self.values, self.drawn
        if self.pads:
            array = np.pad(array, self.pads)
        elif self.stretch:
            array = np.broadcast_to(array, drawn)
        if fits(drawn):
            grid = grid_of(array, most=drawn)
        else:
            around = unflatten(flat, self.shape) if array.size else None
            grid = grid_of(array, around, _WINDOWS.get(len(drawn), _DEEP_WINDOW))
        count = prod(grid.size)
        cells = np.indices(grid.size).reshape(len(drawn), count).T + np.array(grid.start, np.int64)
        if self.stretch:
            sizes = np.array([1] * (len(drawn) - len(self.shape)) + list(self.shape))
            own = (cells % sizes)[:, len(drawn) - len(self.shape) :]
            return Window(grid, flatten(own, self.shape), np.asarray((cells >= sizes).any(axis=1)))
        if self.pads:
            cells -= [before for before, _ in self.pads]
        outside = np.asarray(((cells < 0) | (cells >= self.shape)).any(axis=1))
        labels, texts = grid.cells.labels or [], grid.cells.texts or []
        for cell in np.flatnonzero(outside):
            labels[cell], texts[cell] = self.pad_label, "padding"
        return Window(grid, np.where(outside, PADDING, flatten(cells, self.shape)), outside)

    def axis_label(self, axis: int) -> str:
        """Name one of the drawn axes, counted from the end."""
        if -axis > len(self.shape):
            return ""
        name = self.names[axis] if self.names else None
        return name or f"axis {len(self.shape) + axis}"

    def payload(self, window: Window | None) -> Json:
        """Give the panel and one of its windows as `static/explainer/panel.js` takes them."""
        bare = self.bare().window() if self.stretch or self.pads else None
        return {
            "label": self.label,
            "key": self.key,
            "made": self.made,
            "tint": self.tint,
            "shape": self.shape,
            "axes": [self.axis_label(axis) for axis in range(-len(self.shape), 0)],
            "styles": self.styles,
            "fills": self.fills,
            "window": window and window.payload(),
            "bare": bare and bare.payload(),
        }
