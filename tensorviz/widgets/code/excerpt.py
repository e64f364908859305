"""A few lines of the user's source, with one expression marked."""

import textwrap
from dataclasses import dataclass
from typing import NamedTuple

from tensorviz.tracing.model import Location
from tensorviz.widgets.render.wire import Json

__all__ = ["Excerpt", "Line", "excerpt_of", "split_line"]

_MOST_MARKED_LINES = 8
_LONGEST_PART = 300


class Line(NamedTuple):
    """One line of source, cut where the expression starts and stops."""

    number: int
    before: str
    marked: str
    after: str


@dataclass(frozen=True)
class Excerpt:
    """The lines around an expression. There are none if its file could not be read."""

    title: str
    lines: list[Line]

    def payload(self) -> Json:
        """Give the excerpt as `createExcerpt` of `static/code/excerpt.js` takes it."""
        return {"title": self.title, "lines": [line._asdict() for line in self.lines]}


def excerpt_of(location: Location, before: int = 2, after: int = 1) -> Excerpt:
    """Give an expression with some lines on each side, less their common indentation."""
    first, _, last, _ = location.span
    last = min(last, first + _MOST_MARKED_LINES - 1)
    numbers = range(max(1, first - before), min(len(location.lines), last + after) + 1)
    lines = [split_line(location, number) for number in numbers]
    whole = ["".join(line[1:]) for line in lines]
    bare = textwrap.dedent("\n".join(whole)).split("\n")
    filled = [position for position, text in enumerate(bare) if text]
    if not filled:
        return Excerpt(location.title, [])
    indent = len(whole[filled[0]]) - len(bare[filled[0]])
    shown = lines[filled[0] : filled[-1] + 1]
    return Excerpt(location.title, [_trimmed(line, indent) for line in shown])


def split_line(location: Location, number: int) -> Line:
    """Cut one line of a location's file. Indentation is never marked."""
    first, start, last, stop = location.span
    text = location.lines[number - 1].rstrip().encode()
    start = start if number == first else len(text) - len(text.lstrip())
    start = start if first <= number <= last else len(text)
    stop = stop if number == last else len(text)
    parts = text[:start], text[start:stop], text[max(start, stop) :]
    return Line(number, *(part.decode(errors="replace") for part in parts))


def _trimmed(line: Line, indent: int) -> Line:
    before, marked, after = line.before[indent:], line.marked, line.after
    if marked and len(before) > _LONGEST_PART:
        before = "…" + before[-_LONGEST_PART // 10 :]
    parts = (
        p if len(p) <= _LONGEST_PART else p[:_LONGEST_PART] + "…" for p in (before, marked, after)
    )
    return Line(line.number, *parts)
