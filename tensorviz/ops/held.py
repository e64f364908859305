"""The simplest recorded tensor: one whose values are at hand."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensorviz.core.kinds import mask_of
from tensorviz.ops.call import Indices, Mask

__all__ = ["Held"]


class Held:
    """An array as a `Recorded` tensor. It is not copied."""

    def __init__(self, values: ArrayLike) -> None:
        self._values = np.asarray(values).view()
        self._values.flags.writeable = False
        self.shape: tuple[int, ...] = self._values.shape
        self.dtype: np.dtype[Any] = self._values.dtype

    def load(self) -> NDArray[Any]:
        """Return the values, read-only."""
        return self._values

    def take(self, indices: Indices) -> NDArray[Any]:
        """Return the elements at `(k, ndim)` indices."""
        return np.broadcast_to(self._values[tuple(indices.T)], len(indices))

    def where(self, kind: str) -> Mask:
        """Mark the elements that are `"nan"` or `"inf"`."""
        return mask_of(self._values, kind)
