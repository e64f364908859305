"""What is known about one output element, and the table of causes that read it."""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.errors import NotKeptError
from tensorviz.ops.call import Call, Diagnosis, Index
from tensorviz.ops.causes.wording import number
from tensorviz.ops.dependencies import relate
from tensorviz.ops.families.base import one
from tensorviz.ops.registry import meaning
from tensorviz.ops.wiring import Feed, Wiring

__all__ = ["CAUSES", "REMARKS", "Evidence", "Scalar", "explains", "notices"]

# A reduction may have millions of operands; a diagnosis lists only this many.
MAX_OPERANDS = 1000
_FRAMEWORK = re.compile(r"^(numpy\.ndarray|numpy|ufunc|jax|tflite)\.")
_SPELLINGS = {"aten.lift_fresh": "tensor", "aten.set_": "the loader"}


class Scalar(NamedTuple):
    """One value that went in. `at` is its input position and index, or `None` for a constant."""

    value: Any
    at: tuple[int, Index] | None

    def __str__(self) -> str:
        return number(self.value)


class Evidence:
    """One output element of a call. Whatever reads values may raise `NotKeptError`."""

    def __init__(self, call: Call, index: Index, output: int) -> None:
        self.call = call
        self.index = tuple(int(at) for at in index)
        self.output = output
        self.tensor = call.outputs[output]
        self.dtype = self.tensor.dtype
        self.meaning = meaning(call.op)
        self.name = _FRAMEWORK.sub("", call.op)
        if call.op.startswith("aten."):
            self.name = _SPELLINGS.get(call.op) or call.op.removeprefix("aten.").strip("_")

    @cached_property
    def result(self) -> Any:
        """The element's value."""
        return self.tensor.take(one(self.index))[0]

    @cached_property
    def nan(self) -> bool:
        """Whether the element is NaN, which is known even when its value is not."""
        try:
            return bool(np.isnan(self.result))
        except NotKeptError:
            return bool(self.tensor.where("nan")[self.index])

    @property
    def bad(self) -> str:
        """`"NaN"` or `"Inf"`."""
        return "NaN" if self.nan else "Inf"

    @cached_property
    def wiring(self) -> Wiring | None:
        """The op's relation, if it has a rule."""
        return relate(self.call, self.output)

    @cached_property
    def feeds(self) -> list[Feed]:
        """The slots that give this element anything, in the order of the maths."""
        feeds = self.wiring.feeds(self.index) if self.wiring else []
        return [feed for feed in feeds if len(feed.indices)]

    @cached_property
    def columns(self) -> list[NDArray[Any]]:
        """The values of each of `feeds`."""
        return [_numeric(feed.values) for feed in self.feeds]

    @property
    def size(self) -> int:
        """How many values went in."""
        return sum(len(feed.indices) for feed in self.feeds)

    def scalars(self, count: int) -> list[Scalar] | None:
        """Return the values that went in, if there were exactly `count`."""
        if self.size != count:
            return None
        return [
            self.scalar(s, row)
            for s, values in enumerate(self.columns)
            for row in range(len(values))
        ]

    def scalar(self, slot: int, row: int) -> Scalar:
        """Return one value of one feed."""
        feed = self.feeds[slot]
        index = tuple(feed.indices[row].tolist())
        return Scalar(
            self.columns[slot][row], None if feed.position is None else (feed.position, index)
        )

    def find(self, test: Callable[[NDArray[Any]], Any]) -> Iterator[Scalar]:
        """Yield the values that went in for which `test`, which takes an array, is true."""
        for slot, values in enumerate(self.columns):
            for row in np.flatnonzero(test(values)):
                yield self.scalar(slot, int(row))

    def first(self, test: Callable[[NDArray[Any]], Any]) -> Scalar | None:
        """Return the first value that `find` would yield."""
        return next(self.find(test), None)

    def biggest(self) -> Scalar | None:
        """Return the value of greatest magnitude that went in."""
        peaks = [self.scalar(s, int(np.abs(v).argmax())) for s, v in enumerate(self.columns)]
        return max(peaks, key=lambda peak: float(abs(peak.value)), default=None)

    def say(self, cause: str, hint: str, suspect: Scalar | None = None) -> Diagnosis:
        """Return a diagnosis, with the operands filled in."""
        operands = [value for values in self.columns for value in values[:MAX_OPERANDS].tolist()]
        return Diagnosis(cause, hint, tuple(operands[:MAX_OPERANDS]), suspect and suspect.at)


Cause = Callable[[Evidence], Diagnosis | None]
CAUSES: dict[str, list[Cause]] = {}
REMARKS: dict[str, list[Cause]] = {}


def explains(*meanings: str) -> Callable[[Cause], Cause]:
    """Register a cause of NaN or Inf for ops of these meanings. It returns `None` to pass."""
    return _entering(CAUSES, meanings)


def notices(*meanings: str) -> Callable[[Cause], Cause]:
    """Register a remark on finite results of ops of these meanings. It returns `None` to pass."""
    return _entering(REMARKS, meanings)


def _entering(table: dict[str, list[Cause]], meanings: tuple[str, ...]) -> Callable[[Cause], Cause]:
    def enter(cause: Cause) -> Cause:
        for name in meanings:
            table.setdefault(name, []).append(cause)
        return cause

    return enter


def _numeric(values: NDArray[Any]) -> NDArray[Any]:
    """Read constants such as `None`, `"nan"` and huge integers as floats."""
    if values.dtype.kind not in "OUS":
        return values
    # An integer past the range of float64 converts only by way of Decimal.
    return np.array([Decimal(v) if isinstance(v, int) else v for v in values.tolist()], np.float64)
