"""Two collections that were compared tensor by tensor, as a table."""

from typing import TYPE_CHECKING

from tensorviz.core.stats.comparisons import Comparisons
from tensorviz.widgets.host.presenter import Presenter, request
from tensorviz.widgets.inspector.presenter import InspectorPresenter
from tensorviz.widgets.render.wire import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["Differences"]

_STILL_LINES = 25


class Differences(Presenter):
    """Presents `Comparisons`. A row opens as a, b and their difference."""

    entry = "inspector/collection.js"

    def __init__(self, found: Comparisons, *, name: str | None = None) -> None:
        self._found, self._name = found, str(name or "comparison")
        self._viewer: InspectorPresenter | None = None

    def text(self) -> str:
        return str(self._found)

    def figure(self) -> "Figure":
        from tensorviz.widgets.render.figures import new_figure, shorten, write

        verdict, *lines = self.text().splitlines()
        lines = lines[:_STILL_LINES] + ["  and more"] * (len(lines) > _STILL_LINES)
        figure = new_figure(900, 44 + 18 * len(lines))
        write(figure, 14, 25, verdict, weight="bold")
        for number, line in enumerate(lines):
            write(figure, 14, 48 + 18 * number, shorten(line, 130), "alarm-ink", 11)
        return figure

    def state(self) -> Json:
        found = self._found
        rows = [
            {"path": path, "remark": str(one), "differs": not one.equal, "opens": True}
            for path, one in found.items()
        ]
        rows += [{"path": p, "remark": why, "differs": True} for p, why in found.unmatched.items()]
        return {"name": self._name, "about": found.verdict(), "rows": rows, "compared": True}

    @request
    def open(self, row: int) -> Json:
        """Open one pair of tensors in the inspector."""
        self._viewer = InspectorPresenter(list(self._found.values())[row])
        return {"inspector": self._viewer.state()}

    @request
    def inspect(self, method: str, args: Json) -> Json | None:
        """Pass a request on to the open inspector."""
        return self._viewer.answer(method, args) if self._viewer else None
