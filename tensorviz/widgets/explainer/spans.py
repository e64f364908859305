"""Lines of text in which a part may have a colour, and may stand for an element."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

__all__ = ["Line", "Span", "index_text", "joined", "plain", "shape_spans"]


class Span(NamedTuple):
    """A piece of a line. Its style is the name of a colour, `"bold"`, `"clash"` or nothing.

    A number in a formula also tells its term, and the panel and flat position that it came from.
    """

    text: str
    style: str = ""
    source: tuple[int, int, int] | None = None


Line = list[Span | str]


def plain(line: Line) -> str:
    """Give a line's text alone."""
    return "".join([part if isinstance(part, str) else part.text for part in line])


def joined(separator: str, lines: Iterable[Line]) -> Line:
    """Join lines as `str.join` does."""
    whole: Line = []
    for line in lines:
        whole += [separator, *line] if whole else line
    return whole


def shape_spans(shape: Sequence[int], styles: Sequence[str] = ()) -> Line:
    """Write a shape as Python does, with a style for each length."""
    sizes = zip(shape, styles or [""] * len(shape), strict=True)
    inside = joined(", ", ([Span(str(size), style)] for size, style in sizes))
    return ["(", *inside, ",)" if len(shape) == 1 else ")"]


def index_text(label: str, index: Sequence[int]) -> str:
    """Write `label[index]`, with the brackets that an expression needs."""
    if not len(index):
        return label
    simple = " " not in label or (
        label[-1] in ")]" and " " not in label.split("(")[0].split("[")[0]
    )
    return f"{label if simple else f'({label})'}[{', '.join(map(str, index))}]"
