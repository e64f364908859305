"""A nested collection or a model, as a table of its tensors."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tensorviz.core.adapters import adapt, is_tensor
from tensorviz.core.colour import histogram
from tensorviz.core.errors import BadTypeError, TensorvizError
from tensorviz.core.kinds import WORDS, Kind
from tensorviz.core.leaves import leaves
from tensorviz.core.locate import locate
from tensorviz.core.summary import Summary, summary
from tensorviz.core.text import bytes_text, shape_text
from tensorviz.widgets.cells import KINDS
from tensorviz.widgets.overview import statistics
from tensorviz.widgets.presenter import Presenter, request
from tensorviz.widgets.viewer import Viewer
from tensorviz.widgets.wire import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["Collection", "Row"]

_BINS = 16
_LINES_OF_TEXT = 200
_LOCATED = 10
_STILL_ROWS = 24
_BAD_KINDS: tuple[Kind, ...] = ("nan", "posinf", "neginf")
_CHANGED = "The tensors have changed since they were shown. The table has been read again."


@dataclass(frozen=True)
class Row:
    """A leaf of a collection: its summary, or why it has none."""

    path: str
    leaf: object
    summary: Summary | None = None
    remark: str = ""

    @classmethod
    def of(cls, path: str, leaf: object) -> "Row":
        if not is_tensor(leaf):
            return cls(path, leaf, remark=f"not a tensor: {type(leaf).__name__}")
        try:
            return cls(path, leaf, summary(leaf))
        except TensorvizError as error:
            return cls(path, leaf, remark=str(error))

    @property
    def severity(self) -> int:
        """2 with a NaN, 1 with an infinity, else 0."""
        found = self.summary
        return 0 if found is None else 2 if found.nan else int(found.count("inf") > 0)

    def payload(self) -> Json:
        if (found := self.summary) is None:
            return {"path": self.path, "remark": self.remark}
        bars = histogram(found, _BINS).counts if found.finite else np.zeros(0)
        return {
            "path": self.path,
            "dtype": found.dtype_name,
            "shape": shape_text(found.shape),
            "size": found.size,
            **{kind: found.count(kind) for kind in KINDS},
            **dict(statistics(found)),
            "bars": np.ceil(bars * 255 / bars.max(initial=1)).astype(np.uint8),
        }


class Collection(Presenter):
    """Presents every tensor in a mapping, a sequence, a pytree or a model, the bad ones first."""

    entry = "collection.js"

    def __init__(self, obj: object, *, name: str | None = None) -> None:
        self.name = str(name or type(obj).__name__)
        found = leaves(obj, others=True)
        if len(found) == 1 and found[0][1] is obj:
            adapt(obj)  # Neither a tensor nor a container: this says why.
        if found and not any(is_tensor(leaf) for _, leaf in found):
            raise BadTypeError(
                f"Cannot show this {type(obj).__name__}: it holds no tensor, only such things as "
                f"a {type(found[0][1]).__name__}. Pass a tensor, or a collection with one in it."
            )
        self.rows = [Row.of(path, leaf) for path, leaf in found]
        self._viewer: Viewer | None = None
        self._text = ""

    def about(self) -> str:
        """Give the number of tensors, of their elements and of their bytes."""
        found = [row.summary for row in self.rows if row.summary is not None]
        elements = sum(each.size for each in found)
        size = bytes_text(sum(each.size * each.dtype.itemsize for each in found))
        return f"{len(found)} tensor{'s' * (len(found) != 1)} · {elements} elements · {size}"

    def verdict(self) -> str:
        """Say how many tensors are bad."""
        bad = sum(row.severity > 0 for row in self.rows)
        return f"{bad} with NaN or Inf" if bad else "no NaN or Inf"

    def text(self) -> str:
        # Kept, because it locates NaNs in tensors that may go on to change.
        self._text = self._text or self._describe()
        return self._text

    def _describe(self) -> str:
        rows = self._worst_first()
        shown = rows[: max(_LINES_OF_TEXT, sum(row.severity > 0 for row in rows))]
        width = min(max((len(row.path) for row in shown), default=0), 48)
        lines = [f"{self.name}: {self.about()} · {self.verdict()}"]
        for number, row in enumerate(shown):
            lines.append(
                f"{'!' if row.severity else ' '} {row.path:<{width}}  {row.summary or row.remark}"
            )
            if row.severity and number < _LOCATED:
                lines += [f"      {line}" for line in str(locate(row.leaf)).splitlines()]
        if len(shown) < len(rows):
            lines.append(f"  and {len(rows) - len(shown)} more, with no NaN or Inf")
        return "\n".join(lines)

    def figure(self) -> "Figure":
        from tensorviz.widgets.figures import new_figure, shorten, write

        rows = self._worst_first()
        shown = rows[:_STILL_ROWS]
        figure = new_figure(900, 72 + 18 * (len(shown) + (len(shown) < len(rows))))
        heading = f"{shorten(self.name, 40)}  {self.about()} · {self.verdict()}"
        write(figure, 14, 25, heading, weight="bold")
        write(
            figure,
            14,
            52,
            _line("name", "dtype", "shape", "min", "max", "mean", "std"),
            "muted",
            11,
        )
        for number, row in enumerate(shown, 1):
            path, y, found = shorten(row.path, 34), 52 + 18 * number, row.summary
            if found is None:
                write(figure, 14, y, f"{path:<35}{shorten(row.remark, 90)}", "muted", 11)
                continue
            numbers = [shorten(text, 9) for _, text in statistics(found)] or [""] * 4
            shape = shorten(shape_text(found.shape).replace(" ", ""), 16)
            bad = [f"{found.count(kind)} {WORDS[kind]}" for kind in _BAD_KINDS if found.count(kind)]
            text = _line(path, shorten(found.dtype_name, 10), shape, *numbers)
            colour = ("ink", "warn-ink", "alarm-ink")[row.severity]
            write(figure, 14, y, f"{text}  {shorten(', '.join(bad), 28)}", colour, 11)
        if len(shown) < len(rows):
            write(
                figure, 14, 70 + 18 * len(shown), f"and {len(rows) - len(shown)} more", "muted", 11
            )
        return figure

    def state(self) -> Json:
        return {
            "name": self.name,
            "about": self.about(),
            "rows": [row.payload() for row in self.rows],
        }

    @request
    def open(self, row: int) -> Json:
        """Open a tensor in the inspector. If it has changed, so may the rest: read them again."""
        chosen = self.rows[row]
        self._viewer = Viewer(chosen.leaf, name=chosen.path)
        reply = {"inspector": self._viewer.state()}
        if chosen.summary is None or _alike(chosen.summary, self._viewer.subject.survey.summary):
            return reply
        self.rows = [Row.of(old.path, old.leaf) for old in self.rows]
        self._text = ""
        return reply | {"table": self.state() | {"notice": _CHANGED}}

    @request
    def inspect(self, method: str, args: Json) -> Json | None:
        """Pass a request on to the open inspector."""
        return self._viewer.answer(method, args) if self._viewer else None

    def _worst_first(self) -> list[Row]:
        return sorted(self.rows, key=lambda row: -row.severity)


def _line(name: str, dtype: str, shape: str, *numbers: str) -> str:
    return f"{name:<35}{dtype:<11}{shape:<16}" + "".join(f"{text:>10}" for text in numbers)


def _alike(old: Summary, new: Summary) -> bool:
    """Tell whether two summaries agree, although their sums may have been rounded differently."""
    exact = ("shape", "nan", "posinf", "neginf", "zeros", "masked", "min", "max")
    if any(getattr(old, name) != getattr(new, name) for name in exact):
        return False
    slack = 1e-4 * float(old.std or 0)
    pairs = (old.mean, new.mean), (old.std, new.std)
    return all(math.isclose(a or 0, b or 0, rel_tol=1e-6, abs_tol=slack) for a, b in pairs)
