"""The debugger as one web page, with the views of the steps on each origin's path made ahead."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from tensorviz.tracing.analysis.trace import Trace
from tensorviz.widgets.debugger.presenter import DebuggerPresenter
from tensorviz.widgets.debugger.step_view import StepView
from tensorviz.widgets.render.bundle import standalone_page
from tensorviz.widgets.render.wire import Json

__all__ = ["page_of"]

_MOST_VIEWS, _FEWEST_PER_PATH = 250, 12
_MOST_LINKED = 2**16  # elements: the sources in a larger step take too long to list for every cell
_SHARED = ("timeline", "origins", "notes")


def page_of(trace: Trace, title: str) -> str:
    """Give HTML that needs no kernel and no network."""
    debugger = DebuggerPresenter(trace)
    with np.errstate(all="ignore"):
        first = debugger.state()
        paths = [[*_views(debugger, which)] for which in range(max(1, len(first["origins"])))]
    return standalone_page("debugger/saved.js", {"first": first, "paths": paths}, title)


def _views(debugger: DebuggerPresenter, which: int) -> Iterator[Json]:
    """Yield the views of one origin's path or, if there is none, of the last steps."""
    most = max(_FEWEST_PER_PATH, _MOST_VIEWS // max(1, len(debugger.origins)))
    debugger.to_origin(which)
    hops = range(len(debugger.path.hops))
    if len(hops) > most:  # The birth matters more than the middle of a long path.
        hops = [*hops[: most // 4], *hops[most // 4 - most :]]  # type: ignore[assignment]
    for at in hops:
        debugger.to_hop(at)
        yield _view(debugger)
    others = range(debugger.count)[-1 if hops else -most :] if debugger.stop or not hops else ()
    for step in sorted({*others, *(note.step for note in debugger.notes if note.step is not None)}):
        if step not in debugger.path.numbers:
            debugger.go(step)
            yield _view(debugger)


def _view(debugger: DebuggerPresenter) -> Json:
    view = {key: x for key, x in debugger.state().items() if key not in (*_SHARED, "page")}
    scene, step = debugger.scene, debugger.step
    unlisted = scene is None or scene.step.hidden
    row = None if unlisted or step is None else debugger.row_texts.of_step(step)
    return view | {"listed": row, "links": _links(scene) if scene else []}


def _links(scene: StepView) -> list[Json]:
    """Give the sources of each output element that is drawn."""
    if sum(value.size for value in scene.tensors) > _MOST_LINKED:
        return []
    links = []
    for pane in scene.panes:
        if pane.grid and pane.slot >= len(scene.step.inputs):
            spans = (range(a, a + n) for a, n in zip(pane.grid.start, pane.grid.size, strict=True))
            for index in product(*spans):
                sources = {str(to): found for to, found in scene.links(pane.slot, index).items()}
                links.append({"slot": pane.slot, "index": index, "sources": sources})
    return links
