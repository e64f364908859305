"""Sums of products, described by an einsum spec."""

from collections.abc import Sequence
from functools import lru_cache
from string import ascii_letters
from typing import Self

import numpy as np

from tensorviz.ops.call import Index, Indices, Mask
from tensorviz.ops.families.base import Shape, grid, none
from tensorviz.ops.families.labelled import Labelled

__all__ = ["Contraction"]


class Contraction(Labelled):
    """A sum of products: matmul, tensordot, outer, einsum.

    Attributes
    ----------
    spec
        The spec written out in full, with an output and without ellipses.
    sizes
        The length of each label's axis.
    summed
        The labels that are summed over.
    """

    def __init__(self, spec: str, shapes: Sequence[Shape]) -> None:
        labels, result = _parse(spec, tuple([len(shape) for shape in shapes]))
        self.spec = f"{','.join(labels)}->{result}"
        self.sizes: dict[str, int] = {}
        for names, shape in zip(labels, shapes, strict=True):
            for name, size in zip(names, shape, strict=True):
                if self.sizes.get(name, 1) == 1:
                    self.sizes[name] = size
        self.summed = "".join([name for name in self.sizes if name not in result])
        self._empty = 0 in self.sizes.values()
        super().__init__(labels, shapes, result, tuple([self.sizes[name] for name in result]))

    @classmethod
    def matmul(cls, a: Shape, b: Shape) -> Self:
        """Return the contraction of `a @ b`."""
        left, rows = ("...ik", "i") if len(a) > 1 else ("k", "")
        right, columns = ("...kj", "j") if len(b) > 1 else ("k", "")
        return cls(f"{left},{right}->...{rows}{columns}", [a, b])

    @classmethod
    def tensordot(
        cls,
        a: Shape,
        b: Shape,
        axes_a: Sequence[int],
        axes_b: Sequence[int],
        batch_a: Sequence[int] = (),
        batch_b: Sequence[int] = (),
    ) -> Self:
        """Return the contraction over paired axes. Batch axes come first in the output."""
        left = ascii_letters[: len(a)]
        right = list(ascii_letters[len(a) : len(a) + len(b)])
        for axis_a, axis_b in zip([*axes_a, *batch_a], [*axes_b, *batch_b], strict=True):
            right[axis_b] = left[axis_a]
        free = [name for name in [*left, *right] if (name in left) != (name in right)]
        result = "".join([*(left[axis] for axis in batch_a), *free])
        return cls(f"{left},{''.join(right)}->{result}", [a, b])

    def terms(self, index: Index) -> list[Indices]:
        """Return, per slot, the factor of each term of the sum: row `t` belongs to term `t`."""
        order = [*self.result, *self.summed]
        rows = grid([*index, *(np.arange(self.sizes[name]) for name in self.summed)])
        return [
            rows[:, [order.index(name) for name in labels]] * (np.array(shape, np.int64) != 1)
            for labels, shape in zip(self.labels, self.shapes, strict=True)
        ]

    # A sum with no terms uses nothing, not even the slots that lack the empty axis.

    def sources(self, index: Index) -> list[Indices]:
        return [none(len(s)) for s in self.shapes] if self._empty else super().sources(index)

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        return super().forward([None] * len(marked) if self._empty else marked)

    def backward(self, marked: Mask) -> list[Mask | None]:
        return [None] * len(self.shapes) if self._empty else super().backward(marked)


@lru_cache(maxsize=512)
def _parse(spec: str, ranks: tuple[int, ...]) -> tuple[tuple[str, ...], str]:
    """Return the labels of each input and of the output, with any ellipsis spelled out."""
    inputs, arrow, result = spec.replace(" ", "").partition("->")
    terms = inputs.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join([letter for letter in ascii_letters if letter not in spec])[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in ascii_letters if inputs.count(c) == 1))
    labels = tuple(
        term.replace("...", spare[len(spare) - count :])
        for term, count in zip(terms, hidden, strict=True)
    )
    return labels, result.replace("...", spare)
