"""The inspector's controls and drawing, in a browser."""

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import tensorviz as tv
from tests.browser.chromium import count_colour

ALL = slice(None)
HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def attn():
    x = np.random.default_rng(0).uniform(-1, 1, (4, 6, 128, 128))
    x[0, 1, 17, 9] = x[2, 5, 96, 41] = np.nan
    x[:, 3] = 0
    return x


@pytest.fixture
def view(mount, attn):
    return mount(tv.Inspector(attn, names="batch head query key"))


def picture(view):
    return view.page.locator(".tv-stage canvas").first


def point(view, row, column, plane=0):
    """Give the page coordinates of a cell's centre."""
    box, origin = picture(view).evaluate("c => c.boxes()")[plane], picture(view).bounding_box()
    return (
        origin["x"] + box["x"] + (column + 0.5) * box["width"] / box["columns"],
        origin["y"] + box["y"] + (row + 0.5) * box["height"] / box["rows"],
    )


def click(view, name):
    view.page.get_by_role("button", name=name, exact=True).click()
    view.settle()


def clipboard(view):
    return view.page.evaluate("navigator.clipboard.readText()")


def test_counts_and_findings_lead_to_their_elements(view):
    click(view, "● 2 NaN")
    click(view, "NaN 1 of 2")
    expect(view.page.locator(".tv-readout")).to_have_text("attn[2, 5, 96, 41] = nan")
    assert view.widget.index == (2, 5, ALL, ALL)

    click(view, "all of [:, 3, :, :] is zero")
    assert view.widget.index == (2, 3, ALL, ALL)
    assert count_colour(picture(view), "zero") > 400**2

    click(view, "[0, 1, 17, 9]")
    assert view.widget.selected == (0, 1, 17, 9)


def test_the_index_box_stays_in_step(view):
    box = view.page.get_by_label("Index", exact=True)
    box.fill("[2, -1, :, ::2]")
    box.press("Enter")
    expect(box).to_have_value("[2, 5, :, ::2]")
    expect(view.page.get_by_label("Position on head")).to_have_value("5")
    click(view, "copy")
    assert clipboard(view) == "attn[2, 5, :, ::2]"

    box.fill("[9]")
    box.press("Enter")
    expect(view.page.get_by_role("alert")).to_contain_text("Cannot take position 9")
    view.widget.index = (1, 1)
    expect(box).to_have_value("[1, 1, :, :]")
    expect(view.page.get_by_role("alert")).to_be_hidden()


def test_axes_and_facets_can_be_chosen(view):
    click(view, "facet by head")
    assert view.widget.index == (0, ALL, ALL, ALL)
    assert len(picture(view).evaluate("c => c.boxes()")) == 6
    click(view, "facet by head")
    view.page.get_by_label("Role of key").select_option("rows")
    view.page.get_by_label("Role of batch").select_option("cols")
    view.settle()
    assert (view.widget.axes, view.widget.index) == ((3, 0), (ALL, 1, 17, ALL))


def test_hover_reads_exact_values_and_a_click_copies_the_index(view, attn):
    view.page.mouse.move(*point(view, 100, 50))
    expect(view.page.locator(".tv-readout")).to_have_text(
        f"attn[0, 1, 100, 50] = {attn[0, 1, 100, 50]}"
    )
    view.page.mouse.click(*point(view, 100, 50))
    expect(view.page.locator(".tv-footer")).to_contain_text("copied")
    assert clipboard(view) == "[0, 1, 100, 50]"


def test_a_small_slice_is_read_with_no_kernel(mount):
    x = 2**60 + np.arange(48).reshape(6, 8)
    view = mount(tv.Inspector(x, index="[::-1, 1::2]", axes=(1, 0)))
    view.page.mouse.move(*point(view, 2, 1))
    expect(view.page.locator(".tv-readout")).to_have_text(f"x[4, 5] = {2**60 + 37}")
    assert view.requests == []


