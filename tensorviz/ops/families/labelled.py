"""Relations that are fixed by giving each axis a label, as einsum does."""

from collections.abc import Hashable, Sequence

import numpy as np

from tensorviz.ops.call import Index, Indices, Mask
from tensorviz.ops.families.base import Family, Shape, grid, none, union

__all__ = ["Everything", "Labelled"]

Labels = Sequence[Hashable]


class Labelled(Family):
    """An input element feeds the output elements that agree with it on every shared label.

    An input axis of length 1 broadcasts. A label that an input repeats takes its diagonal.

    Attributes
    ----------
    labels
        For each slot, a label per axis.
    result
        A label per output axis.
    """

    def __init__(
        self, labels: Sequence[Labels], shapes: Sequence[Shape], result: Labels, shape: Shape
    ) -> None:
        self.labels = tuple(labels)
        self.shapes = tuple(shapes)
        self.result = result
        self.shape = shape

    def sources(self, index: Index) -> list[Indices]:
        fixed = dict(zip(self.result, index, strict=True))
        found = []
        for labels, shape in zip(self.labels, self.shapes, strict=True):
            if 0 in shape:
                found.append(none(len(shape)))
                continue
            choices = {
                label: 0 if size == 1 else fixed[label] if label in fixed else np.arange(size)
                for label, size in zip(labels, shape, strict=True)
            }
            indices = grid(list(choices.values()))
            if len(choices) < len(labels):
                indices = indices[:, [list(choices).index(label) for label in labels]]
            found.append(indices)
        return found

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        return union(
            (
                _carry(*_diagonal(mask, labels), self.result)
                for mask, labels in zip(marked, self.labels, strict=True)
                if mask is not None
            ),
            self.shape,
        )

    def backward(self, marked: Mask) -> list[Mask | None]:
        masks: list[Mask | None] = []
        for labels, shape in zip(self.labels, self.shapes, strict=True):
            mask = np.zeros(shape, bool)
            view, distinct = _diagonal(mask, labels)
            # An axis of length 1 was broadcast, so it shares its label with no output axis.
            own = [
                object() if size == 1 else label
                for label, size in zip(distinct, view.shape, strict=True)
            ]
            view[...] = _carry(marked, self.result, own)
            masks.append(mask)
        return masks


class Everything(Labelled):
    """Every element of every slot feeds every output element."""

    def __init__(self, shapes: Sequence[Shape], shape: Shape) -> None:
        labels = [range(len(slot)) for slot in shapes]
        super().__init__(labels, shapes, range(-len(shape), 0), shape)


def _diagonal(mask: Mask, labels: Labels) -> tuple[Mask, Labels]:
    """Return a view with one axis per distinct label, and those labels."""
    distinct = list(dict.fromkeys(labels))
    if len(distinct) == len(labels):
        return mask, labels
    numbers = [distinct.index(label) for label in labels]
    return np.einsum(mask, numbers, list(range(len(distinct)))), distinct


def _carry(mask: Mask, labels: Labels, wanted: Labels) -> Mask:
    """Fold the axes that are not wanted, and arrange the rest to broadcast against `wanted`."""
    have, want = list(labels), list(wanted)
    folded = np.asarray(mask.any(axis=tuple(i for i, name in enumerate(have) if name not in want)))
    kept = [label for label in have if label in want]
    ordered = folded.transpose([kept.index(label) for label in want if label in kept])
    return np.expand_dims(ordered, tuple(i for i, label in enumerate(want) if label not in kept))
