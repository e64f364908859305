"""A nested collection or a model, as a table of its tensors."""

import functools
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorviz.core.errors import BadTypeError, TensorvizError
from tensorviz.core.kinds import WORDS, Kind
from tensorviz.core.progress import each
from tensorviz.core.sources import Source, adapt, is_tensor
from tensorviz.core.sources.text import bytes_text, count_text, shape_text
from tensorviz.core.sources.tree import leaves
from tensorviz.core.stats.colour import histogram
from tensorviz.core.stats.locate import locate
from tensorviz.core.stats.summary import Summary, summary
from tensorviz.files.members import Archive, Other
from tensorviz.widgets.host.background import Job, can_wait, for_a_widget
from tensorviz.widgets.host.presenter import Presenter, request
from tensorviz.widgets.inspector.overview import statistics
from tensorviz.widgets.inspector.presenter import InspectorPresenter
from tensorviz.widgets.render.cells import KINDS
from tensorviz.widgets.render.wire import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["BAD_KINDS", "Collection", "TensorRow", "weights_of"]

_BINS = 16
_LINES_OF_TEXT = 200
_LOCATED = 10
_STILL_ROWS = 24
_LONGEST_NAME, _LONGEST_SHAPE = 64, 32
BAD_KINDS: tuple[Kind, ...] = ("nan", "posinf", "neginf")
_CHANGED = "The tensors have changed since they were shown. The table has been read again."


@dataclass(frozen=True)
class TensorRow:
    """A leaf of a collection: its summary, or why it has none, or the source that awaits a scan."""

    path: str
    leaf: object
    summary: Summary | None = None
    remark: str = ""
    waiting: Source | None = None
    where: str = ""

    @classmethod
    def of(cls, path: str, leaf: object) -> "TensorRow":
        """Read no more than the header."""
        if not is_tensor(leaf):
            what = leaf.description if isinstance(leaf, Other) else type(leaf).__name__
            return cls(path, leaf, remark=f"not a tensor: {what}")
        try:
            return cls(path, leaf, waiting=adapt(leaf))
        except TensorvizError as error:
            return cls(path, leaf, remark=str(error))

    def scanned(self, located: bool = False) -> "TensorRow":
        """Read the values, and if `located`, say where the bad ones are."""
        try:
            row = TensorRow(self.path, self.leaf, summary(self.waiting))
            return (
                replace(row, where=str(locate(self.waiting))) if located and row.severity else row
            )
        except TensorvizError as error:
            return TensorRow(self.path, self.leaf, remark=str(error))

    @property
    def is_unreadable(self) -> bool:
        """Whether it is a tensor whose values could not be read."""
        return bool(self.remark) and is_tensor(self.leaf)

    @property
    def note(self) -> str:
        """What to say of it in place of a summary."""
        if (source := self.waiting) is None:
            return self.remark
        return f"{source.dtype_name} [{shape_text(source.shape)}] · not scanned yet"

    @property
    def severity(self) -> int:
        """2 with a NaN, 1 with an infinity, else 0."""
        found = self.summary
        return 0 if found is None else 2 if found.nan else int(found.count("inf") > 0)

    def payload(self) -> Json:
        if (about := self.summary or self.waiting) is None:
            return {"path": self.path, "remark": self.remark}
        shape = shape_text(about.shape)
        header = {"path": self.path, "dtype": about.dtype_name, "shape": shape, "size": about.size}
        if (found := self.summary) is None:
            return header | {"waiting": True}
        bars = histogram(found, _BINS).counts if found.finite else np.zeros(0)
        return {
            **header,
            **{kind: found.count(kind) for kind in KINDS},
            **dict(statistics(found)),
            "bars": np.ceil(bars * 255 / bars.max(initial=1)).astype(np.uint8),
        }


