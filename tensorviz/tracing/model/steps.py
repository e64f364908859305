"""One op of a traced run, and the bookkeeping steps that keep the thread between ops."""

import functools
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from tensorviz.core.errors import BadIndexError, BadTypeError, NotKeptError
from tensorviz.ops import diagnose, everything, relate
from tensorviz.ops.call import Call, Diagnosis, Index, Indices, Operand, Relation
from tensorviz.tracing.model.aliasing import Alias
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.values import Value

__all__ = [
    "NO_KEYWORDS",
    "OPERAND",
    "AliasStep",
    "HiddenStep",
    "InputStep",
    "OpaqueStep",
    "Step",
    "UnseenStep",
    "check_index",
    "decode",
]

NO_KEYWORDS: Mapping[str, Any] = MappingProxyType({})
OPERAND = functools.lru_cache(maxsize=2**10)(Operand)


def check_index(index: Any, shape: tuple[int, ...]) -> Index:
    """Turn what a user gave for one element into non-negative integers."""
    entries = np.atleast_1d(index)
    if entries.ndim != 1 or (entries.size and entries.dtype.kind not in "iu"):
        raise BadTypeError(f"An element's index is one integer per axis, not {index!r}.")
    given: list[int] = entries.tolist()
    if len(given) != len(shape) or any(not -n <= i < n for i, n in zip(given, shape, strict=True)):
        raise BadIndexError(f"There is no element {given} in a tensor of shape {shape}.")
    return tuple(i % n for i, n in zip(given, shape, strict=True))


def decode(argument: Any, inputs: Sequence[Value]) -> Any:
    """Give an argument with the values in place of its operands."""
    if isinstance(argument, Operand):
        return inputs[argument.position].load()[()]
    if isinstance(argument, slice):
        return slice(*decode((argument.start, argument.stop, argument.step), inputs))
    if isinstance(argument, tuple | list):
        return type(argument)([decode(item, inputs) for item in argument])
    return argument


class Step:
    """One op, as it ran.

    Attributes
    ----------
    op, name
        The op's short name (`"divide"`), and the one in the registry (`"numpy.divide"`).
    file, line, source, place
        Where the user's code ran it.
    phase
        `"forward"`, or `"backward"` for an op that only computes a derivative.
    module
        The part of a model that ran it, such as `h.3.attn`.
    inputs, outputs
        The tensor operands in call order, and the results, each as it was then.
    number
        Its position in `trace.steps`.
    """

    phase = "forward"
    module = ""
    turn = ""  # in a loop that the framework runs, such as "turn 3 of the while_loop"
    hidden = False  # bookkeeping, which `trace.steps` leaves out
    views = False  # its outputs are its input's own elements, so it does not use them up
    by_name = False  # the user's code got its result, and could give it a name
    doubt: str | None = None  # why a NaN that seems born here may be older
    serial = -1
    number = -1
    outputs: Sequence[Value] = ()
    pinned: Sequence[Value] = ()  # what it keeps whole once it has left the window
    diagnoses: dict[tuple[int, Index], Diagnosis] | None = None  # made before values were dropped

    def __init__(
        self,
        location: Location,
        name: str,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        inputs: Sequence[Value],
    ) -> None:
        self.location = location
        self.name = name
        self.args = args
        self.kwargs = kwargs
        self.inputs = inputs

    @property
    def op(self) -> str:
        *owner, last = self.name.split(".")
        of_ufunc = owner and isinstance(getattr(np, owner[-1], None), np.ufunc)
        return f"{owner[-1]}.{last}" if of_ufunc else last

    @property
    def file(self) -> str:
        return self.location.file

    @property
    def line(self) -> int:
        return self.location.line

    @property
    def source(self) -> str:
        return self.location.source

    @property
    def call(self) -> Call:
        return Call(self.name, self.args, self.kwargs, self.inputs, self.outputs)

    def sources(self, index: Any) -> list[Indices]:
        """Give, for one element of the first output, a `(k, ndim)` index array per input.

        For an op without a rule, that is every element of every input.
        """
        index = check_index(index, self.outputs[0].shape)
        return (self.relation() or everything(self.call)).sources(index)

    def relation(self, output: int = 0) -> Relation | None:
        """Give the op's rule for this call, if it has one. It may raise `NotKeptError`."""
        return relate(self.call, output)

    def known_relation(self, output: int = 0) -> Relation | None:
        """Give the op's rule, unless that needs values which were dropped."""
        try:
            return self.relation(output)
        except NotKeptError:
            return None

    def doubt_at(self, index: Index, output: int = 0) -> str | None:
        """Say why the NaN or Inf at one element may not be this step's own work."""
        return self.doubt

    def decode(self, argument: Any) -> Any:
        """Give one of the step's arguments with the values in place of its operands."""
        return decode(argument, self.inputs)

    def diagnose(self, index: Index, output: int = 0) -> Diagnosis:
        """Say why a NaN or Inf was born at one element."""
        return (self.diagnoses or {}).get((output, index)) or diagnose(self.call, index, output)

    def __repr__(self) -> str:
        shapes = ", ".join(str(value.shape) for value in self.outputs)
        return (
            f"<step {self.number}: {self.op} -> {shapes} in `{self.source}`, {self.location.title}>"
        )


class OpaqueStep(Step):
    """A call whose insides were not seen, and to which no rule applies."""

    def relation(self, output: int = 0) -> Relation | None:
        return None


class HiddenStep(Step):
    """An op that the user's code implies but does not spell, such as a list made an array."""

    hidden = True


class InputStep(HiddenStep):
    """A tensor's first appearance."""

    def __init__(self, location: Location, doubt: str | None) -> None:
        super().__init__(location, "input", (), NO_KEYWORDS, ())
        self.doubt = doubt

    def diagnose(self, index: Index, output: int = 0) -> Diagnosis:
        if self.doubt is None:
            return super().diagnose(index, output)
        return Diagnosis(
            "It came from code that was not traced.",
            "Look at the library call or thread that made it; include= traces inside a package.",
        )


class UnseenStep(HiddenStep):
    """An array turned out to have been written by code that was not traced."""

    doubt = "the array was changed, some time before this line, by code that was not traced"

    def __init__(self, location: Location, before: Value) -> None:
        super().__init__(location, "unseen write", (Operand(0),), NO_KEYWORDS, (before,))

    def relation(self, output: int = 0) -> Relation | None:
        return relate(Call("identity", self.args, self.kwargs, self.inputs, self.outputs))


class AliasStep(HiddenStep):
    """Values passed between arrays that share memory."""

    doubt = UnseenStep.doubt

    def __init__(self, location: Location, inputs: Sequence[Value], alias: Alias) -> None:
        super().__init__(location, "view", tuple(map(Operand, range(len(inputs)))), {}, inputs)
        self.alias = alias

    def relation(self, output: int = 0) -> Relation | None:
        same_type = all(value.dtype == self.outputs[0].dtype for value in self.inputs)
        return self.alias if same_type and self.alias.aligned else None