def test_zoom_pan_and_keys(view):
    page = view.page
    page.mouse.dblclick(*point(view, 64, 64))
    view.settle()
    rows, columns = view.widget.index[2:]
    assert rows.stop - rows.start == columns.stop - columns.start == 43

    page.mouse.move(*point(view, 20, 20))
    page.mouse.down()
    page.mouse.move(*point(view, 10, 25), steps=3)
    page.mouse.up()
    view.settle()
    assert [part.start for part in view.widget.index[2:]] == [rows.start + 10, columns.start - 5]

    for key in ["+", "+", "+", "ArrowRight", "ArrowDown", "PageDown"]:
        page.keyboard.press(key)
        view.settle()
    assert view.widget.selected == (0, 2, 65, 65)
    assert view.widget.presenter.frame.planes[0].cells.labels
    page.keyboard.press("0")
    view.settle()
    assert view.widget.index == (0, 2, ALL, ALL)


def test_dragging_a_strip_never_queues_and_a_busy_kernel_is_reported(view):
    strip = view.page.get_by_role("slider", name="head")
    assert count_colour(strip.locator("canvas"), "nan") > 0
    box = strip.bounding_box()
    view.pause()
    view.page.mouse.move(box["x"] + 5, box["y"] + 10)
    view.page.mouse.down()
    view.page.mouse.move(box["x"] + box["width"] - 5, box["y"] + 10, steps=20)
    view.page.mouse.up()
    expect(view.page.locator(".tv-status")).to_contain_text("busy")
    view.resume()
    expect(view.page.get_by_label("Index", exact=True)).to_have_value("[0, 5, :, :]")
    expect(view.page.locator(".tv-status")).to_be_hidden()
    assert view.requests == ["move", "move"]


@pytest.mark.parametrize(("dark", "width"), [(False, 1000), (True, 300)])
def test_each_kind_shows_at_any_width(mount, dark, width):
    x = np.ma.array(np.random.default_rng(0).uniform(1, 2, (1500, 1500)))
    x[100, 100], x[500, 900], x[900, 300], x[1300, 1300] = np.nan, np.inf, -np.inf, 0
    x[1200, 700] = np.ma.masked
    view = mount(tv.Inspector(x), dark=dark, width=width)
    for kind in ("nan", "posinf", "neginf", "masked", "zero"):
        assert count_colour(picture(view), kind) >= 9, kind
    assert view.page.evaluate(
        "[...document.querySelectorAll('.tv, body')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    x, y = point(view, 100 // 5, 100 // 5)
    view.page.mouse.move(x + 6, y - 4)
    expect(view.page.locator(".tv-readout")).to_have_text("x[100, 100] = nan")


def test_names_and_labels_stay_text(mount):
    frame = pd.DataFrame(np.ones((2, 2)), columns=[HOSTILE, "$x_$"])
    view = mount(tv.Inspector(frame, names=(HOSTILE, "$x_$"), name=HOSTILE))
    view.page.mouse.move(*point(view, 0, 0))
    expect(view.page.locator(".tv-readout")).to_contain_text(f"$x_$={HOSTILE}")
    expect(view.page.locator(".tv-header b")).to_have_text(HOSTILE)
    assert not view.page.locator("img").count()


def test_the_panes_of_a_comparison_are_linked(mount):
    a = np.arange(12.0).reshape(3, 4)
    view = mount(tv.Inspector(tv.compare(a, np.where(a == 6, 8, a))))
    expect(view.page.locator(".tv-readout")).to_have_text(
        "a[1, 2] = 6.0 · b[1, 2] = 8.0 · a - b = -2.0"
    )
    view.page.mouse.click(*point(view, 2, 3, plane=1))
    expect(view.page.locator(".tv-readout")).to_have_text(
        "a[2, 3] = 11.0 · b[2, 3] = 11.0 · a - b = 0.0"
    )
    view.page.get_by_role("button", name="the worst mismatch").click()
    view.settle()
    assert view.widget.selected == (1, 2)
