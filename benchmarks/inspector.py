"""The inspector: its first frame, the whole of `show`, changing slice, and what it saves."""

import io
import json
import statistics
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import treescope
from matplotlib.figure import Figure

import tensorviz as tv
from benchmarks.harness import heading, race, report
from tensorviz.widgets.collection import Collection
from tensorviz.widgets.figures import to_png
from tests.browser.chromium import launch
from tests.browser.jupyter import Notebook, serve

ROUNDS = 7
SETUP = """
import matplotlib.pyplot as plt, numpy as np, tensorviz as tv
rng = np.random.default_rng(0)
tiny, small, large = (rng.standard_normal((n, n), dtype=np.float32) for n in (8, 64, 4096))
large[1234, 3210] = np.nan
attention = rng.standard_normal((8, 12, 256, 256), dtype=np.float32)
"""
# From running the active cell to the frame after its picture is in the page.
TIME_CELL = """async ([cell, selector]) => {
    const notebook = jupyterapp.shell.currentWidget.content;
    notebook.activeCellIndex = cell;
    notebook.activeCell.model.outputs.clear();
    await new Promise((resume) => setTimeout(resume, 150));
    const start = performance.now();
    const finished = jupyterapp.commands.execute("notebook:run-cell");
    const times = [];
    for (const part of selector) {
        while (!notebook.widgets[cell].node.querySelector(part))
            await new Promise((resume) => setTimeout(resume, 2));
        await new Promise(requestAnimationFrame);
        times.push(performance.now() - start);
    }
    await finished;
    return times;
}"""
TIME_SLICE = """async (slider, key) => {
    const view = slider.closest(".tv-inspector");
    await new Promise((resume) => setTimeout(resume, 100));
    const drawn = new Promise((resume) =>
        new MutationObserver(resume).observe(view, { attributeFilter: ["data-index"] }));
    const start = performance.now();
    slider.dispatchEvent(new KeyboardEvent("keydown", { key }));
    await drawn;
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""
PICTURE, WIDGET = ".jp-OutputArea img", ".tv-stage canvas"


def first_frame(x):
    tv.Inspector(x, name="x").close()


def whole_show(x):
    """Do all that `show` does in a kernel but send the messages."""
    inspector = tv.Inspector(x, name="x")
    to_png(tv.plot(inspector))
    repr(inspector)
    inspector.close()


def imshow(x, **options):
    figure = Figure()
    figure.subplots().imshow(x)
    figure.savefig(io.BytesIO(), format="png", **options)


def in_the_kernel():
    rng = np.random.default_rng(0)
    large = rng.standard_normal((4096, 4096), dtype=np.float32)
    large[1234, 3210] = np.nan
    heading("In the kernel")
    peers = {"imshow and savefig": lambda: imshow(large)}
    race("first frame, 4096 x 4096", lambda: first_frame(large), peers, 10)
    for x, target in ((large[:8, :8].copy(), 1), (large[:64, :64].copy(), 1), (large, 2)):
        name = f"show, {len(x)} x {len(x)}"
        # The inline backend crops its figures.
        peers = {"imshow cell": lambda x=x: imshow(x, bbox_inches="tight")}
        race(name, lambda x=x: whole_show(x), peers, target, seconds=1.5)
    # treescope draws only the edges of a large array, and leaves all drawing to the browser.
    peers = {
        "treescope": lambda: treescope.render_to_html(treescope.render_array(large, truncate=True))
    }
    race("show, 4096 x 4096, beside a crop", lambda: whole_show(large), peers)
    part = large[:512, :512].copy()
    peers = {"treescope": lambda: treescope.render_to_html(treescope.render_array(part))}
    race("show, 512 x 512, both whole", lambda: whole_show(part), peers)

    weights = {f"layer{i}": rng.standard_normal((64, 64), dtype=np.float32) for i in range(1000)}
    peers = {"treescope": lambda: treescope.render_to_html(weights)}
    race("table of 1,000 tensors", lambda: Collection(weights).widget().close(), peers)

    huge = np.tile(large, (8, 4))
    tracemalloc.start()
    whole_show(huge)
    extra = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    report("extra memory, 2 GiB input", f"{extra / huge.nbytes:.1%}  target under 10%")


def in_jupyterlab():
    heading("In JupyterLab, from running the cell to the picture")
    sizes = {"tiny": "8 x 8", "small": "64 x 64", "large": "4096 x 4096"}
    cells = [SETUP, "tv.show(attention)"]
    cells += [code for name in sizes for code in (f"tv.show({name})", f"plt.imshow({name});")]
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder)) as server,
        launch() as browser,
    ):
        notebook = Notebook(browser, server, cells)
        notebook.run(0)

        def time_cell(source, *selector):
            notebook.cell(cell := cells.index(source))
            return notebook.page.evaluate(TIME_CELL, [cell, selector])

        first = time_cell("tv.show(tiny)", PICTURE, WIDGET)
        report("first show of the session", f"still {first[0]:.0f} ms, widget {first[1]:.0f} ms")
        for name, size in sizes.items():
            rounds = [
                time_cell(f"tv.show({name})", PICTURE, WIDGET)
                + time_cell(f"plt.imshow({name});", PICTURE)
                for _ in range(ROUNDS)
            ]
            still, widget, peer = map(statistics.median, zip(*rounds[1:], strict=True))
            target = 2 if name == "large" else 1
            met = "met" if peer >= target * still else "MISSED"
            verdict = f"{peer / still:6.2f}x  target {target}x {met}"
            report(
                f"show, {size}",
                f"{verdict}  (still {still:.0f} ms, widget {widget:.0f} ms, imshow {peer:.0f} ms)",
            )
        saved = len(json.dumps(notebook.outputs(cells.index("tv.show(large)"))))
        report("saved by 4096 x 4096", f"{saved / 1000:.0f} KB  target under 300")

        notebook.run(1)
        slider = notebook.cell(1).get_by_role("slider").nth(1)
        times = [
            slider.evaluate(TIME_SLICE, key) for key in ["ArrowRight"] * 11 + ["ArrowLeft"] * 11
        ]
        report(
            "change slice, 8 x 12 x 256 x 256",
            f"{statistics.median(times):.0f} ms  target under 50",
        )
        notebook.close()


def main():
    in_the_kernel()
    in_jupyterlab()
