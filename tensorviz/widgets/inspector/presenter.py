"""The inspector's presenter: it answers each control, and says what the page should draw."""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorviz.core.errors import BadIndexError, BadTypeError, BadValueError
from tensorviz.core.indexing import Index, check_axis, format_index, full_index, parse_index
from tensorviz.widgets.host.presenter import Presenter, request
from tensorviz.widgets.inspector.data import Element, Names, subject_of
from tensorviz.widgets.inspector.frame import Colouring, Frame
from tensorviz.widgets.inspector.overview import overview
from tensorviz.widgets.inspector.view import ALL, CHANNELS, View, has_channels
from tensorviz.widgets.render.wire import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure


__all__ = ["CHANGED", "InspectorPresenter"]

CHANGED = "The tensor has changed since it was shown. Everything here has been read again."
# Reading the first slice must not take as long as a whole scan.
_FIRST_WINDOW = 2**24


class InspectorPresenter(Presenter):
    """Presents a tensor, a comparison or a validator's error. `Inspector` lists the options.

    A request changes the view, and is answered with `{"state": ...}`. Only `probe` changes nothing.
    """

    entry = "inspector/inspector.js"

    def __init__(
        self,
        obj: object,
        names: Names = None,
        *,
        name: str | None = None,
        labels: Mapping[int | str, Any] | None = None,
        index: Any = None,
        axes: Sequence[int] | None = None,
        selected: Sequence[int] | None = None,
        facet: int | None = None,
        image: bool | None = None,
        shared: bool = True,
        robust: bool = True,
        log: bool = False,
        caption: bool = True,
    ) -> None:
        self.subject = subject_of(obj, name and str(name), names)
        if labels is not None:
            self._label(labels)
        self.colouring = Colouring(bool(shared), bool(robust), bool(log))
        self.selected: Element | None = None
        self.notice = ""
        self.caption = caption
        self._cursor: tuple[str, int, Element] | None = None
        self._frame: tuple[tuple[View, Colouring], Frame] | None = None
        self._overview: Json | None = None

        source = self.subject.source
        self.view = View.first(source.shape)
        self._open_on_trouble()
        if axes is not None:
            self.view = self.view_with_axes(axes)
        if index is not None:
            self.selected = None
            self.go(index)
        if image is None:
            is_plain = index is None and axes is None and facet is None and self._is_single
            image = is_plain and source.dtype == np.uint8 and has_channels(source.shape)
        if facet is not None:
            self.facet(facet)
        if image and source.size:
            self.image(True)
        if selected is not None:
            self.select(selected)
        if self.subject.partial and index is None and selected is None:
            self._narrow()
        self._untouched = self.view if index is None and selected is None else None

    @property
    def frame(self) -> Frame | None:
        """The picture of the current view; None for an empty tensor."""
        if not self.subject.source.size:
            return None
        key = self.view, self.colouring
        if self._frame is None or self._frame[0] != key:
            self._frame = key, Frame(self.subject, *key)
        return self._frame[1]

    def text(self) -> str:
        return self.subject.text()

    def figure(self) -> "Figure":
        from tensorviz.widgets.inspector.still import draw

        # A cached frame was read together with the survey, so the two agree.
        if self._frame is None or self._frame[0] != (self.view, self.colouring):
            self.refresh(force=self._overview is not None)
        title = self.expression() if self.frame else self.subject.name
        return draw(self.subject, self.frame, title if self.caption else None)

    def state(self) -> Json:
        if self._overview is None:
            self._overview = overview(self.subject)
        view, frame, source = self.view, self.frame, self.subject.source
        selected = None
        if frame and self.selected is not None:
            selected = {**self._reading(self.selected), "cell": frame.cell_of(self.selected)}
        cursor = self._cursor if self._cursor and self._cursor[2] == self.selected else None
        taken = [view.taken(axis) for axis in range(source.ndim)] if frame else []
        return {
            "overview": self._overview,
            "notice": self.notice,
            "index": format_index(view.index),
            "expression": self.expression(),
            "axes": view.axes,
            "facet": view.facet,
            "image": view.image if self._can_be_image else None,
            "spans": [sorted([part[0], part[-1]]) for part in taken],
            "labels": [source.label(axis, part[0]) for axis, part in enumerate(taken)],
            "colouring": vars(self.colouring),
            "frame": frame and frame.payload(),
            "selected": selected,
            "cursor": cursor and {"kind": cursor[0], "rank": cursor[1]},
        }

    def answer(self, method: str, args: Json) -> Json:
        changed = self.refresh(force=False)
        if not changed and method not in ("probe", "poll"):
            self.notice = ""
        reading = super().answer(method, args)
        return {"reading": reading} | ({"state": self.state()} if changed or not reading else {})

    def refresh(self, *, force: bool) -> bool:
        """Forget all that was read if the tensor has changed, and say whether it had."""
        changed = self.subject.refresh(force=force)
        if changed:
            self._frame = self._overview = self._cursor = None
            self.notice = CHANGED
        return changed

    def expression(self) -> str:
        """Give the code for the slice that is shown."""
        name = self.subject.name if self._is_single else f"({self.subject.name})"
        return name + format_index(self.view.index)

    def parse(self, index: Any) -> Index:
        """Give an index, or its text, with one entry for each axis."""
        shape = self.view.shape
        return parse_index(index, shape) if isinstance(index, str) else full_index(index, shape)

    def element(self, index: Any) -> Element:
        """Check that an index names one element."""
        full = self.parse(tuple(index) if isinstance(index, np.ndarray) else index)
        element = tuple(entry for entry in full if isinstance(entry, int))
        if len(element) < len(full):
            raise BadIndexError(
                f"Cannot select {format_index(full)} of shape {self.view.shape}. "
                f"Give {len(full)} integers, which name one element."
            )
        return element

    def view_with_axes(self, axes: Any) -> View:
        """Give the view with other axes laid out. An axis may be given by its name."""
        axes = [axes] if isinstance(axes, str | int) else axes
        if not isinstance(axes, Sequence | np.ndarray):
            raise BadTypeError(f"Cannot show the axes {axes!r:.60}. Give them as (rows, columns).")
        return self.view.with_axes([self._axis(axis) for axis in axes])

    def view_with_index(self, index: Any) -> View:
        """Give the view of an index. A comparison has no room for facets."""
        view = self.view.with_index(self.parse(index))
        return view if self._is_single else view.with_facet(None)

    @request
    def go(self, index: Any) -> None:
        """Show a slice, or select an element."""
        full = self.parse(index)
        self.view = self.view_with_index(full)
        if not any(isinstance(entry, slice) for entry in full):
            self.select(full)

    @request
    def select(self, index: Any) -> None:
        """Select an element and bring it into sight, or select nothing."""
        self.selected = None if index is None else self.element(index)
        if self.selected is not None:
            self.view = self.view.reveal(self.selected)

    @request
    def reveal(self, index: str | Index) -> None:
        """Go to a finding's region, and point at it unless it fills the picture."""
        region = self.parse(index)
        self.view = self.view.reveal(region)
        is_part = any(region[axis] != ALL for axis in self.view.axes)
        self.selected = self.view.nearest(region) if is_part else None

    @request
    def step(self, kind: str, backward: bool = False) -> None:
        """Select the next element of a kind."""
        if found := self.subject.step(kind, self.selected, backward):
            self._cursor = kind, *found
            self.select(found[1])

    @request
    def move(self, axis: int, position: int) -> None:
        """Change slice along an axis, or pan to a position. The selection comes along."""
        self.view = self.view.with_position(axis, position)
        if self.selected is not None:
            self.selected = (*self.selected[:axis], position, *self.selected[axis + 1 :])

    @request
    def nudge(self, rows: int, columns: int) -> None:
        """Move the selection, as the arrow keys do. The first press selects the corner."""
        view, frame = self.view, self.frame
        if frame is None:
            return
        here = list(view.nearest((ALL,) * len(view.shape)))
        if self.selected is not None and frame.cell_of(self.selected):
            here = list(self.selected)
            for axis, by in zip(view.axes[::-1], (columns, rows), strict=False):
                extent = view.extent(axis)
                here[axis] = extent[max(0, min(extent.index(here[axis]) + by, len(extent) - 1))]
        self.select(here)

    @request
    def window(self, windows: list[tuple[int, int, int]]) -> None:
        """Zoom and pan: give axes their first position and their number of positions."""
        for axis, first, count in windows:
            self.view = self.view.with_window(axis, first, count)

    @request
    def fit(self) -> None:
        """Zoom out to the whole slice."""
        axes, index = self.view.axes, self.view.index
        if axes:
            self.go(tuple(ALL if axis in axes else entry for axis, entry in enumerate(index)))

    @request
    def lay_out(self, axes: list[int]) -> None:
        """Choose the axes that run down and across."""
        self.view = self.view_with_axes(axes)

    @request
    def facet(self, axis: int | str | None) -> None:
        """Lay an axis's slices side by side."""
        self._require_single("facets")
        self.view = self.view.with_facet(None if axis is None else self._axis(axis))

    @request
    def image(self, on: bool) -> None:
        """Show the last axis as red, green and blue."""
        self._require_single("an image")
        self.view = self.view.with_image(on)

    @request
    def colour(self, **changes: bool) -> None:
        """Change the fields of the colouring."""
        self.colouring = replace(self.colouring, **changes)

    @request
    def poll(self, stop: bool = False) -> None:
        """Show the scan's progress. At its end, go to the first NaN, unless the user has moved."""
        was_partial = self.subject.partial
        self.subject.catch_up(stop=stop)
        self._overview = None
        if was_partial and not self.subject.partial:
            self._frame = self._cursor = None
            if self.view == self._untouched and self.selected is None:
                self._open_on_trouble()

    @request
    def probe(self, plane: int, position: int) -> Json | None:
        """Read the element under the pointer."""
        return self._reading(self.frame.element_at(plane, position)) if self.frame else None

    @request
    def pick(self, plane: int, position: int) -> None:
        """Select the element under the pointer."""
        self.select(self.frame and self.frame.element_at(plane, position))

    @property
    def _is_single(self) -> bool:
        return len(self.subject.panes) == 1

    @property
    def _can_be_image(self) -> bool:
        shape = self.view.shape
        return self._is_single and len(shape) >= 3 and shape[-1] in CHANNELS and 0 not in shape

    def _require_single(self, what: str) -> None:
        if not self._is_single:
            raise BadValueError(f"Cannot show a comparison as {what}. Show one of its tensors.")

    def _axis(self, axis: Any) -> Any:
        names = self.subject.source.names
        if isinstance(axis, str) and axis not in names:
            raise BadValueError(f"Cannot find an axis named {axis!r}. The axes are named {names}.")
        return names.index(axis) if isinstance(axis, str) else axis

    def _label(self, labels: object) -> None:
        if not isinstance(labels, Mapping):
            raise BadTypeError(
                f"Cannot label the positions with a {type(labels).__name__}. Say which axes the "
                'labels are for, as in labels={"query": tokens, -1: tokens}.'
            )
        source = self.subject.source
        shape, every = source.shape, list(source.labels)
        for given, texts in labels.items():
            axis = check_axis(self._axis(given), shape)
            texts = texts.tolist() if hasattr(texts, "tolist") else texts
            if not isinstance(texts, Collection) or isinstance(texts, Mapping | Set):
                raise BadTypeError(
                    f"Cannot label axis {given!r} with {texts!r:.60}. Give a list of labels."
                )
            if len(texts) != shape[axis]:
                raise BadValueError(
                    f"Cannot label axis {given!r} with {len(texts)} labels: the tensor has shape "
                    f"{shape}. Give {shape[axis]}, one for each position."
                )
            every[axis] = list(texts)
        self.subject.source = replace(source, labels=tuple(every))

    def _narrow(self) -> None:
        lengths = sorted((len(self.view.taken(axis)), axis) for axis in self.view.axes)
        room = _FIRST_WINDOW
        for later, (length, axis) in zip(range(len(lengths), 0, -1), lengths, strict=True):
            count = min(length, round(room ** (1 / later)))
            self.view, room = self.view.with_window(axis, 0, count), room // count
        self._open_on_trouble()

    def _open_on_trouble(self) -> None:
        subject = self.subject
        if "offends" in subject.sought and subject.count("offends"):
            if self._is_single:
                self.step("offends")
            else:
                self.reveal(subject.notes[0].index or ())
        elif firsts := [
            at for kind in ("nan", "posinf", "neginf") for at in subject.first(kind, 1)
        ]:
            self.view = self.view.reveal(firsts[0])

    def _reading(self, index: Element) -> Json:
        source = self.subject.source
        labels = [
            f"{source.names[axis]}={label}" if source.names[axis] else label
            for axis, position in enumerate(index)
            if (label := source.label(axis, position)) is not None
        ]
        return {"index": index, "values": self.subject.values(index), "labels": labels}