def _scan(rows: list[TensorRow], chosen: dict[int, Source], located: bool) -> None:
    def scan(number: int) -> None:
        rows[number] = rows[number].scanned(located)

    each(scan, list(chosen), [source.nbytes for source in chosen.values()])


class Collection(Presenter):
    """Presents every tensor in a mapping, a sequence, a pytree or a model, the bad ones first."""

    entry = "inspector/collection.js"

    def __init__(self, obj: object, *, name: str | None = None) -> None:
        self.name = str(name or (obj.path.name if isinstance(obj, Archive) else type(obj).__name__))
        found = leaves(obj, others=True)
        if len(found) == 1 and found[0][1] is obj:
            adapt(obj)  # It is neither a tensor nor a container, so this raises the reason.
        if found and not any(is_tensor(leaf) for _, leaf in found):
            raise BadTypeError(
                f"Cannot show this {type(obj).__name__}: it holds no tensor, only such things as "
                f"a {type(found[0][1]).__name__}. Pass a tensor, or a collection with one in it."
            )
        self._viewer: InspectorPresenter | None = None
        self._job: Job | None = None
        self._read(found)

    def _read(self, found: list[tuple[str, object]]) -> None:
        self._text = ""
        self.rows = self._latest = [TensorRow.of(path, leaf) for path, leaf in found]
        sources = {number: row.waiting for number, row in enumerate(self.rows) if row.waiting}
        later = {number: source for number, source in sources.items() if can_wait(source)}
        _scan(self.rows, {n: source for n, source in sources.items() if n not in later}, False)
        if later:
            self._job = Job(self, functools.partial(_scan, self._latest, later, True))
        self._catch_up()

    def _catch_up(self) -> None:
        """Take the rows as they now are, so that the job changes nothing while they are drawn."""
        running = bool(self._job and self._job.running)
        self.rows, self._text, self._partial = list(self._latest), "", ""
        if self._job and (waiting := [row.waiting.size for row in self.rows if row.waiting]):
            done = sum(row.summary.size for row in self.rows if row.summary)
            self._partial = self._job.report(done / max(done + sum(waiting), 1))
        self._scanning = running and bool(self._partial)

    def about(self) -> str:
        """Give the number of tensors, of their elements and of their bytes."""
        found = [about for row in self.rows if (about := row.summary or row.waiting)]
        elements = sum(about.size for about in found)
        size = bytes_text(sum(about.size * about.dtype.itemsize for about in found))
        text = f"{count_text(len(found), 'tensor')} · {count_text(elements, 'element')} · {size}"
        unreadable = sum(row.is_unreadable for row in self.rows)
        return text + f" · {unreadable} more could not be read" * bool(unreadable)

    def verdict(self) -> str:
        """Say how many tensors are bad."""
        bad = sum(row.severity > 0 for row in self.rows)
        text = f"{bad} with NaN or Inf" if bad else "no NaN or Inf"
        return text + " so far (partial)" * bool(self._partial)

    def text(self) -> str:
        # Cached, because the tensors may change later.
        self._text = self._text or self.describe()
        return self._text

    def describe(self, every: bool = False) -> str:
        """Give the table as text. Unless `every`, a long one is cut short."""
        rows = self._worst_first()
        notable = sum(row.severity > 0 or row.is_unreadable for row in rows)
        shown = rows if every else rows[: max(_LINES_OF_TEXT, notable)]
        width = min(max((len(row.path) for row in shown), default=0), 48)
        lines = [f"{self.name}: {self.about()} · {self.verdict()}"]
        for number, row in enumerate(shown):
            mark = "!" if row.severity else "?" if row.is_unreadable else " "
            lines.append(f"{mark} {row.path:<{width}}  {row.summary or row.note}")
            if row.severity and (every or number < _LOCATED):
                lines.append(f"      {row.where or locate(row.leaf)}")
        if len(shown) < len(rows):
            rest = "" if self._partial else ", with no NaN or Inf"
            lines.append(f"  and {len(rows) - len(shown)} more{rest}")
        return "\n".join(lines)

    def figure(self) -> "Figure":
        from tensorviz.widgets.render.figures import new_figure, shorten, write

        rows = self._worst_first()
        shown = rows[:_STILL_ROWS]
        paths = [shorten(row.path, _LONGEST_NAME) for row in shown]
        shapes = [shape_text(row.summary.shape if row.summary else ()) for row in shown]
        shapes = [shorten(shape.replace(" ", ""), _LONGEST_SHAPE) for shape in shapes]
        left, middle = max([34, *map(len, paths)]) + 1, max([16, *map(len, shapes)])

        def line(name: str, dtype: str, shape: str, *numbers: str) -> str:
            return f"{name:<{left}}{dtype:<11}{shape:<{middle}}" + "".join(
                f"{text:>10}" for text in numbers
            )

        width = 543 + 7 * (left + middle)
        figure = new_figure(width, 72 + 18 * (len(shown) + (len(shown) < len(rows))))
        heading = f"{shorten(self.name, 40)}  {self.about()} · {self.verdict()}"
        write(figure, 14, 25, heading, weight="bold")
        columns = line("name", "dtype", "shape", "min", "max", "mean", "std")
        write(figure, 14, 52, columns, "muted", 11)
        for number, (row, path, shape) in enumerate(zip(shown, paths, shapes, strict=True), 1):
            y, found = 52 + 18 * number, row.summary
            if found is None:
                write(figure, 14, y, f"{path:<{left}}{shorten(row.note, 90)}", "muted", 11)
                continue
            numbers = [shorten(text, 9) for _, text in statistics(found)] or [""] * 4
            bad = [f"{found.count(kind)} {WORDS[kind]}" for kind in BAD_KINDS if found.count(kind)]
            text = line(path, shorten(found.dtype_name, 10), shape, *numbers)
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
            "partial": self._partial,
            "scanning": self._scanning,
            "rows": [row.payload() for row in self.rows],
        }

    @request
    def open(self, row: int) -> Json:
        """Open a tensor in the inspector. If it has changed, so may the rest: read them again."""
        chosen = self.rows[row]
        with for_a_widget():
            self._viewer = InspectorPresenter(chosen.leaf, name=chosen.path)
            reply, subject = {"inspector": self._viewer.state()}, self._viewer.subject
            if (
                not chosen.summary
                or subject.partial
                or _alike(chosen.summary, subject.survey.summary)
            ):
                return reply
            self._read([(old.path, old.leaf) for old in self.rows])
        return reply | {"table": self.state() | {"notice": _CHANGED}}

    @request
    def poll(self, stop: bool = False) -> Json:
        """Give the table as far as it has been scanned, and perhaps stop the scan."""
        if stop and self._job:
            self._job.stop()
        self._catch_up()
        return self.state()

    @request
    def inspect(self, method: str, args: Json) -> Json | None:
        """Pass a request on to the open inspector."""
        return self._viewer.answer(method, args) if self._viewer else None

    def _worst_first(self) -> list[TensorRow]:
        return sorted(self.rows, key=lambda row: (-row.severity, not row.is_unreadable))


def weights_of(model: Any, *, name: str | None = None) -> Collection:
    """Present the constant tensors of a TFLite model."""
    return Collection(model.weights, name=name or model.name)


def _alike(old: Summary, new: Summary) -> bool:
    """Tell whether two summaries agree, although their sums may have been rounded differently."""
    exact = ("shape", "nan", "posinf", "neginf", "zeros", "masked", "min", "max")
    if any(getattr(old, name) != getattr(new, name) for name in exact):
        return False
    slack = 1e-4 * float(old.std or 0)
    pairs = (old.mean, new.mean), (old.std, new.std)
    return all(math.isclose(a or 0, b or 0, rel_tol=1e-6, abs_tol=slack) for a, b in pairs)
