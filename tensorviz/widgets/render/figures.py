"""What the stills share: the widgets' colours, figures measured in pixels, cells, and PNG."""

import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb, to_rgba
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import IdentityTransform
from numpy.typing import NDArray

from tensorviz.core.kinds import FLAGS, NONZERO, ZERO
from tensorviz.core.warnings import quietly
from tensorviz.widgets.render.bundle import STATIC
from tensorviz.widgets.render.cells import KINDS, LEVELS, OFFENDS, Cells, Ramp
from tensorviz.widgets.render.glyph_cache import LETTER, MONO, QuickText, draw_line
from tensorviz.widgets.render.png import encode

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "LETTER",
    "MONO",
    "TOKENS",
    "add_axes",
    "draw_cells",
    "new_figure",
    "paint",
    "pixel_axes",
    "ramp",
    "shorten",
    "to_png",
    "write",
]

Box = tuple[float, float, float, float]
"""Left, top, width and height."""

TOKENS: dict[str, str] = dict(
    re.findall(
        r"--tv-([\w-]+): (#\w+);", (STATIC / "host/host.css").read_text("utf-8").split("}")[0]
    )
)
"""The colours of the light theme, by their names in `static/host/host.css`."""

_ANCHORS = "ramp-low", "ramp-middle", "ramp-high"
_DPI = 100
_POINTS_PER_PIXEL = 72 / _DPI
_SMALLEST_FONT, _LARGEST_FONT = 5.0, 9.0
_SMALLEST_RULED = 10.0


def new_figure(width: float, height: float) -> Figure:
    """Make a figure of this size in pixels, unknown to pyplot and with no automatic layout."""
    size = width / _DPI, height / _DPI
    figure = _Figure(figsize=size, dpi=_DPI, facecolor=TOKENS["paper"])
    figure.set_layout_engine("none")
    FigureCanvasAgg(figure)
    return figure


def add_axes(figure: Figure, box: Box) -> "Axes":
    """Add axes at a box that is given in pixels from the top left."""
    left, top, width, height = box
    across, down = figure.get_size_inches() * _DPI
    return figure.add_axes(
        (left / across, 1 - (top + height) / down, width / across, height / down)
    )


def pixel_axes(figure: Figure) -> "Axes":
    """Cover a figure with bare axes that measure in pixels from the top left.

    One set serves a whole picture: making axes takes longer than drawing on them.
    """
    width, height = figure.get_size_inches() * _DPI
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    return axes


def write(
    figure: Figure,
    x: float,
    y: float,
    text: str,
    colour: str = "ink",
    size: float = 12,
    **style: Any,
) -> Text:
    """Write text, never read as mathematics, with its baseline at a pixel from the top left."""
    across, down = figure.get_size_inches() * _DPI
    style = {"color": TOKENS[colour], "fontsize": size * _POINTS_PER_PIXEL, "family": MONO, **style}
    written = figure.text(x / across, 1 - y / down, text, parse_math=False, usetex=False, **style)
    # Only `Figure.text` makes a text that is listed in `figure.texts` and can be removed.
    written.__class__ = QuickText
    return written


def shorten(text: str, length: int) -> str:
    """Fit text on one line of at most `length` characters, dropping its middle."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    half = (length - 1) // 2
    return text if len(text) <= length else f"{text[:half]}…{text[len(text) - half :]}"


def to_png(figure: Figure, mark: str = "") -> bytes:
    """Encode a figure as a small PNG. The page finds its still by the `mark` near the start."""
    canvas: Any = FigureCanvasAgg(figure)
    # A name in a script that the font lacks is drawn as boxes; the widget shows it well.
    with quietly():
        canvas.draw()
    keep = [*map(_rgb, TOKENS), *ramp("diverging")[::2]]
    return encode(np.asarray(canvas.buffer_rgba()), mark, keep)


@functools.cache
def ramp(name: Ramp) -> NDArray[np.uint8]:
    """Give the colour of each level."""
    names = {"diverging": _ANCHORS, "positive": _ANCHORS[1:], "negative": _ANCHORS[:2]}[name]
    anchors = np.array([_rgb(anchor) for anchor in names], float)
    at = np.linspace(0, len(names) - 1, LEVELS)
    channels = [np.interp(at, range(len(names)), channel) for channel in anchors.T]
    return np.stack(channels, axis=-1).round().astype(np.uint8)


def paint(cells: Cells, *, plain: bool = False, offenders: bool = False) -> NDArray[np.uint8]:
    """Give each cell's colour.

    `plain` leaves finite values, zero included, the paper's colour. `offenders` fills the cells
    that failed a check, for when they are too small to be framed.
    """
    flags = cells.flags
    if cells.rgb is not None:
        colours = cells.rgb.copy()
    elif plain:
        colours = np.full((*flags.shape, 3), _rgb("paper"))
    else:
        colours = ramp(cells.ramp).take(cells.levels, axis=0)
        zeros = flags & ZERO != 0
        share = np.where(flags[zeros] & NONZERO, cells.shade, 1)[:, None]
        colours[zeros] = colours[zeros] * (1 - share) + _rgb("zero") * share + 0.5
    if offenders:
        colours[flags & OFFENDS != 0] = _rgb("offends")
    for kind in KINDS[-2::-1]:
        colours[flags & FLAGS[kind] != 0] = _rgb(kind)
    return colours


def draw_cells(
    axes: "Axes",
    colours: NDArray[np.uint8],
    box: Box,
    *,
    labels: Sequence[str] | None = None,
    framed: NDArray[np.bool_] | None = None,
    frame: str = "ink",
) -> None:
    """Draw a plane of painted cells into a box in data units, with y running down."""
    left, top, width, height = box
    extent = left, left + width, top + height, top
    image = AxesImage(axes, interpolation="nearest", origin="upper", extent=extent)
    image.set_data(colours)
    axes.add_image(image)
    axes.add_artist(_Lettering(colours, box, labels, framed, frame))


def _rgb(token: str) -> NDArray[np.uint8]:
    return np.multiply(to_rgb(TOKENS[token]), 255).round().astype(np.uint8)


class _Figure(Figure):
    """A figure that a notebook can display although pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return to_png(self)


