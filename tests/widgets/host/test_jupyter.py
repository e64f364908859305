"""Whole journeys in real JupyterLab and Notebook."""

import json

import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from tests.browser.chromium import count_colour

SETUP = """
import time, weakref
import numpy as np, ipywidgets, tensorviz as tv
big = np.random.default_rng(0).standard_normal((4096, 4096), dtype=np.float32)
big[1234, 3210] = np.nan
cube = np.arange(60.0).reshape(3, 4, 5)
alive = []
"""
PATIENT = {"timeout": 20_000}


def test_one_nan_is_seen_saved_reopened_and_exported(lab, open_page):
    notebook = lab([SETUP, "print('before')\ntv.show(big)\nprint('after')"])
    notebook.run()
    output = notebook.cell(1)
    expect(output.locator(".tv-findings")).to_contain_text("NaN at [1234, 3210]", **PATIENT)
    expect(output.locator(".tv-header b")).to_have_text("big")
    assert count_colour(output.locator(".tv-stage canvas").first, "nan") > 30
    expect(output.locator("img")).to_be_hidden()
    output.get_by_role("button", name="next NaN").click()
    expect(output.locator(".tv-readout")).to_have_text("big[1234, 3210] = nan", **PATIENT)

    saved = notebook.save()
    kinds = [out.get("text") or sorted(out.data)[0] for out in saved.cells[1].outputs]
    assert kinds == ["before\n", "application/vnd.jupyter.widget-view+json", "image/png", "after\n"]
    assert len(json.dumps(saved.cells[1])) < 200_000

    notebook.reopen()
    expect(notebook.cell(1).locator("img")).to_be_visible()
    expect(notebook.cell(1).locator(".tv")).to_have_count(0)

    page = open_page()
    page.route("**/*", lambda route: route.abort())
    page.set_content(HTMLExporter().from_notebook_node(saved)[0])
    expect(page.locator(".jp-OutputArea img")).to_be_visible()
    page.errors.clear()  # The template's own scripts cannot load without a network.


def test_rerunning_or_clearing_a_cell_releases_its_tensor(lab):
    show = "x = np.ones((1500, 1500))\nalive.append(weakref.ref(x))\ntv.show(x)\ndel x"
    count = "print(sum(ref() is not None for ref in alive))"
    notebook = lab([SETUP, show, count, "tv.show(cube)"])
    notebook.run(0, 3, 1, 1, 1, 2)
    assert notebook.printed(2) == "1\n"

    expect(notebook.cell(1).locator(".tv-stage")).to_be_visible(**PATIENT)
    notebook.clear(1)
    for _ in range(30):
        notebook.page.wait_for_timeout(500)
        notebook.run(2)
        if notebook.printed(2) == "0\n":
            break
    assert notebook.printed(2) == "0\n"
    notebook.cell(3).get_by_role("slider").first.press("ArrowRight")
    expect(notebook.cell(3).locator(".tv-index")).to_have_value("[1, :, :]", **PATIENT)


def test_a_busy_or_dead_kernel_is_reported(lab, jupyter_server):
    wait = "import os\nwhile not os.path.exists('go'): time.sleep(0.05)"
    notebook = lab([SETUP, f"tv.show(cube)\n{wait}"])
    notebook.run(0)
    notebook.run(1, wait=False)
    output = notebook.cell(1)
    output.get_by_role("slider").first.press("ArrowRight")
    expect(output.locator(".tv-status")).to_contain_text("it is busy", **PATIENT)

    (jupyter_server.root / "go").touch()
    expect(output.locator(".tv-index")).to_have_value("[1, :, :]", **PATIENT)
    expect(output.locator(".tv-status")).to_be_hidden()

    notebook.stop_kernel()
    output.get_by_role("slider").first.press("ArrowRight")
    expect(output.locator(".tv-status")).to_contain_text("kernel", **PATIENT)


@pytest.mark.parametrize(("app", "dark"), [("lab", True), ("notebook", False)])
def test_linked_inspectors_lie_side_by_side(lab, app, dark):
    linked = """
left, right = tv.Inspector(cube), tv.Inspector(-cube)
ipywidgets.link((left, "index"), (right, "index"))
ipywidgets.HBox([left, right])
"""
    notebook = lab(
        [SETUP, linked, "print(right.selected, cube[right.index].shape)"], app=app, dark=dark
    )
    notebook.run(0, 1)
    widgets = notebook.cell(1).locator(".tv")
    widgets.first.locator(".tv-index").fill("[2, :, ::2]")
    widgets.first.locator(".tv-index").press("Enter")
    expect(widgets.last.locator(".tv-index")).to_have_value("[2, :, ::2]", **PATIENT)
    paper = "rgb(23, 25, 30)" if dark else "rgb(255, 255, 255)"
    expect(widgets.last).to_have_css("background-color", paper)
    left, right = widgets.first.bounding_box(), widgets.last.bounding_box()
    assert left["x"] + left["width"] <= right["x"] + 1
    assert right["x"] + right["width"] <= notebook.page.viewport_size["width"]

    # Arrow keys move the selection, and not to another cell.
    widgets.last.locator(".tv-stage").press("ArrowDown")
    expect(widgets.last.locator(".tv-readout")).to_contain_text("(-cube)[2, 0, 0]", **PATIENT)
    notebook.page.keyboard.press("ArrowDown")
    expect(widgets.last.locator(".tv-readout")).to_have_text("(-cube)[2, 1, 0] = -45.0", **PATIENT)
    notebook.run(2)
    assert notebook.printed(2) == "(2, 1, 0) (4, 3)\n"


ENDLESS = """
class Endless:
    shape, dtype = (2**20, 1024, 1024), np.dtype("float32")
    def __getitem__(self, box):
        time.sleep(0.02)
        return np.broadcast_to(np.float32(1), self.shape)[box]
tv.show(Endless(), index=(0, slice(8), slice(8)))
"""


def test_an_interrupt_stops_a_scan_during_a_cell_and_between_cells(lab):
    notebook = lab([SETUP, ENDLESS, ENDLESS, "print('asleep', flush=True)\ntime.sleep(60)"])
    notebook.run(0)
    for cell, is_busy in ((1, False), (2, True)):
        notebook.run(cell)
        notice = notebook.cell(cell).locator(".tv-partial")
        expect(notice.get_by_role("button", name="stop")).to_be_visible(**PATIENT)
        if is_busy:
            notebook.run(3, wait=False)
            expect(notebook.cell(3)).to_contain_text("asleep", **PATIENT)
        notebook.interrupt()
        expect(notice).to_contain_text("was stopped", **PATIENT)
