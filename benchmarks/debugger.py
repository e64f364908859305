"""The debugger on long runs: its first draw, and scrolling its list of steps."""

import statistics

from benchmarks.harness import heading, report
from benchmarks.lab import lab

SETUP = """
import numpy as np, tensorviz as tv
def run(steps):
    x = np.ones((4, 4))
    for _ in range(steps // 2 - 1):
        x = x * 0.5 + 1
    return np.log(-x)
with np.errstate(invalid="ignore"):
    short, long = tv.trace(run, 10_000), tv.trace(run, 100_000)
"""
CELLS = {"10,000": "tv.show(short)", "100,000": "tv.show(long)"}
SPEEDS = {"a wheel": 100, "a fling": 1000}
# For each frame: how long it took, and whether it had rows to show.
SCROLL = """async (list, pixels) => {
    const frames = [];
    let last = await new Promise(requestAnimationFrame);
    while (frames.length < 120) {
        list.scrollTop -= pixels;
        const now = await new Promise(requestAnimationFrame);
        frames.push([now - last, list.querySelectorAll("[role=option]").length > 12]);
        last = now;
    }
    return frames;
}"""


def main():
    heading("In JupyterLab")
    with lab(SETUP, *CELLS.values()) as notebook:
        for name, cell in CELLS.items():
            first, *later = (notebook.draw(cell, ".tv-dbg-row") for _ in range(3))
            report(f"draw, {name} steps", f"{min(later):.0f} ms, and {first:.0f} ms the first time")
        output = notebook.output(CELLS["100,000"])
        output.get_by_role("button", name="fold").click()
        output.locator("[data-control=fold][aria-pressed=false]").wait_for()
        for name, pixels in SPEEDS.items():
            times, filled = zip(
                *output.get_by_role("listbox").evaluate(SCROLL, pixels), strict=True
            )
            rate, share = 1000 / statistics.mean(times), statistics.mean(filled)
            report(
                f"scrolling 100,000 steps, {name}", f"{rate:.0f} frames/s, {share:.0%} with rows"
            )
