"""One op of a traced run. Every framework's ops are this one record."""

import functools
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from types import MappingProxyType
from typing import Any

import numpy as np

from tensorviz.core.errors import BadIndexError, BadTypeError, MissingRuleError, NotKeptError
from tensorviz.ops import everything, relate
from tensorviz.ops.call import Call, Index, Indices, Operand, Relation
from tensorviz.tracing.model.aliasing import Alias, ComplexAlias
from tensorviz.tracing.model.context import Context, Doubt, Iteration, UserCall
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.values import Value

__all__ = ["NO_KEYWORDS", "OPERAND", "Step", "StepKind", "check_index"]

NO_KEYWORDS: Mapping[str, Any] = MappingProxyType({})
OPERAND = functools.lru_cache(maxsize=2**10)(Operand)


class StepKind(Enum):
    """What a step stands for, which decides how its elements are related."""

    OP = auto()  # an op, whose rule is looked up by its name
    VIEW = auto()  # an op whose outputs are its input's own memory
    ALLOCATION = auto()  # an op that leaves its output uninitialised
    UNRULED = auto()  # an op whose rule does not hold for this call
    OPAQUE = auto()  # a call that was not traced inside
    INPUT = auto()  # a tensor's first appearance
    UNSEEN_WRITE = auto()  # a change to a tensor by code that was not traced
    ALIAS = auto()  # values that pass between tensors which share memory
    COMPILED = auto()  # from a result worked out op by op to the one that compiled code gave
    EVICTED = auto()  # only its location, its name and its first output's shape and peak are left
    UNREGISTERED = auto()  # an op that had a rule when its trace was saved, and has none here


class Step:
    """One op, as it ran.

    Attributes
    ----------
    op, name
        The op's short name (`"divide"`), and the one in the registry (`"numpy.divide"`).
    file, line, source, location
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

    serial = -1  # its id: the position among all steps, hidden ones too
    number = -1
    outputs: Sequence[Value] = ()
    context = Context()
    iterations: tuple[Iteration, ...] = ()  # of the open loops, outermost first
    user_call: UserCall | None = None
    by_name = False  # the user's code got its result, and could give it a name
    subject = ""  # what its doubt is about
    alias: Alias | None = None  # for an ALIAS, unless the layouts of its values say it all
    node: int | None = None  # its number in a graph model
    gradients: Sequence[bool] = ()  # which inputs of a backward op flow from the loss

    def __init__(
        self,
        location: Location,
        name: str,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] = NO_KEYWORDS,
        inputs: Sequence[Value] = (),
        kind: StepKind = StepKind.OP,
        hidden: bool = False,
        doubt: Doubt | None = None,
    ) -> None:
        """A `hidden` step is implied by the user's code, and is left out of `trace.steps`."""
        self.location, self.name, self.args, self.kwargs = location, name, args, kwargs
        self.inputs, self.kind, self.hidden, self.doubt = inputs, kind, hidden, doubt

    @classmethod
    def of(cls, location: Location, name: str, *inputs: Value, **fields: Any) -> "Step":
        """Make a step whose arguments are its inputs."""
        return cls(location, name, tuple(map(OPERAND, range(len(inputs)))), inputs=inputs, **fields)

    @classmethod
    def input(cls, location: Location, doubt: Doubt | None = None) -> "Step":
        return cls(location, "input", kind=StepKind.INPUT, hidden=True, doubt=doubt)

    @classmethod
    def unseen_write(cls, location: Location, before: Value) -> "Step":
        kind, doubt = StepKind.UNSEEN_WRITE, Doubt.UNSEEN_WRITE
        return cls.of(location, "unseen write", before, kind=kind, hidden=True, doubt=doubt)

    @classmethod
    def view(cls, location: Location, inputs: Sequence[Value], alias: Alias | None) -> "Step":
        kind, doubt = StepKind.ALIAS, Doubt.UNSEEN_WRITE
        step = cls.of(location, "view", *inputs, kind=kind, hidden=True, doubt=doubt)
        step.alias = alias
        return step

    @property
    def op(self) -> str:
        if self.kind is StepKind.COMPILED or self.name == "aten.lift_fresh":
            return "jit" if self.kind is StepKind.COMPILED else "tensor"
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
    def phase(self) -> str:
        return self.context.phase

    @property
    def module(self) -> str:
        return self.context.module

    @property
    def views(self) -> bool:
        """Whether its outputs are only views of its inputs."""
        return self.kind is StepKind.VIEW or (self.kind is StepKind.ALIAS and not self.alias)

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
        match self.kind:
            case StepKind.OPAQUE | StepKind.UNRULED:
                return None
            case StepKind.UNSEEN_WRITE:
                return relate(Call("identity", self.args, self.kwargs, self.inputs, self.outputs))
            case StepKind.ALIAS:
                return self._shared_memory(output)
            case StepKind.VIEW if len(self.inputs) == 1 and self.inputs[0].strides is not None:
                same_type = self.inputs[0].dtype == self.outputs[output].dtype
                return relate(self.call, output) or (
                    self._shared_memory(output) if same_type else None
                )
            case StepKind.EVICTED:
                raise NotKeptError(f"Step {self.number} was not kept. A larger memory= keeps more.")
            case StepKind.UNREGISTERED:
                raise MissingRuleError(
                    self.name, "the op to be registered before the trace is loaded"
                )
        return relate(self.call, output)

    def known_relation(self, output: int = 0) -> Relation | None:
        """Give the op's rule, unless that needs something which the trace does not hold."""
        try:
            return self.relation(output)
        except NotKeptError:
            return None

    def __repr__(self) -> str:
        shapes, where = ", ".join(str(value.shape) for value in self.outputs), self.location.title
        return f"<step {self.number}: {self.op} -> {shapes} in `{self.source}`, {where}>"

    def _shared_memory(self, output: int) -> Relation | None:
        values = [*self.inputs, self.outputs[output]]
        dtypes = {value.dtype for value in values}
        if not self.alias and {dtype.char for dtype in dtypes} in ({"f", "F"}, {"d", "D"}):
            return ComplexAlias([(value.layout, value.dtype.kind == "c") for value in values])
        alias = self.alias or Alias([value.layout for value in self.inputs], values[-1].layout)
        return alias if len(dtypes) == 1 and alias.aligned else None


def check_index(index: Any, shape: tuple[int, ...]) -> Index:
    """Turn what a user gave for one element into non-negative integers."""
    entries = np.atleast_1d(index)
    if entries.ndim != 1 or (entries.size and entries.dtype.kind not in "iu"):
        raise BadTypeError(f"An element's index is one integer per axis, not {index!r}.")
    given: list[int] = entries.tolist()
    if len(given) != len(shape) or any(not -n <= i < n for i, n in zip(given, shape, strict=True)):
        raise BadIndexError(f"There is no element {given} in a tensor of shape {shape}.")
    return tuple(i % n for i, n in zip(given, shape, strict=True))
