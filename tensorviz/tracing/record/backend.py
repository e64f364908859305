"""What the recorder needs of a framework's back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tensorviz.core.errors import BadTypeError
from tensorviz.tracing.model import Location, Value

__all__ = ["Arguments", "Backend", "Finish", "Keywords", "Unsupported", "UnsupportedVersionError"]

Arguments = tuple[Any, ...]
Keywords = Mapping[str, Any]
Finish = Callable[[Any], None]


class UnsupportedVersionError(BadTypeError):
    """The installed version of a framework lacks something that its back end needs."""


class Backend(ABC):
    """Translates one framework's ops into steps."""

    @abstractmethod
    def recording(self) -> AbstractContextManager[object]:
        """Hook into the framework for the rest of the trace."""

    def finish(self) -> None:  # noqa: B027
        """Make the values safe to keep, now that the traced code has ended."""

    @abstractmethod
    def value(self, tensor: Any, location: Location) -> Value | None:
        """Give the value that one of its tensors now holds, or `None` for any other object."""

    def current(self, tensor: Any) -> Value | None:
        """Give the value last bound to one of its tensors, and record nothing."""
        return None

    def prune(self) -> Iterable[Value]:
        """Forget the tensors that the traced code has dropped, and give the values of the rest."""
        return ()

    @abstractmethod
    def begin(
        self, location: Location, op: Any, args: Arguments, kwargs: Keywords
    ) -> Finish | None:
        """Begin an op of the user's code that involves the framework.

        `op` is the callee, or for an operator a name such as `"numpy.add"`. Return what is to be
        called with the result.
        """


class Unsupported(Backend):
    """Refuses any use of a framework whose version does not fit. Other code is traced as usual."""

    def __init__(self, error: UnsupportedVersionError) -> None:
        self._message = str(error)

    def recording(self) -> AbstractContextManager[object]:
        return nullcontext()

    def refuse(self, *_: Any, **__: Any) -> None:
        raise UnsupportedVersionError(self._message)

    value = begin = refuse
