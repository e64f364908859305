"""Widgets that are drawn before their scan ends, and files that change under them."""

import threading

import numpy as np
import pytest
from playwright.sync_api import expect

import tensorviz as tv
from tensorviz.widgets.host import background
from tensorviz.widgets.host.background import for_a_widget
from tensorviz.widgets.inspector import presenter
from tensorviz.widgets.render.wire import unpack
from tensorviz.widgets.show import present, widget_of


class Gated:
    """A stored tensor whose last slice cannot be read until the gate opens."""

    def __init__(self):
        self.x = np.ones((8, 10, 10))
        self.x[1, 2, 3] = self.x[7, 0, 0] = np.nan
        self.shape, self.dtype, self.gate = self.x.shape, self.x.dtype, threading.Event()
        self.error = None

    def __getitem__(self, box):
        if box[0].stop == 8:
            assert self.gate.wait(60)
            if self.error:
                raise self.error
        return self.x[box]


@pytest.fixture
def gated(small_blocks, monkeypatch):
    monkeypatch.setattr(background, "_PATIENCE_SECONDS", 0.01)
    tensor = Gated()
    yield tensor
    tensor.gate.set()


def table_of(obj):
    with for_a_widget():
        return widget_of(present(obj))


def test_the_first_slice_comes_before_the_scan_ends(gated, mount):
    inspector = tv.Inspector(gated, index=(3,))
    view = mount(inspector)
    page = view.page
    expect(page.locator(".tv-partial")).to_contain_text("only the 87% scanned")
    expect(page.locator(".tv-header")).to_contain_text("1 NaN so far")
    expect(page.locator(".tv-stage canvas").first).to_be_visible()
    assert "Partial" in repr(inspector)
    assert any("Partial" in text.get_text() for text in tv.plot(inspector).texts)
    page.get_by_role("button", name="next NaN").click()
    expect(page.locator(".tv-readout")).to_contain_text("[1, 2, 3] = nan")
    gated.gate.set()
    expect(page.locator(".tv-partial")).to_be_hidden()
    expect(page.locator(".tv-header")).not_to_contain_text("so far")
    expect(page.locator(".tv-findings")).to_contain_text("[7, 0, 0]")


def test_a_stopped_scan_stays_partial(gated, mount):
    page = mount(tv.Inspector(gated)).page
    page.get_by_role("button", name="stop").click()
    expect(page.locator(".tv-partial")).to_contain_text("was stopped")
    expect(page.get_by_role("button", name="stop")).to_be_hidden()
    expect(page.locator(".tv-header")).to_contain_text("NaN so far")


def test_a_failed_scan_says_why(gated, mount):
    gated.error = OSError("the disk is gone")
    page = mount(tv.Inspector(gated)).page
    gated.gate.set()
    expect(page.locator(".tv-partial")).to_contain_text("the disk is gone")


def test_a_large_slice_opens_on_a_window_and_closing_ends_the_scan(gated, monkeypatch):
    monkeypatch.setattr(presenter, "_FIRST_WINDOW", 16)
    inspector = tv.Inspector(gated)
    assert gated.x[inspector.index].shape == (4, 4)
    job, _ = inspector.presenter.subject._scan
    assert job.running
    inspector.close()
    assert not job.running


def test_the_table_lists_headers_first(gated, mount):
    widget = table_of({"early": np.ones(2), "late": gated})
    assert "no NaN or Inf so far (partial)" in repr(widget)
    page = mount(widget).page
    row = page.locator(".tv-table-rows .tv-table-row", has_text="late")
    expect(row).to_contain_text("8 × 10 × 10not scanned")
    expect(page.locator(".tv-header")).to_contain_text("0 with NaN so far")
    gated.gate.set()
    expect(row).to_contain_text("2 NaN")
    expect(page.locator(".tv-partial")).to_be_hidden()
    assert "NaN at [1, 2, 3], [7, 0, 0]" in repr(widget)


def test_a_file_that_is_overwritten_on_screen(tmp_path, mount):
    np.save(path := tmp_path / "x.npy", np.ones((4, 100, 100)))
    page = mount(tv.Inspector(tv.load(path))).page
    np.save(path, np.ones(1))
    page.get_by_label("Index").fill("[3, :, :]")
    page.get_by_label("Index").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("has changed since it was opened")


def test_two_checkpoints_as_a_table(mount):
    x = np.ones((2, 2))
    found = tv.compare({"same": x, "off": x + np.eye(2), "new": x}, {"same": x, "off": x})
    widget = table_of(found)
    assert unpack(widget._state)["about"] == "1 of 2 tensors differ · 1 not compared"
    assert len(tv.plot(found).texts) == 3
    page = mount(widget).page
    page.get_by_role("button", name="only different").click()
    expect(page.locator(".tv-table-rows .tv-table-row > :first-child")).to_have_text(["off", "new"])
    page.get_by_text("off", exact=True).click()
    expect(page.locator(".tv-verdict")).to_contain_text("2 of 4 elements differ")


def test_in_jupyter_a_bar_shows_and_a_scan_catches_up(lab):
    slow = """
import time, numpy as np, tensorviz as tv, dask.array as da
def make(block, block_id):
    time.sleep(0.4)
    return block * np.nan if block_id[0] == 7 else block
x = da.ones((8, 9, 9), chunks=(1, 9, 9)).map_blocks(make, meta=np.ones((0, 0, 0)))
import dask; dask.config.set(scheduler="synchronous")
"""
    notebook = lab([slow, "print(tv.summary(x).nan)", "tv.show(x)"])
    notebook.page.evaluate(
        "setInterval(() => window.sawBar ||= !!document.querySelector('.widget-hprogress'), 50)"
    )
    notebook.run()
    assert notebook.page.evaluate("window.sawBar")
    assert notebook.printed(1).strip() == "81"
    expect(notebook.page.locator(".widget-hprogress")).to_have_count(0)
    expect(notebook.cell(2).locator(".tv-findings")).to_contain_text(
        "all of [7, :, :] is NaN", timeout=30000
    )
