"""The explainer beside rainbow-tensor: the first draw, and the answer to pointing at an element."""

import itertools
from functools import partial

import numpy as np
import rainbow_tensor as rt

import tensorviz as tv
from benchmarks.harness import heading, race, report
from benchmarks.lab import duel, lab, medians
from tensorviz.widgets.explainer.presenter import ExplainerPresenter
from tensorviz.widgets.render.figures import to_png
from tensorviz.widgets.show import widget_of

PEER, TARGET = "rainbow-tensor", 2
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
    widget_of(ExplainerPresenter(tv.trace(product, a, b))).close()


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
        peers = {PEER: lambda a=a, b=b: rt.explore(rt.matmul, a, b).close()}
        race(f"first view, {name}", partial(first_view, a, b), peers, TARGET)
        race("with the still and every element", partial(everything, a, b), peers)


def in_jupyterlab():
    heading("In JupyterLab")
    pairs = {
        name: (
            f"tv.explain(product, *operands{size})",
            f"display(rt.explore(rt.matmul, *operands{size}))",
        )
        for name, size in SIZES.items()
    }
    with lab(SETUP, "Empty()", *itertools.chain(*pairs.values())) as notebook:

        def pointing(cell):
            columns = itertools.cycle([1, 2])
            return lambda: notebook.output(cell).evaluate(TIME_POINTING, next(columns))

        (floor,) = medians(partial(notebook.draw, "Empty()", ".empty-widget"))
        report("an empty widget, the floor", f"{floor:.3g} ms")
        for name, (ours, theirs) in pairs.items():
            draws = partial(notebook.draw, ours, OURS), partial(notebook.draw, theirs, THEIRS)
            duel(f"first draw, {name}", draws[0], PEER, draws[1], TARGET)
            duel(f"pointing, {name}", pointing(ours), PEER, pointing(theirs), TARGET)


def main():
    in_the_kernel()
    in_jupyterlab()
