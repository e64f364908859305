"""Colours that tell axes, lanes and elements apart. Those of cells are pale, under dark text."""

import colorsys
from collections.abc import Sequence
from itertools import cycle, islice
from math import prod

from tensorviz.ops.families import Movement, Shape
from tensorviz.ops.wiring import Part
from tensorviz.tracing.model import History, Value

__all__ = ["axis_colours", "inherited_colours", "lane_colours", "moved", "position_colours"]

_AXIS_COLOURS = ("series-0", "series-1", "series-3", "series-2", "alarm-ink", "warn-ink")
_DEEPEST = 8


def axis_colours(count: int) -> list[str]:
    """Give the names of inks, which suit both themes."""
    return list(islice(cycle(_AXIS_COLOURS), count))


def lane_colours(count: int) -> list[str]:
    """Give colours of which neighbours differ well."""
    return [_colour(0.6 + 0.382 * lane, 0.88) for lane in range(count)]


def position_colours(shape: Shape, slot: int = 0, slots: int = 1) -> list[str]:
    """Give each row a hue, which deepens along it. Each of several slots gets a band of hues."""
    columns = shape[-1] if shape else 1
    rows = prod(shape[:-1])
    if rows == 1 and slots == 1:
        return [_colour(0.6 + 0.8 * column / columns, 0.84) for column in range(columns)]
    band = 0.9 if slots == 1 else 0.25 / slots
    return [
        _colour(0.58 + slot / slots + band * row / rows, 0.93 - 0.2 * column / max(columns - 1, 1))
        for row in range(rows)
        for column in range(columns)
    ]


def inherited_colours(steps: History, value: Value, depth: int = _DEEPEST) -> list[str]:
    """Let elements keep the colours that they had in the step before, if that only moved them."""
    maker = steps.maker(value)
    source = maker.inputs[0] if maker and maker.inputs else None
    if depth and maker and source and source.size == value.size:
        parts: Sequence[Part] = getattr(
            maker.known_relation(maker.outputs.index(value)), "parts", ()
        )
        family = parts[0].relation if len(parts) == 1 else None
        # A flat range has no rows to tell apart, so its first reshape starts afresh.
        if isinstance(family, Movement) and family.shapes == (source.shape,) and source.ndim > 1:
            return moved(family, [inherited_colours(steps, source, depth - 1)])
    return position_colours(value.shape)


def moved(family: Movement, fills: Sequence[list[str]]) -> list[str]:
    """Move the colours of each slot as the op moves its elements. A constant gets none."""
    palette = ["", *(colour for colours in fills for colour in colours)]
    return [palette[position] for position in family.positions.ravel().tolist()]


def _colour(hue: float, lightness: float) -> str:
    return "#" + bytes(round(255 * c) for c in colorsys.hls_to_rgb(hue % 1, lightness, 0.7)).hex()
