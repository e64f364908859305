"""The widget around a presenter: its first state, requests from the page, its still, its end."""

import base64
import sys
import uuid
from typing import Any

import anywidget
import traitlets
from IPython.display import publish_display_data

from tensorviz.core.errors import BadValueError, TensorvizError
from tensorviz.core.terminal import write
from tensorviz.widgets.host.lifetime import close_with_cell, notebook_shell
from tensorviz.widgets.host.presenter import Presenter
from tensorviz.widgets.render.bundle import bundle
from tensorviz.widgets.render.wire import Json, pack

__all__ = ["Checked", "SyncedWidget", "Widget"]


Checked = traitlets.TraitType[Any, Any]
"""A trait of any type. `traitlets.Any` would let None past the validator."""

# Enough of a still's base64 to reach past the mark that `to_png` writes near its start.
_STILL_PREFIX = 128


class Widget[P: Presenter](anywidget.AnyWidget):
    """Shows a presenter in a notebook. Subclasses add traits."""

    _esm = traitlets.Unicode().tag(sync=True)
    # The first view travels in the opening message, since requests wait while a cell runs.
    _state = traitlets.Bytes().tag(sync=True)
    _still = traitlets.Unicode().tag(sync=True)

    _close_unseen = False
    _own_layout: Any = None

    def __init__(self, presenter: P, layout: Any = None, **traits: Any) -> None:
        self._presenter: P | None = presenter
        traits |= {} if layout is None else {"layout": layout}
        super().__init__(_esm=bundle(presenter.entry), _state=pack(presenter.state()), **traits)
        self._own_layout = self.layout if layout is None else None
        self.on_msg(Widget._receive)
        close_with_cell(self)

    @property
    def presenter(self) -> P:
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
        """Show the widget, and then its still, which stays hidden while the widget is alive.

        JupyterLab ignores a picture in a widget's own output, so the still needs another.
        With `close_unseen`, the widget closes when its output has been cleared.
        """
        if notebook_shell() is None or self._presenter is None:
            write(repr(self))
            return
        self._close_unseen = close_unseen
        view: Any = self._repr_mimebundle_()
        publish_display_data(*view)
        # This waits for the kernel's sending thread, which drawing the still would starve.
        sys.stdout.flush()
        from tensorviz.widgets.render.figures import to_png

        png = base64.b64encode(to_png(self.presenter.figure(), mark=uuid.uuid4().hex)).decode()
        self._still = f"data:image/png;base64,{png[:_STILL_PREFIX]}"
        publish_display_data({"image/png": png, "text/plain": repr(self)})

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


class SyncedWidget[P: Presenter](Widget[P]):
    """A widget whose presenter holds the view. Its traits are kept in sync with the presenter."""

    def __init__(self, presenter: P, layout: Any) -> None:
        self._followed = self._traits_of(presenter)
        super().__init__(presenter, layout, **self._followed)

    def _traits_of(self, presenter: P) -> Json:
        """Give the traits' values for the presenter's view."""
        raise NotImplementedError

    def _set_view(self, name: str, value: Any) -> None:
        """Change the presenter's view as a trait asks."""
        raise NotImplementedError

    @traitlets.validate("index", "axes", "step", "selected")
    def _apply(self, proposal: Any) -> Any:
        """Change the view, and give the value in its normal form."""
        name = proposal.trait.name
        if proposal.value is not self._followed[name]:
            self._set_view(name, proposal.value)
            self._follow()
        return self._followed[name]

    def _follow(self) -> None:
        """Update the page and the traits from the view, and only then notify observers."""
        before, self._followed = self._followed, self._traits_of(self.presenter)
        with self.hold_sync(), self.hold_trait_notifications():
            self.push()
            for name, value in self._followed.items():
                # A trait that was set while notifications are held is yet to be applied.
                if getattr(self, name) is before[name]:
                    setattr(self, name, value)
