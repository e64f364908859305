"""Which part of a tensor is being looked at, and how the controls change that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensorviz.core.errors import BadIndexError, BadValueError
from tensorviz.core.indexing import Index, as_slice, check_axis, format_index, full_index

__all__ = ["ALL", "CHANNELS", "View", "has_channels"]

ALL = slice(None)
CHANNELS = (3, 4)
"""The lengths of a last axis that can be shown as colours."""

_MOST_FACETS = 256
_SMALLEST_IMAGE = 8


def has_channels(shape: Sequence[int]) -> bool:
    """Tell whether a shape looks like that of images with their colours last."""
    return len(shape) >= 3 and shape[-1] in CHANNELS and min(shape[-3:-1]) >= _SMALLEST_IMAGE


@dataclass(frozen=True)
class View:
    """A slice of a tensor, laid out as a picture. Zooming narrows the slice.

    Attributes
    ----------
    index
        One entry for each axis. Those of `axes` are slices, and so may one more be: the facets.
    axes
        The axes that run down and across. One axis runs across; a scalar has none.
    positions
        Where each axis was last fixed, so that it returns there.
    image
        Whether the facets are blended as red, green and blue.
    """

    shape: tuple[int, ...]
    index: Index
    axes: tuple[int, ...]
    positions: tuple[int, ...]
    image: bool = False

    @classmethod
    def first(cls, shape: tuple[int, ...]) -> "View":
        """Show the last two axes, passing over colour channels and axes of length one."""
        candidates = range(len(shape) - has_channels(shape))
        axes = tuple(sorted(sorted(candidates, key=lambda axis: shape[axis] != 1)[-2:]))
        index = tuple(ALL if axis in axes or 0 in shape else 0 for axis in range(len(shape)))
        return cls(shape, index, axes, (0,) * len(shape))

    @property
    def facet(self) -> int | None:
        """The axis whose slices lie side by side."""
        return next((axis for axis in self._sliced(self.index) if axis not in self.axes), None)

    def taken(self, axis: int) -> range:
        """Give the positions of an axis that are shown."""
        entry = self.index[axis]
        return range(self.shape[axis])[
            entry if isinstance(entry, slice) else slice(entry, entry + 1)
        ]

    def extent(self, axis: int) -> range:
        """Give the positions that zooming out would show: the whole axis, at the slice's step."""
        taken, length = self.taken(axis), self.shape[axis]
        stride = abs(taken.step)
        return range(taken.start % stride, length, stride)[:: taken.step // stride]

    def with_index(self, index: Any) -> "View":
        """Show `tensor[index]`. Of more than three slices, the first ones are fixed."""
        entries = list(full_index(index, self.shape))
        if 0 in self.shape:
            return self
        sliced = self._sliced(entries)
        if not sliced:
            return self.reveal(tuple(entries))
        if not all(range(self.shape[axis])[entries[axis]] for axis in sliced):
            raise BadIndexError(
                f"Cannot show {format_index(entries)}: it selects nothing of shape {self.shape}."
            )
        keeps_axes = len(self.axes) == 2 and set(self.axes) <= set(sliced)
        axes = self.axes if keeps_axes else tuple(sliced[-2:])
        typed = replace(self, index=tuple(entries))
        for axis in [axis for axis in sliced if axis not in axes][:-1]:
            entries[axis] = typed._nearest(axis, typed.taken(axis))
        return self._with(entries, axes)

    def with_axes(self, axes: Sequence[int]) -> "View":
        """Lay other axes down and across."""
        chosen = tuple(check_axis(axis, self.shape) for axis in axes)
        if len(set(chosen)) < len(chosen) or not min(1, len(self.shape)) <= len(chosen) <= 2:
            raise BadValueError(
                f"Cannot show the axes {tuple(axes)} of shape {self.shape}. "
                "Give two different axes, as (rows, columns), or one."
            )
        if 0 in self.shape:
            return replace(self, axes=chosen)
        kept = {*chosen, self.facet} if len(chosen) == 2 else set(chosen)
        entries = [
            (entry if isinstance(entry, slice) else ALL) if axis in kept else self.positions[axis]
            for axis, entry in enumerate(self.index)
        ]
        return self._with(entries, chosen)

    def with_facet(self, facet: int | None) -> "View":
        """Lay the slices of an axis side by side, or go back to one slice."""
        entries = list(self.index)
        if self.facet is not None:
            entries[self.facet] = self.positions[self.facet]
        if facet is not None:
            facet = check_axis(facet, self.shape)
            if facet in self.axes or len(self.axes) < 2:
                raise BadValueError(
                    f"Cannot facet by axis {facet} while showing the axes {self.axes}. "
                    "Facets need two other axes for their rows and columns."
                )
            entries[facet] = ALL
        return self if 0 in self.shape else replace(self._with(entries, self.axes), image=False)

    def with_image(self, image: bool) -> "View":
        """Show the last axis as colours, or stop doing so."""
        if not image:
            return self.with_facet(None) if self.image else self
        last = len(self.shape) - 1
        if last < 2 or self.shape[last] not in CHANNELS:
            raise BadValueError(
                f"Cannot show shape {self.shape} as an image: it needs rows, columns, "
                "and a last axis of 3 or 4."
            )
        usable = len(self.axes) == 2 and last not in self.axes
        view = self if usable else self.with_axes((last - 2, last - 1))
        return replace(view.with_facet(last), image=True)

    def with_window(self, axis: int, first: int, count: int) -> "View":
        """Show `count` positions of the axis's extent, from its `first`, moved to lie within it."""
        extent = self.extent(axis)
        count = max(1, min(count, len(extent)))
        first = max(0, min(first, len(extent) - count))
        window = as_slice(extent[first : first + count])
        if count == len(extent) and extent.start == range(self.shape[axis])[:: extent.step].start:
            window = slice(None, None, extent.step if extent.step != 1 else None)
        return self._with([*self.index[:axis], window, *self.index[axis + 1 :]], self.axes)

    def with_position(self, axis: int, position: int) -> "View":
        """Move one axis: to another slice or, if it is laid out, until the position is in sight."""
        region = [ALL] * axis + [position]
        return self.reveal(full_index(region, self.shape))

    def reveal(self, region: Index) -> "View":
        """Change slice and pan, as little as possible, until part of a region is shown."""
        view = self
        target = self.nearest(region)
        for axis, position in enumerate(target):
            entry = view.index[axis]
            if position in view.taken(axis):
                continue
            if isinstance(entry, slice) and position in view.extent(axis):
                count = len(view.taken(axis))
                view = view.with_window(axis, view.extent(axis).index(position) - count // 2, count)
            else:
                entries = list(view.index)
                entries[axis] = ALL if isinstance(entry, slice) else position
                view = view._with(entries, view.axes).reveal((*[ALL] * axis, position))
        return replace(view, positions=target)

    def nearest(self, region: Index) -> tuple[int, ...]:
        """Give an element of a region, in the current slice if the region crosses that."""
        wanted = replace(self, index=full_index(region, self.shape))
        return tuple(self._nearest(axis, wanted.taken(axis)) for axis in range(len(self.shape)))

    def _nearest(self, axis: int, wanted: range) -> int:
        shown = self.taken(axis)
        both = (at for at in (self.positions[axis], shown[0]) if at in wanted and at in shown)
        return next(both, wanted[0])

    def _with(self, entries: list[int | slice], axes: tuple[int, ...]) -> "View":
        positions = tuple(
            old if isinstance(entry, slice) else entry
            for entry, old in zip(entries, self.positions, strict=True)
        )
        view = View(self.shape, tuple(entries), axes, positions)
        if (facet := view.facet) is None:
            return view
        if len(view.taken(facet)) > _MOST_FACETS:
            entries[facet] = as_slice(view.taken(facet)[:_MOST_FACETS])
        image = self.image and facet == self.facet and entries[facet] == ALL
        return replace(view, index=tuple(entries), image=image)

    @staticmethod
    def _sliced(entries: Sequence[int | slice]) -> list[int]:
        return [axis for axis, entry in enumerate(entries) if isinstance(entry, slice)]
