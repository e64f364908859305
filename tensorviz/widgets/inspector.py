"""The inspector as an ipywidget, with traits that follow its controls."""

import sys
from typing import Any

import traitlets

from tensorviz.core.indexing import format_index
from tensorviz.widgets.background import for_a_widget
from tensorviz.widgets.base import Widget
from tensorviz.widgets.naming import argument_name
from tensorviz.widgets.presenter import build
from tensorviz.widgets.subject import Names
from tensorviz.widgets.viewer import Viewer
from tensorviz.widgets.wire import Json

__all__ = ["Inspector"]

# Not `traitlets.Any`, which lets None past the validator.
_Checked = traitlets.TraitType[Any, Any]


class Inspector(Widget[Viewer]):
    """An interactive view of a tensor, a comparison, or the error of a validator.

    It opens on the slice that holds the first NaN, or else the first infinity. A tensor of up to
    4 MiB is copied. A larger one is read where it lies, and read again if it changes. A file or
    a Dask array that takes over a second to scan is drawn first, with counts marked as partial.

    Parameters
    ----------
    x
        What to inspect.
    names
        Names for the axes.
    **options
        First values for the traits, and:

        - `name`: the title; by default, what the caller called `x`.
        - `facet`: an axis whose slices lie side by side.
        - `image`: whether a last axis of 3 or 4 is shown as colours. By default, for uint8.
        - `shared=True`: one colour scale for the whole tensor, not one for each slice.
        - `robust=True`: outliers do not stretch the colour scale.
        - `log=False`: a logarithmic colour scale.
        - `caption=True`: the figure has a heading, and the findings below it.

    Attributes
    ----------
    index
        What is shown, so that `x[inspector.index]` is the slice. It takes any basic index, or its
        text. Three slices give facets, and integers alone select that element.
    axes
        The axes that run down and across. It takes their names too.
    selected
        The index of the selected element, or None.

    Examples
    --------
    >>> import numpy as np, tensorviz as tv
    >>> inspector = tv.Inspector(np.ones((4, 5, 6)))
    >>> inspector.index = "[2, :, ::2]"
    >>> inspector.index
    (2, slice(None, None, None), slice(None, None, 2))
    >>> inspector.close()
    """

    index = _Checked().tag(sync=True, to_json=lambda index, _: format_index(index))
    axes = _Checked().tag(sync=True)
    selected = _Checked().tag(sync=True)

    def __init__(self, x: object, names: Names = None, **options: Any) -> None:
        layout = {key: options.pop(key) for key in ["layout"] if key in options}
        if not isinstance(x, Viewer):
            options.setdefault("name", argument_name(sys._getframe(1), "Inspector", x))
            with for_a_widget():
                x = build(Viewer, x, {"names": names, **options})
        self._followed = self._traits_of(x)
        super().__init__(x, **self._followed, **layout)

    def answer(self, method: str, args: Json) -> object:
        reply = self.presenter.answer(method, args)
        # The state goes by its trait, so that every view and a reloaded page get it too.
        if reply.pop("state", None):
            self._follow()
        return reply

    @staticmethod
    def _traits_of(viewer: Viewer) -> Json:
        return {"axes": viewer.view.axes, "index": viewer.view.index, "selected": viewer.selected}

    @traitlets.validate("index", "axes", "selected")
    def _apply(self, proposal: Any) -> Any:
        """Change the view, and give the value in its normal form."""
        viewer, name, value = self.presenter, proposal.trait.name, proposal.value
        if value is not self._traits_of(viewer)[name]:
            viewer.refresh(force=True)
            {"axes": viewer.lay_out, "index": viewer.go, "selected": viewer.select}[name](value)
            self._follow()
        return self._traits_of(viewer)[name]

    def _follow(self) -> None:
        """Bring the page and the traits in step with the view, and only then tell observers."""
        with self.hold_sync(), self.hold_trait_notifications():
            self.push()
            before, self._followed = self._followed, self._traits_of(self.presenter)
            for name, value in self._followed.items():
                # A trait that was set while notifications are held is yet to be applied.
                if getattr(self, name) is before[name]:
                    setattr(self, name, value)
