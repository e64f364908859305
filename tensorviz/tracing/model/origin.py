"""The answer to "where was this NaN born?", and its wording."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorviz.core.indexing import format_index
from tensorviz.ops.call import Index, Mask
from tensorviz.ops.causes.arithmetic import FOLLOW_INF
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.steps import Step, StepKind
from tensorviz.tracing.model.values import Bits, Value

__all__ = ["Hop", "Origin", "OriginKey", "OriginMask", "OriginMasks"]


class _AtStep:
    """Forwards the op and the location of its step."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def step(self) -> Step: ...

    @property
    def op(self) -> str:
        return self.step.op

    @property
    def file(self) -> str:
        return self.step.file

    @property
    def line(self) -> int:
        return self.step.line

    @property
    def source(self) -> str:
        return self.step.source

    @property
    def phase(self) -> str:
        return self.step.phase

    @property
    def module(self) -> str:
        return self.step.module


@dataclass(frozen=True, slots=True, repr=False)
class Hop(_AtStep):
    """One element on a path: `tensor[index]`, an output of `step`. Its value may be unknown."""

    step: Step
    tensor: Value
    index: Index
    value: Any

    def __repr__(self) -> str:
        return f"`{self.source}`{_at(self.index)} = {self.value}"


@dataclass(frozen=True, eq=False, repr=False)
class Origin(_AtStep):
    """The op that made a NaN from values that were not NaN, or an Inf from finite ones.

    Attributes
    ----------
    kind
        `"nan"` or `"inf"`.
    step, op, file, line, source, phase, module
        The op, and where the user's code ran it.
    index, operands
        The element of the op's output, and the scalars that went into it.
    cause, hint
        What happened, and what to do about it.
    path
        The hops from the element that was asked about back to this one.
    root
        The origin of the Inf that fed this NaN, if one did.
    suspect
        The operand that most deserves a look, such as a zero divisor. `Trace.follow` takes it on.
    exact, doubts
        Whether the walk is sure and, if it is not, where it had to guess.
    spoils
        From `Trace.origins`, the number of elements that it reaches.
    """

    kind: str
    birth: Hop
    operands: tuple[Any, ...]
    cause: str
    hint: str
    path: Sequence[Hop] = ()
    root: "Origin | None" = None
    suspect: Hop | None = None
    doubts: tuple[str, ...] = ()
    spoils: int = 1

    @property
    def step(self) -> Step:
        return self.birth.step

    @property
    def index(self) -> Index:
        return self.birth.index

    @property
    def exact(self) -> bool:
        return not self.doubts

    @property
    def headline(self) -> str:
        """Where it was born, in one sentence. Code stands between backticks."""
        noun, where = "NaN" if self.kind == "nan" else "Inf", self.step.location.title
        code = f"`{self.source or self.op}`"
        if self.op == "input":
            name = f"`{self.birth.tensor.name}`" if self.birth.tensor.name else "an input"
            use = f"first used by {code} ({where})"
            return f"The {noun} was already in {name}{_at(self.index)}, {use}."
        inside = _inside(self.step)
        gradient = "the gradient of " if self.phase == "backward" else ""
        return f"The {noun} was born in {gradient}{code}{_at(self.index)}{inside} ({where})."

    @property
    def root_text(self) -> str:
        """Where the Inf that fed this NaN came from and why, or nothing."""
        if (root := self.root) is None:
            return ""
        name = root.birth.tensor.name if root.op == "input" else ""
        gradient = "the gradient of " if root.phase == "backward" else ""
        inside = _inside(root.step)
        return (
            f"The {root.birth.value} came from {gradient}`{name or root.source or root.op}`"
            f"{_at(root.index)}{inside} ({root.step.location.title}). {root.cause} {root.root_text}"
        ).rstrip()

    @property
    def advice(self) -> str:
        """The most useful hint: that for the overflow, if an overflow led to this NaN."""
        if (root := self.root) is None or root.op == "input":
            return self.hint
        return self.hint if root.written and self.hint != FOLLOW_INF else root.hint

    @property
    def written(self) -> bool:
        """Whether an Inf was put there on purpose, as a mask or a bound."""
        return self.kind == "inf" and any(np.isinf(operand) for operand in self.operands)

    @property
    def doubt_text(self) -> str:
        """Where the walk had to guess, or nothing."""
        doubts = dict.fromkeys(self.doubts + (self.root.doubts if self.root else ()))
        return f"Not exact: {'; '.join(doubts)}." if doubts else ""

    def __repr__(self) -> str:
        lines = [f"{self.headline} {self.cause}", self.root_text, self.advice, self.doubt_text]
        return "\n".join(line for line in lines if line)


class OriginKey(NamedTuple):
    """What makes two origins distinct. The iterations of a loop have one key."""

    kind: str
    location: Location
    name: str
    phase: str
    module: str
    input: int

    @classmethod
    def of(cls, step: Step, kind: str) -> "OriginKey":
        serial = step.serial if step.kind is StepKind.INPUT and not step.doubt else -1
        return cls(kind, step.location, step.name, step.phase, step.module, serial)


class OriginMask(NamedTuple):
    """The elements that one origin reaches, with its first birth if its steps were evicted."""

    marks: Bits | Mask
    origin: Origin | None

    def mask(self) -> Mask:
        return self.marks.mask() if isinstance(self.marks, Bits) else self.marks


OriginMasks = dict[OriginKey, OriginMask]


def _inside(step: Step) -> str:
    module = f" in module {step.module}" if step.module else ""
    loops = ", within ".join(map(str, reversed(step.iterations)))
    return f"{module}, on {loops}" if loops else module


def _at(index: Index) -> str:
    return f" at {format_index(index)}" if index else ""
