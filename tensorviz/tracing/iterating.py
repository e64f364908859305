"""Follow the scalars that loops and unpacking take out of arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.tracing.hooks import HOOKS, Pattern
from tensorviz.tracing.kinds import KIND, TENSORS, array_in
from tensorviz.tracing.libraries import LibraryCall
from tensorviz.tracing.places import Place
from tensorviz.tracing.recorder import Recorder
from tensorviz.tracing.ruled import RuledOps
from tensorviz.tracing.steps import NO_KEYWORDS

__all__ = ["Iteration"]

_SURELY_ITERABLE = (list, tuple, zip, enumerate)


class Iteration:
    """Its methods give a stand-in for what is iterated over, or else that very object."""

    def __init__(self, recorder: Recorder, ruled: RuledOps) -> None:
        self._recorder = recorder
        self._ruled = ruled

    def iterate(self, place: Place, iterable: Any) -> Any:
        """Report a vector's elements. The rows of a matrix are views, so need no report."""
        if (array := array_in(iterable)) is None:
            tensor = iterable.base if type(iterable) is np.flatiter else iterable
            if KIND[type(tensor)] in TENSORS:
                LibraryCall(self._recorder, place, "iter", (tensor,), NO_KEYWORDS).lend()
            return iterable
        self._recorder.arrays.value(array, place, whole=False)
        if array.ndim != 1 or array.dtype.kind in "biu":
            return iterable
        return _Elements(array, partial(self._take, place, array))

    def unpack(self, place: Place, pattern: Pattern, item: Any) -> Any:
        """Report the elements that go to targets such as `i, (x, y)`."""
        if not self._is_recording:
            return item
        if any(pattern) and (type(item) is tuple or _is_matrix(item)) and len(item) == len(pattern):
            pairs = zip(pattern, item, strict=True)
            return [self.unpack(place, inner, x) if inner else x for inner, x in pairs]
        return item if type(item) is tuple else self.iterate(place, item)

    def unpack_each(self, place: Place, pattern: Pattern, iterable: Any) -> Any:
        """Do so at each turn of a loop."""
        iterable = self.iterate(place, iterable)
        if type(iterable) in _SURELY_ITERABLE or _is_matrix(iterable):
            return map(partial(self.unpack, place, pattern), iterable)
        return iterable

    @property
    def _is_recording(self) -> bool:
        """A generator may outlive its trace, or go on in another thread."""
        return (listener := HOOKS.listener) is not None and listener.iteration is self

    def _take(self, place: Place, array: NDArray[Any], position: int, element: Any) -> Any:
        if self._is_recording:
            source = self._recorder.arrays.value(array, place, False)
            self._ruled.take(place, source, (position,), element)
        return element


@dataclass
class _Elements:
    """Stands in for a vector that is iterated over, and reports each element as it is taken."""

    array: NDArray[Any]
    take: Callable[[int, Any], Any]

    def __iter__(self) -> Iterator[Any]:
        return map(self.take, range(len(self.array)), self.array)

    def __reversed__(self) -> Iterator[Any]:
        return map(self.take, reversed(range(len(self.array))), reversed(self.array))


def _is_matrix(x: Any) -> bool:
    return type(x) is np.ndarray and x.ndim > 1
