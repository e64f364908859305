"""Quick monospaced text for stills.

matplotlib shapes and rasterises every letter each time that it draws it, which takes most of a
still's time. Here a letter is rasterised once and then copied. Vector files still get real text.
"""

import functools
import math
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgba
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from numpy.typing import NDArray

__all__ = ["LETTER", "MONO", "QuickText", "draw_line"]

MONO = "DejaVu Sans Mono"
LETTER = 0.602
"""The width of a letter of `MONO`, as a share of the font's size."""

# A letter is placed to this fraction of a pixel.
_PHASES = 3
_ALIGNMENTS = {"left": 0.0, "center": 0.5, "right": 1.0}
# Beyond this come accents that combine and scripts that join, which need matplotlib's shaping.
_SIMPLE = frozenset(map(chr, [*range(0x20, 0x7F), *range(0xAE, 0x180)])) | set("≈√′−–…·≤≥●▲▼◆■✕•←→")


class QuickText(Text):
    """A `Text` that draws itself quickly as long as it is one plain, level line of `MONO`."""

    def draw(self, renderer: Any) -> None:
        font, text = self.get_fontproperties(), self.get_text()
        is_plain = (
            font.get_family() == [MONO]
            and font.get_style() == "normal"
            and self.get_verticalalignment() == "baseline"
            and not (self.get_rotation() or self.get_bbox_patch() or self.get_path_effects())
            and not (self.get_parse_math() or self.get_usetex())
        )
        if not (is_plain and self.get_visible() and _can_copy(renderer, text)):
            return super().draw(renderer)
        x, y = self.get_transform().transform(self.get_position())
        colour = to_rgba(self.get_color(), self.get_alpha())
        size, align = font.get_size_in_points(), self.get_horizontalalignment()
        draw_line(renderer, x, y, text, size, colour, align, font.get_weight())


def draw_line(
    renderer: Any,
    x: float,
    y: float,
    text: str,
    size: float,
    colour: tuple[float, float, float, float],
    align: str = "left",
    weight: Any = "normal",
) -> None:
    """Draw text of a size in points, with its baseline at a point in display coordinates."""
    em = renderer.points_to_pixels(size)
    x -= _ALIGNMENTS[align] * len(text) * LETTER * em
    pen = renderer.new_gc()
    if _can_copy(renderer, text):
        side, pad = _box(em)
        left = math.floor(x)
        ink = np.zeros((side, math.ceil(len(text) * LETTER * em) + side + 1), np.uint8)
        for number, letter in enumerate(text):
            start, phase = divmod(round((x - left + number * LETTER * em) * _PHASES), _PHASES)
            ink[:, start : start + side] |= _glyph(letter, round(em, 1), weight, phase)
        image = np.empty((*ink.shape, 4), np.uint8)
        image[...] = [round(255 * channel) for channel in colour]
        image[..., 3] = ink * colour[3]
        renderer.draw_image(pen, left - pad, round(y) - pad, image[::-1])
    else:
        pen.set_foreground(colour)
        y = renderer.get_canvas_width_height()[1] - y if renderer.flipy() else y
        renderer.draw_text(
            pen, x, y, text, FontProperties(family=[MONO], size=size, weight=weight), 0
        )
    pen.restore()


def _can_copy(renderer: Any, text: str) -> bool:
    return isinstance(renderer, RendererAgg) and _SIMPLE.issuperset(text)


def _box(em: float) -> tuple[int, int]:
    """Give the side of a letter's square, and the room left of and below its origin."""
    em = round(em, 1)
    return math.ceil(1.5 * em) + 1, math.ceil(0.35 * em)


@functools.lru_cache(maxsize=4096)
def _glyph(letter: str, em: float, weight: Any, phase: int) -> NDArray[np.uint8]:
    side, pad = _box(em)
    renderer: Any = RendererAgg(side, side, 72)  # type: ignore[no-untyped-call]
    font = FontProperties(family=[MONO], size=em, weight=weight)
    renderer.draw_text(renderer.new_gc(), pad + phase / _PHASES, side - pad, letter, font, 0)
    return np.array(np.asarray(renderer.buffer_rgba())[..., 3])
