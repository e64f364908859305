"""The explainer beside rainbow-tensor: the first draw, and the answer to pointing at an element."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import rainbow_tensor as rt

import tensorviz as tv
from benchmarks.harness import heading, race, report
from benchmarks.inspector import TIME_CELL
from tensorviz.widgets.figures import to_png
from tensorviz.widgets.lesson.lesson import Lesson
from tests.browser.chromium import launch
from tests.browser.jupyter import Notebook, serve

ROUNDS = 9
TARGET = 2
SIZES = {"2x3 @ 3x4": (2, 3, 4), "8x8 @ 8x8": (8, 8, 8)}
SETUP = """
import anywidget, numpy as np, rainbow_tensor as rt, tensorviz as tv
class Empty(anywidget.AnyWidget):
    _esm = "export default { render: ({ el }) => el.classList.add('empty-widget') }"
def product(a, b):
    return a @ b
def operands(i, k, j):
    return np.arange(i * k).reshape(i, k), np.arange(k * j).reshape(k, j)
"""
OURS, THEIRS = ".tv-lesson-stage canvas", "[data-rt-coordinate]"
# From the event to the change in the page. Both then wait alike for the next frame.
TIME_POINTING = """async (output, column) => {
    await new Promise((resume) => setTimeout(resume, 100));
    const canvas = [...output.querySelectorAll(".tv-lesson-stage canvas")].at(-1);
    const target = canvas ?? output.querySelectorAll("[data-rt-coordinate]")[column];
    const box = canvas ? canvas.grid.box([0, column]) : { x: 0, y: 0 };
    const { left, top } = target.getBoundingClientRect();
    const where = { bubbles: true, clientX: left + box.x + 5, clientY: top + box.y + 5 };
    const changed = new Promise((resume) =>
        new MutationObserver(resume).observe(output, { childList: true, subtree: true }));
    const start = performance.now();
    target.dispatchEvent(new PointerEvent(canvas ? "pointermove" : "click", where));
    await changed;
    return performance.now() - start;
}"""


def product(a, b):
    return a @ b


def first_view(a, b):
    Lesson(tv.trace(product, a, b)).widget().close()


def everything(a, b):
    """Do all that `explain` does in a kernel but send the messages."""
    explainer = tv.Explainer(tv.trace(product, a, b))
    to_png(tv.plot(explainer))
    repr(explainer)
    explainer.close()


def in_the_kernel():
    heading("In the kernel. rainbow-tensor makes no still, and works out one element")
    for name, (i, k, j) in SIZES.items():
        a, b = np.arange(i * k).reshape(i, k), np.arange(k * j).reshape(k, j)
        peers = {"rainbow-tensor": lambda a=a, b=b: rt.explore(rt.matmul, a, b).close()}
        race(f"first view, {name}", partial(first_view, a, b), peers, TARGET)
        race("with the still and every element", partial(everything, a, b), peers)


def compare(name, rounds):
    ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))
    met = "met" if theirs >= TARGET * ours else "MISSED"
    times = f"ours {ours:.3g} ms, rainbow-tensor {theirs:.3g} ms"
    report(name, f"{theirs / ours:6.2f}x  target {TARGET}x {met}  ({times})")


def in_jupyterlab():
    heading("In JupyterLab")
    cells = [SETUP, "Empty()"]
    for size in SIZES.values():
        cells += [
            f"tv.explain(product, *operands{size})",
            f"display(rt.explore(rt.matmul, *operands{size}))",
        ]
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder)) as server,
        launch() as browser,
    ):
        notebook = Notebook(browser, server, cells)
        notebook.run(0)

        def draw(cell, selector):
            notebook.cell(cell)
            return notebook.page.evaluate(TIME_CELL, [cell, [selector]])[0]

        def point(cell, turn):
            return notebook.cell(cell).evaluate(TIME_POINTING, 1 + turn % 2)

        floor = statistics.median(draw(1, ".empty-widget") for _ in range(ROUNDS))
        report("an empty widget, the floor", f"{floor:.3g} ms")
        for number, name in enumerate(SIZES):
            ours, theirs = 2 * number + 2, 2 * number + 3
            draws = [(draw(ours, OURS), draw(theirs, THEIRS)) for _ in range(ROUNDS)]
            compare(f"first draw, {name}", draws)
            compare(
                f"pointing, {name}", [(point(ours, t), point(theirs, t)) for t in range(ROUNDS)]
            )
        notebook.close()


def main():
    in_the_kernel()
    in_jupyterlab()