class _Lettering(Artist):
    """The rules between cells, their frames, and their numbers where these fit.

    One artist for all is many times faster than a `Text` for each, and knows the cells' size.
    """

    zorder = 2

    def __init__(
        self,
        colours: NDArray[np.uint8],
        box: Box,
        labels: Sequence[str] | None,
        framed: NDArray[np.bool_] | None,
        frame: str,
    ) -> None:
        super().__init__()
        self._colours, self._box, self._labels = colours, box, labels
        self._framed, self._frame = framed, frame

    def draw(self, renderer: Any) -> None:
        left, top, width, height = self._box
        rows, columns, _ = self._colours.shape
        (x0, y0), (x1, y1) = self.get_transform().transform(
            [(left, top), (left + width, top + height)]
        )
        xs, ys = np.linspace(x0, x1, columns + 1), np.linspace(y0, y1, rows + 1)
        point = renderer.points_to_pixels(1)
        cell = abs(xs[1] - xs[0]) / point, abs(ys[1] - ys[0]) / point
        if min(cell) < _SMALLEST_RULED / 2:
            return
        pen = renderer.new_gc()

        def stroke(lines: list[Any], token: str, width: float) -> None:
            pen.set_foreground(TOKENS[token])
            pen.set_linewidth(width)
            path = Path.make_compound_path(*map(Path, lines))
            renderer.draw_path(pen, path, IdentityTransform())

        if min(cell) >= _SMALLEST_RULED:
            rules = [[(x, ys[0]), (x, ys[-1])] for x in xs]
            stroke(rules + [[(xs[0], y), (xs[-1], y)] for y in ys], "line", 0.6)
        if self._framed is not None and self._framed.any():
            around = np.array([0, 1, 1, 0, 0, 1]), np.array([0, 0, 1, 1, 0, 0])
            frames = [
                np.column_stack([xs[column + around[0]], ys[row + around[1]]])
                for row, column in np.argwhere(self._framed)
            ]
            stroke(frames, self._frame, 1.6)
        if self._labels:
            self._write(renderer, self._labels, (xs, ys), cell)
        pen.restore()

    def _write(
        self,
        renderer: Any,
        labels: Sequence[str],
        edges: tuple[NDArray[Any], NDArray[Any]],
        cell: tuple[float, float],
    ) -> None:
        longest = max(1, *map(len, labels))
        size = min(_LARGEST_FONT, cell[1] * 0.6, cell[0] * 0.9 / longest / LETTER)
        if size < _SMALLEST_FONT:
            return
        size = int(size * 2) / 2
        em = renderer.points_to_pixels(size)
        xs, ys = ((edge[1:] + edge[:-1]) / 2 for edge in edges)
        ys = ys - 0.36 * em
        inks = [to_rgba(TOKENS[name]) for name in ("ink", "paper")]
        dark = self._colours @ np.array([0.299, 0.587, 0.114]) < 135
        for (row, column), label in zip(np.ndindex(dark.shape), labels, strict=True):
            if label:
                ink = inks[int(dark[row, column])]
                draw_line(renderer, xs[column], ys[row], label, size, ink, "center")
