"""The inspector: its first frame, the whole of `show`, changing slice, and what it saves."""

import io
import json
import statistics
import tracemalloc
from functools import partial

import numpy as np
import treescope
from matplotlib.figure import Figure

import tensorviz as tv
from benchmarks.harness import heading, race, report
from benchmarks.lab import duel, lab, medians
from tensorviz.widgets.inspector.collection import Collection
from tensorviz.widgets.render.figures import to_png
from tensorviz.widgets.show import widget_of

SETUP = """
import matplotlib.pyplot as plt, numpy as np, tensorviz as tv
rng = np.random.default_rng(0)
def noise(*shape):
    return rng.standard_normal(shape, dtype=np.float32)
tiny, small, large = noise(8, 8), noise(64, 64), noise(4096, 4096)
attention = noise(8, 12, 256, 256)
large[1234, 3210] = np.nan
vector, points, deep = noise(2**22), noise(2**20, 3), noise(2, 3, 4, 16, 16)
thousand, myriad = ({f"w{i}": noise(8, 8) for i in range(n)} for n in (1000, 10_000))
"""
# What is shown, the cell that draws the same slice with matplotlib, and the target.
RACES = {
    "8 x 8": ("tiny", "plt.imshow(tiny);", 1),
    "64 x 64": ("small", "plt.imshow(small);", 1),
    "2 x 3 x 4 x 16 x 16": ("deep", "plt.imshow(deep[0, 0, 0]);", 1),
    "4096 x 4096": ("large", "plt.imshow(large);", 2),
    "4M": ("vector", "plt.plot(vector);", 2),
    "1M x 3": ("points", "plt.imshow(points, aspect='auto');", 2),
}
TABLES = {"1,000": "tv.show(thousand)", "10,000": "tv.show(myriad)"}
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
PICTURE, WIDGET, TABLE = ".jp-OutputArea img", ".tv-stage canvas", ".tv-table-bars"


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
    race("table of 1,000 tensors", lambda: widget_of(Collection(weights)).close(), peers)

    huge = np.tile(large, (8, 4))
    tracemalloc.start()
    whole_show(huge)
    extra = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    report("extra memory, 2 GiB input", f"{extra / huge.nbytes:.1%}  target under 10%")


def in_jupyterlab():
    heading("In JupyterLab, from running the cell to the picture")
    cells = [cell for x, peer, _ in RACES.values() for cell in (f"tv.show({x})", peer)]
    with lab(SETUP, "tv.show(attention)", *cells, *TABLES.values()) as notebook:
        report("first show of the session", f"{notebook.draw('tv.show(tiny)', WIDGET):.0f} ms")
        for name, (x, peer, target) in RACES.items():
            ours = partial(notebook.draw, f"tv.show({x})", WIDGET)
            duel(f"show, {name}", ours, "matplotlib", partial(notebook.draw, peer, PICTURE), target)
        for name, cell in TABLES.items():
            (took,) = medians(partial(notebook.draw, cell, TABLE))
            report(f"table of {name} tensors", f"{took:.0f} ms")
        saved = len(json.dumps(notebook.outputs(notebook.find("tv.show(large)"))))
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


def main():
    in_the_kernel()
    in_jupyterlab()
