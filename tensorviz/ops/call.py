"""One use of an op, as a recorder hands it to the rules, and the answers that they give."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.errors import MissingRuleError

__all__ = [
    "Call",
    "Diagnosis",
    "Index",
    "Indices",
    "Mask",
    "Operand",
    "Recorded",
    "Relation",
    "Unsaved",
]

Index = tuple[int, ...]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Recorded(Protocol):
    """A tensor as it was at one step. Its shape outlives its values."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def load(self) -> NDArray[Any]:
        """Return the values, read-only, or raise `NotKeptError`."""

    def take(self, indices: Indices) -> NDArray[Any]:
        """Return the elements at `(k, ndim)` indices, which may be known when `load` fails."""

    def where(self, kind: str) -> Mask:
        """Mark the elements that are `"nan"` or `"inf"`, which is known when `load` fails."""


@dataclass(frozen=True, eq=False)
class Operand:
    """Stands for `call.inputs[position]` among a call's arguments."""

    position: int


class Unsaved:
    """Stands for an object that a file cannot hold, such as a function or a framework's setting."""

    def __init__(self, kind: str, name: str) -> None:
        self.kind, self.name = kind, name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") or attribute in ("shape", "dtype", "is_leaf", "retains_grad"):
            raise AttributeError(attribute)
        raise MissingRuleError("this op", f"its {self.kind}, which a saved trace cannot hold")

    def __repr__(self) -> str:
        return self.name or f"<{self.kind}, not saved>"


@dataclass(frozen=True, eq=False)
class Call:
    """An op with its arguments as they were passed, each tensor replaced by an `Operand`.

    Python numbers, and lists of them, stay in the arguments as constants.
    """

    op: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    inputs: Sequence[Recorded]
    outputs: Sequence[Recorded]


class Relation(ABC):
    """Which input elements feed which elements of one output of a call.

    An element feeds another if a NaN there would reach it. Operands that only select (index
    arrays, the condition of `where`) feed nothing.
    """

    @abstractmethod
    def sources(self, index: Index) -> list[Indices]:
        """Return, for one output element, a `(k, ndim)` array of indices per input."""

    @abstractmethod
    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        """Mark the output elements that any marked input element feeds. `None` marks nothing."""

    @abstractmethod
    def backward(self, marked: Mask) -> list[Mask | None]:
        """Mark, per input, the elements that feed any marked output element."""


@dataclass(frozen=True)
class Diagnosis:
    """Why one output element has its value.

    Attributes
    ----------
    cause, hint
        A sentence each: what happened, with the numbers, and what to do about it.
    operands
        The scalars that went in, constants included, in call order.
    suspect
        The input position and index that most deserve a look: the Inf in `0 * inf`, the zero
        divisor, the negative under a root.
    """

    cause: str
    hint: str
    operands: tuple[Any, ...] = ()
    suspect: tuple[int, Index] | None = None
