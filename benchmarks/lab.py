"""Time cells in real JupyterLab, from running them to their picture."""

import contextlib
import statistics
import tempfile
from pathlib import Path

from benchmarks.harness import report
from tests.browser.chromium import launch
from tests.browser.jupyter import Notebook, serve

ROUNDS = 9
# From running a cell to the frame after its picture is in the page.
_TIME_CELL = """async ([cell, selector]) => {
    const notebook = jupyterapp.shell.currentWidget.content;
    notebook.activeCellIndex = cell;
    notebook.activeCell.model.outputs.clear();
    await new Promise((resume) => setTimeout(resume, 150));
    const start = performance.now();
    const finished = jupyterapp.commands.execute("notebook:run-cell");
    while (!notebook.widgets[cell].node.querySelector(selector))
        await new Promise((resume) => setTimeout(resume, 2));
    await new Promise(requestAnimationFrame);
    const took = performance.now() - start;
    await finished;
    return took;
}"""


class Lab(Notebook):
    """A notebook whose cells are known by their source."""

    def __init__(self, browser, server, cells):
        super().__init__(browser, server, cells)
        self._cells = cells

    def output(self, source):
        return self.cell(self._cells.index(source))

    def draw(self, source, selector):
        """Run a cell, and give the milliseconds until `selector` is on the screen."""
        self.output(source)
        return self.page.evaluate(_TIME_CELL, [self._cells.index(source), selector])


@contextlib.contextmanager
def lab(setup, *cells):
    """Open a notebook on a new server and kernel, and run `setup`."""
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder)) as server,
        launch() as browser,
        contextlib.closing(Lab(browser, server, [setup, *cells])) as notebook,
    ):
        notebook.run(0)
        yield notebook


def medians(*timers):
    """Give the median of what each timer returns. They take turns, after a warm-up."""
    rounds = [[timer() for timer in timers] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def duel(name, ours, peer, theirs, target):
    """Print how many times sooner `ours` is than `theirs`. Each gives milliseconds."""
    mine, other = medians(ours, theirs)
    verdict = (
        f"{other / mine:6.2f}x  target {target}x {'met' if other >= target * mine else 'MISSED'}"
    )
    report(name, f"{verdict}  (ours {mine:.3g} ms, {peer} {other:.3g} ms)")
