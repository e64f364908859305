"""What a step knows of the run around it, and why a NaN there may not be its own work."""

from enum import Enum
from typing import NamedTuple

from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.values import Value

__all__ = ["Context", "Doubt", "Iteration", "UserCall"]


class Context(NamedTuple):
    """What many steps have in common. An empty field was not recorded."""

    framework: str = ""  # "torch", "jax" or "tflite"; nothing for NumPy and Python
    module: str = ""
    phase: str = "forward"
    derivative: str = ""  # the framework's name for the derivative that the op is part of
    function: str = ""  # the library function that the user called
    stack: tuple[Location, ...] = ()  # the calls that led to the step's location, outermost first
    thread: str = ""
    rank: int | None = None


class Iteration(NamedTuple):
    """How far one open loop had got."""

    loop: str
    number: int  # from 0
    length: int | None = None
    item: int | None = None  # the index that a scan was at

    def __str__(self) -> str:
        if self.length is None:
            return f"iteration {self.number + 1} of the {self.loop}"
        return (
            f"iteration {self.number + 1} of {self.length} of the {self.loop} (index {self.item})"
        )


class UserCall(NamedTuple):
    """A call as the user wrote it, which the steps of all its ops share."""

    name: str
    args: tuple[object, ...]  # with an `Operand` for each of `inputs`
    kwargs: dict[str, object]
    inputs: tuple[Value, ...]


class Doubt(Enum):
    """Why a NaN or Inf that seems born in a step may be older. `{}` is the step's `subject`."""

    UNSEEN_WRITE = "the array was changed, some time before this line, by code that was not traced"
    UNSEEN_MAKER = "the trace did not see where this tensor was made"
    UNSEEN_NUMBER = "no traced op made this Python number: it is a constant, or came from a library"
    IN_ARGUMENT = "it may already have been inside one of the arguments"
    IN_OBJECT = "it may already have been inside the {} that was passed"
    IN_UNREAD_OPERAND = "it may already have been inside an operand that could not be read"
    IN_REF = "it may already have been in the Ref, whose writes are not followed"
    IN_STATE = "it may already have been in the model's state, or in a tensor not read"
    IN_SPARSE_WEIGHT = "it is a weight that the file stores as a sparse tensor"
    ELSEWHERE_IN_OPERAND = "an operand has such values in other places, which may have moved"
    IN_OTHER_OPERAND = "another operand of {} holds a NaN, which its kernel may have mixed in"
    PASSED_EARLIER = "it may be one that `{}` was given earlier"
    PRINTED_EARLIER = "it may be one that was turned into text earlier"
    SAVED_EARLIER = "it may be one that this run made and saved earlier"
    COMPARED_EARLIER = "the call had met a NaN, which may be the cause"
    LIBRARY_DATA = "a library made this tensor from data that the trace did not follow"
    UNCHECKED = "the op could not be run again, to check that no other kernel wrote this element"
    UNWRITTEN = "no op wrote this element, but a C++ or Triton kernel may have"
    UNTRACED_FORWARD = (
        "its forward op was not traced, so this is the line that asked for the gradient"
    )
    SEVERAL_THREADS = "parts of the graph were built on several threads, so the line may be another"
    OTHER_FORMULA = "a plain run may have another formula for this gradient"
    ONLY_COMPILED = (
        "the NaN or Inf appears only in compiled code, and not when its ops run one by one"
    )
    PRECOMPILED = "the function was compiled ahead of time, so its ops cannot be seen"
    INSIDE_CALL = "it was born somewhere inside this call, whose ops could not be run one by one"
    BITCAST = "its bits may have been those of an older float"
