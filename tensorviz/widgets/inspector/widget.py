"""The inspector as an ipywidget, with traits that follow its controls."""

import sys
from typing import Any

from tensorviz.core.indexing import format_index
from tensorviz.widgets.host.argument_names import argument_name
from tensorviz.widgets.host.background import for_a_widget
from tensorviz.widgets.host.presenter import build
from tensorviz.widgets.host.widget import Checked, SyncedWidget
from tensorviz.widgets.inspector.data import Names
from tensorviz.widgets.inspector.presenter import InspectorPresenter
from tensorviz.widgets.render.wire import Json

__all__ = ["Inspector"]


class Inspector(SyncedWidget[InspectorPresenter]):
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
        - `labels`: for some axes, by name or number, a label for each position, such as tokens.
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

    index = Checked().tag(sync=True, to_json=lambda index, _: format_index(index))
    axes = Checked().tag(sync=True)
    selected = Checked().tag(sync=True)

    def __init__(
        self, x: object, names: Names = None, *, layout: Any = None, **options: Any
    ) -> None:
        if not isinstance(x, InspectorPresenter):
            options.setdefault("name", argument_name(sys._getframe(1), "Inspector", x))
            with for_a_widget():
                x = build(InspectorPresenter, x, {"names": names, **options})
        super().__init__(x, layout)

    def answer(self, method: str, args: Json) -> object:
        reply = self.presenter.answer(method, args)
        # The state goes by its trait, so that every view and a reloaded page get it too.
        if reply.pop("state", None):
            self._follow()
        return reply

    def _traits_of(self, presenter: InspectorPresenter) -> Json:
        return {
            "axes": presenter.view.axes,
            "index": presenter.view.index,
            "selected": presenter.selected,
        }

    def _set_view(self, name: str, value: Any) -> None:
        presenter = self.presenter
        presenter.refresh(force=True)
        {"axes": presenter.lay_out, "index": presenter.go, "selected": presenter.select}[name](
            value
        )
