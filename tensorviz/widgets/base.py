"""The widget around a presenter: its first state, requests from the page, its still, its end."""

import base64
import uuid
from typing import Any, Generic, TypeVar

import anywidget
import traitlets
from IPython.display import publish_display_data

from tensorviz.core.errors import BadValueError, TensorvizError
from tensorviz.widgets.bundle import bundle
from tensorviz.widgets.lifetime import close_with_cell, notebook_shell
from tensorviz.widgets.presenter import Presenter
from tensorviz.widgets.wire import Json, pack

__all__ = ["Widget"]

_P = TypeVar("_P", bound=Presenter)

# Enough of a still's base64 to reach past the mark that `to_png` writes near its start.
_STILL_PREFIX = 128


class Widget(anywidget.AnyWidget, Generic[_P]):
    """Shows a presenter in a notebook. Subclasses add traits."""

    _esm = traitlets.Unicode().tag(sync=True)
    # The first view travels in the opening message, since requests wait while a cell runs.
    _state = traitlets.Bytes().tag(sync=True)
    _still = traitlets.Unicode().tag(sync=True)

    _close_unseen = False
    _own_layout: Any = None

    def __init__(self, presenter: _P, **traits: Any) -> None:
        self._presenter: _P | None = presenter
        super().__init__(_esm=bundle(presenter.entry), _state=pack(presenter.state()), **traits)
        self._own_layout = None if "layout" in traits else self.layout
        self.on_msg(Widget._receive)
        close_with_cell(self)

    @property
    def presenter(self) -> _P:
        """The presenter, until the widget is closed."""
        if self._presenter is None:
            raise BadValueError(repr(self))
        return self._presenter

    def answer(self, method: str, args: Json) -> object:
        """Reply to a request from the page."""
        return self.presenter.answer(method, args)

    def push(self) -> None:
        """Send the presenter's current state to every view."""
        self._state = pack(self.presenter.state())

    def display(self, *, close_unseen: bool = False) -> None:
        """Show the still, then the widget, which hides the still once it has drawn.

        JupyterLab ignores a picture in a widget's own output, so the still needs another.
        With `close_unseen`, the widget closes when its output has been cleared.
        """
        if notebook_shell() is None or self._presenter is None:
            print(repr(self))
            return
        from tensorviz.widgets.figures import to_png

        self._close_unseen = close_unseen
        png = base64.b64encode(to_png(self.presenter.figure(), mark=uuid.uuid4().hex)).decode()
        publish_display_data({"image/png": png, "text/plain": repr(self)})
        self._still = f"data:image/png;base64,{png[:_STILL_PREFIX]}"
        view: Any = self._repr_mimebundle_()
        publish_display_data(*view)

    def close(self) -> None:
        """Remove the widget from the page, and let go of its data."""
        self._presenter = None
        super().close()
        if self._own_layout is not None:
            self._own_layout.close()

    def __repr__(self) -> str:
        if self._presenter is None:
            return f"This {type(self).__name__} was closed, or the cell that made it was run again."
        return self._presenter.text()

    def _ipython_display_(self) -> None:
        self.display()

    def _receive(self, message: Json, _buffers: object) -> None:
        if message.get("unseen"):
            if self._close_unseen:
                self.close()
            return
        try:
            reply = pack(self.answer(message["method"], message["args"]))
        except Exception as error:  # The page waits for a reply, whatever went wrong.
            text = str(error) if isinstance(error, TensorvizError) else repr(error)
            self.send({"id": message["id"], "error": text})
        else:
            self.send({"id": message["id"]}, [reply])
