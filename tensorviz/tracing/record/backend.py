"""The frameworks that have their own recorder, each loaded only when the user has imported it."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tensorviz.core.errors import BadTypeError
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.values import Value

if TYPE_CHECKING:
    pass

__all__ = ["RECORDERS", "Backend", "Finish", "Unsupported", "framework_of"]

Finish = Callable[[Any], None]

# By the top-level package of an object's class: where its recorder is, as "module:class".
RECORDERS: dict[str, str] = {
    "jax": "tensorviz.tracing.backends.jax.backend:JaxBackend",
    "jaxlib": "tensorviz.tracing.backends.jax.backend:JaxBackend",
    "torch": "tensorviz.tracing.backends.pytorch.backend:TorchBackend",
}
_TESTED = {"jax": "0.10 to 0.12", "torch": "2.13"}


@lru_cache(maxsize=2**10)
def _recorder_of(cls: type) -> str | None:
    """Give the recorder of the framework that a class, or one of its bases, comes from."""
    packages = (str(base.__module__).partition(".")[0] for base in cls.__mro__ or ())
    return next((RECORDERS[package] for package in packages if package in RECORDERS), None)


# Through the cache's own signature, mypy refuses a class as not hashable.
framework_of: Callable[[type], str | None] = _recorder_of


class Backend(ABC):
    """Translates one framework's ops into steps."""

    def __init__(self, listener: Any) -> None:
        self.listener = listener
        self.recorder = listener.recorder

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

    @abstractmethod
    def begin(
        self,
        location: Location,
        op: str | Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> Finish | None:
        """Hear of an op in the user's code that involves the framework, before it runs.

        `op` is the callee, or for an operator a name such as `"numpy.add"`. Return what is to be
        called with the result.
        """


class Unsupported(Backend):
    """Stands in for a recorder that does not fit the installed version of its framework.

    Code that leaves the framework alone is traced as usual.
    """

    def __init__(self, listener: Any, recorder: str, error: Exception) -> None:
        super().__init__(listener)
        package = next(package for package, name in RECORDERS.items() if name == recorder)
        self._message = (
            f"Cannot trace {package} {getattr(sys.modules.get(package), '__version__', '')}: "
            f"{error}. Tracing is tested with {package} {_TESTED[package]}."
        )

    def recording(self) -> AbstractContextManager[object]:
        return nullcontext()

    def value(self, tensor: Any, location: Location) -> Value | None:
        raise BadTypeError(self._message)

    def begin(self, *_: Any, **__: Any) -> Finish | None:
        raise BadTypeError(self._message)
