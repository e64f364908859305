"""One object, presented three ways: as text, as a figure, and as a widget's state."""

import abc
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from tensorviz.core.errors import BadTypeError, BadValueError
from tensorviz.widgets.render.wire import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure


__all__ = ["Presenter", "build", "request"]


def build[P: "Presenter"](make: Callable[..., P], obj: object, options: Json) -> P:
    """Make a presenter from a user's options, naming the right ones if one is unknown."""
    signature = inspect.signature(make)
    try:
        signature.bind(obj, **options)
    except TypeError as error:
        known = ", ".join(list(signature.parameters)[1:])
        raise BadTypeError(
            f"Cannot show this {type(obj).__name__}: {error}. Its options are: {known}."
        ) from None
    return make(obj, **options)


def request[Method: Callable[..., object]](method: Method) -> Method:
    """Let the page call this method of a presenter, as `ask("name", {keyword: value})`."""
    vars(method)["is_request"] = True
    return method


class Presenter(abc.ABC):
    """Holds the user's data and what is being looked at. It needs no notebook.

    The page is drawn by the function `mount` of the module `static/<entry>`. A presenter imports
    matplotlib only inside `figure`, so that text comes quickly.
    """

    entry: ClassVar[str]

    @abc.abstractmethod
    def text(self) -> str:
        """Describe the object in plain text."""

    @abc.abstractmethod
    def figure(self) -> "Figure":
        """Draw the current view with matplotlib."""

    @abc.abstractmethod
    def state(self) -> Json:
        """Give all that the page needs to draw the current view."""

    def answer(self, method: str, args: Json) -> Any:
        """Reply to a request from the page."""
        handler: Any = getattr(self, method, None)
        if not getattr(handler, "is_request", False):
            raise BadValueError(f"{type(self).__name__} answers no request named {method!r}.")
        return handler(**args)
