"""The provenance of a Python NaN or Inf that no step made."""

import cmath
import math
import sys
from typing import Any

import numpy as np

from tensorviz.tracing.instrument.patcher import Instrumenter

__all__ = ["UntracedFloats", "is_shared"]

_SHARED = {id(constant) for constant in (np.nan, np.inf, math.nan, math.inf)}
_FEW = 256
_DEEPEST = 64


def is_shared(number: Any) -> bool:
    """Tell whether a float is a constant such as `np.nan`, whose id says nothing of its source."""
    return id(number) in _SHARED


class UntracedFloats:
    """Each is a literal, or existed before the trace, or came from code that was not traced."""

    def __init__(self, instrumenter: Instrumenter) -> None:
        self._instrumenter = instrumenter
        self._written: dict[int, Any] = {}  # held, so that their ids are not reused
        self._room = _FEW
        self._listed: dict[int, tuple[Any, str]] = {}
        self._searched: set[int] = set()

    def note_written(self, number: Any) -> None:
        """Note the value of a literal, such as `float("nan")` or `-np.inf`."""
        self._written[id(number)] = number
        if len(self._written) > self._room:
            written = self._written
            self._written = {k: written[k] for k in written if sys.getrefcount(written[k]) > 2}
            self._room = _FEW + 2 * len(self._written)

    def is_written(self, number: Any) -> bool:
        return is_shared(number) or id(number) in self._written

    def older_name(self, number: Any) -> str | None:
        """Give a name such as `losses[3]` to a number that was in a list before the trace."""
        for each in self._instrumenter.older() if id(number) not in self._listed else ():
            if type(each) is list and id(each) not in self._searched:
                self._searched.add(id(each))
                self._search(each, self._instrumenter.older_name(each) or "", 0)
        return self._listed.get(id(number), (None, None))[1]

    def _search(self, items: list[Any], name: str, depth: int) -> None:
        for position, x in enumerate(items):
            if type(x) is float and not cmath.isfinite(x):
                self._listed[id(x)] = (x, f"{name}[{position}]")
            elif type(x) is list and depth < _DEEPEST and id(x) not in self._searched:
                self._searched.add(id(x))
                self._search(x, f"{name}[{position}]", depth + 1)
