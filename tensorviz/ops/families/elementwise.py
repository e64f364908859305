"""Each output element comes from the same place in each input, after broadcasting."""

from collections.abc import Sequence

from tensorviz.ops.call import Index, Indices, Mask
from tensorviz.ops.families.base import Family, Shape, none, one, unbroadcast, union

__all__ = ["Elementwise", "aligned"]


def aligned(index: Sequence[int], shape: Shape) -> Index:
    """Return the element of `shape` that broadcasting carries to `index`."""
    start = len(index) - len(shape)
    return tuple([0 if size == 1 else index[start + axis] for axis, size in enumerate(shape)])


class Elementwise(Family):
    """An elementwise op with broadcasting.

    A slot's gate, if it has one, broadcasts to the output and says where that slot feeds.
    """

    def __init__(
        self, shapes: Sequence[Shape], shape: Shape, gates: Sequence[Mask | None] | None = None
    ) -> None:
        self.shapes = tuple(shapes)
        self.shape = shape
        self.gates = tuple(gates) if gates else (None,) * len(shapes)

    def sources(self, index: Index) -> list[Indices]:
        return [
            one(aligned(index, shape))
            if gate is None or gate[aligned(index, gate.shape)]
            else none(len(shape))
            for shape, gate in zip(self.shapes, self.gates, strict=True)
        ]

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        pairs = zip(marked, self.gates, strict=True)
        return union(
            (m if m is None or gate is None else m & gate for m, gate in pairs), self.shape
        )

    def backward(self, marked: Mask) -> list[Mask | None]:
        return [
            unbroadcast(marked if gate is None else marked & gate, shape)
            for shape, gate in zip(self.shapes, self.gates, strict=True)
        ]
