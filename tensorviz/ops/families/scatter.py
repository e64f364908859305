"""Scatter-add: many input elements may land on one output element."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tensorviz.ops.call import Mask
from tensorviz.ops.families.base import Family, Shape

__all__ = ["Scatter"]


class Scatter(Family):
    """Input element `e` feeds the output at flat position `targets[e]`, unless that is negative."""

    def __init__(self, targets: ArrayLike, shape: Shape) -> None:
        self.targets = np.asarray(targets, np.int64)
        self.shapes = (self.targets.shape,)
        self.shape = shape

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        fed = np.zeros(self.shape, bool)
        if marked[0] is not None:
            fed.reshape(-1)[self.targets[marked[0] & (self.targets >= 0)]] = True
        return fed

    def backward(self, marked: Mask) -> list[Mask | None]:
        # A dropped element looks up the False at the end.
        return [np.asarray(np.append(marked, False)[np.maximum(self.targets, -1)])]
