"""Follow the scalars that loops and unpacking take out of arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.tracing.instrument.hooks import Pattern
from tensorviz.tracing.instrument.type_kinds import KIND, TENSORS, array_in
from tensorviz.tracing.model import NO_KEYWORDS, Location
from tensorviz.tracing.record.numpy_ops import NumpyOps
from tensorviz.tracing.record.opaque_calls import OpaqueCall
from tensorviz.tracing.record.recorder import ACTIVE, Recorder

__all__ = ["LoopListener"]

_SURELY_ITERABLE = (list, tuple, zip, enumerate)


class LoopListener:
    """Its methods wrap an iterable so that it reports its elements, or return it unchanged."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._ruled = NumpyOps(recorder)

    def iterate(self, location: Location, iterable: Any) -> Any:
        """Report a vector's elements. The rows of a matrix are views, so need no report."""
        if (array := array_in(iterable)) is None:
            tensor = iterable.base if type(iterable) is np.flatiter else iterable
            if KIND[type(tensor)] in TENSORS:
                OpaqueCall(self._recorder, location, "iter", (tensor,), NO_KEYWORDS).lend()
            return iterable
        self._recorder.arrays.value(array, location, whole=False)
        if array.ndim != 1 or array.dtype.kind in "biu":
            return iterable
        return _Elements(array, partial(self._take, location, array))

    def unpack(self, location: Location, pattern: Pattern, item: Any) -> Any:
        """Report the elements that go to targets such as `i, (x, y)`."""
        if not self._is_recording:
            return item
        if any(pattern) and (type(item) is tuple or _is_matrix(item)) and len(item) == len(pattern):
            pairs = zip(pattern, item, strict=True)
            return [self.unpack(location, inner, x) if inner else x for inner, x in pairs]
        return item if type(item) is tuple else self.iterate(location, item)

    def unpack_each(self, location: Location, pattern: Pattern, iterable: Any) -> Any:
        """Do the same in each iteration of a loop."""
        iterable = self.iterate(location, iterable)
        if type(iterable) in _SURELY_ITERABLE or _is_matrix(iterable):
            return map(partial(self.unpack, location, pattern), iterable)
        return iterable

    @property
    def _is_recording(self) -> bool:
        """A generator may outlive its trace, or go on in another thread."""
        return ACTIVE.recorder is self._recorder

    def _take(self, location: Location, array: NDArray[Any], position: int, element: Any) -> Any:
        if self._is_recording:
            source = self._recorder.arrays.value(array, location, False)
            self._ruled.take(location, source, (position,), element)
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
