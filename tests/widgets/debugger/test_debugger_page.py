"""The debugger in a browser, and through `%%trace` in real JupyterLab."""

import numpy as np
import pytest
from playwright.sync_api import expect

import tensorviz as tv
from tests.browser.chromium import count_colour, grid_point
from tests.widgets import traces
from tests.widgets.traces import traced, traced_source

MARK, CURRENT = ".tv-excerpt mark", ".tv-dbg-row[aria-selected=true]"
PATIENT = {"timeout": 20_000}


def grid(page, slot):
    return page.locator(f".tv-dbg-pane[data-slot='{slot}'] canvas")


def click(page, slot, index):
    grid(page, slot).click(position=grid_point(grid(page, slot), index))


@pytest.fixture
def debug(mount):
    def show(trace, **options):
        view = mount(tv.Debugger(trace), **options)
        view.settle()
        return view, view.page

    return show


def test_the_first_view_needs_no_request(debug):
    view, page = debug(traced(traces.diverging))
    expect(page.locator(".tv-dbg-verdict")).to_contain_text("born in e / total at [1, 1]")
    expect(page.locator(MARK)).to_have_text("e / total")
    expect(page.locator(CURRENT)).to_contain_text("1 NaN")
    expect(page.locator(CURRENT)).to_be_in_viewport()
    expect(page.locator(".tv-dbg-sign")).to_have_text(["/", "="])
    assert count_colour(grid(page, 0), "posinf") > 300 < count_colour(grid(page, 2), "nan")
    assert count_colour(page.locator(".tv-dbg-timeline canvas"), "nan") > 100
    assert view.requests == []


def test_buttons_keys_hops_and_python_all_move_the_step(debug):
    view, page = debug(traced(traces.entropy))
    page.locator("[data-control=back]").click()
    expect(page.locator(MARK)).to_have_text("np.log2(p)")
    page.keyboard.press("End")
    expect(page.locator(MARK)).to_have_text("(p * bits).sum(1)")
    page.keyboard.press("[")
    expect(page.locator(MARK)).to_have_text("p * bits")
    page.locator(".tv-dbg-hop", has_text="np.log2").click()
    expect(page.locator(CURRENT)).to_contain_text("np.log2(p)")
    page.keyboard.press("o")
    expect(page.locator(MARK)).to_have_text("p * bits")
    assert view.widget.step == 2
    view.widget.step = 0
    expect(page.locator(MARK)).to_contain_text("np.array")
    page.locator("[data-step='3']").click()
    expect(page.get_by_label("Step", exact=True)).to_have_value("3")
    page.keyboard.press("ArrowUp")
    expect(page.get_by_label("Step", exact=True)).to_have_value("2")


def test_keys_pressed_while_the_kernel_is_busy_add_up(debug):
    view, page = debug(traced(traces.counting, 50))
    page.locator(".tv-dbg").focus()
    view.pause()
    for _ in range(9):
        page.keyboard.press("ArrowLeft")
    view.resume()
    expect(page.get_by_label("Step", exact=True)).to_have_value("91")
    assert view.requests.count("move") == 2


def test_hover_links_the_grids_both_ways(debug):
    view, page = debug(traced_source("a = np.arange(6.0).reshape(2, 3); b = a.T * 1; a @ b"))
    assert count_colour(grid(page, 0), "accent") == 0
    grid(page, 2).hover(position=grid_point(grid(page, 2), (1, 0)))
    expect(page.locator(".tv-dbg-reading")).to_have_text("out [1, 0] = 14.0")
    view.settle()
    assert min(count_colour(grid(page, slot), "accent") for slot in (0, 1)) > 200
    grid(page, 0).hover(position=grid_point(grid(page, 0), (0, 0)))
    view.settle()
    assert count_colour(grid(page, 1), "accent") == 0 < count_colour(grid(page, 2), "accent")


def test_any_element_is_followed_back(debug):
    view, page = debug(traced(traces.entropy))
    click(page, 2, (0, 1))
    expect(page.locator(".tv-dbg-story")).to_contain_text("Following -0.5")
    assert view.widget.selected == (0, 1)
    click(page, 1, (0, 0))
    expect(page.locator(MARK)).to_have_text("np.log2(p)")
    expect(page.locator(".tv-dbg-hop").first).to_have_text("np.log2(p) [0, 0] = -1.0")
    page.get_by_label("Element").fill("[5, 5]")
    page.keyboard.press("Enter")
    expect(page.locator(".tv-dbg-problem")).to_contain_text("(2, 2)")


def test_origins_the_suspect_and_the_path_filter(debug):
    _, page = debug(traced(traces.two_faults))
    expect(page.locator(".tv-dbg-origin")).to_contain_text(["affects 3", "affects 1"])
    page.locator(".tv-dbg-origin").last.click()
    expect(page.locator(MARK)).to_have_text("np.arccos(x / 3)")
    page.get_by_role("button", name="only the NaN's path").click()
    expect(page.locator(".tv-dbg-row")).to_contain_text(["x / 3", "np.arccos", "np.stack"])
    expect(page.locator(".tv-dbg-row")).to_have_count(3)
    page.locator(".tv-dbg-suspect").click()
    expect(page.locator(".tv-dbg-hop")).to_contain_text(["x / 3 [4]", "np.arange(5.0) [4] = 4.0"])


def test_a_tensor_opens_in_the_inspector_and_its_element_is_followed(debug):
    view, page = debug(traced_source("x = np.ones((50, 60)); x[7, 9] = 0; y = x / x; y.sum()"))
    page.locator(".tv-dbg-open", has_text="y").click()
    inspector = page.locator(".tv-dbg-inspector")
    expect(inspector.locator(".tv-findings")).to_contain_text("NaN at [7, 9]")
    inspector.locator(".tv-overlay").click()
    view.settle()
    inspector.get_by_role("button", name="follow the selected").click()
    expect(page.locator(".tv-dbg-story")).to_contain_text("Following 1.0")
    assert np.allclose(view.widget.selected, (25, 30), atol=4)
    inspector.get_by_role("button", name="close").click()
    expect(inspector).to_be_hidden()


def test_a_hundred_thousand_steps_keep_the_page_small(debug):
    view, page = debug(traced(traces.counting, 50_000))
    page.locator(".tv-dbg-fold", has_text="iterations 0–49998").click()
    expect(page.locator(".tv-dbg-fold", has_text="iteration 3")).to_be_visible()
    page.locator("[data-control=fold]").click()
    expect(page.locator(CURRENT)).to_have_attribute("data-step", "100000")
    page.locator(".tv-dbg-steps").evaluate("list => list.scrollTop = list.scrollHeight / 2")
    expect(page.locator("[data-step='50005']")).to_be_in_viewport()
    assert page.locator(".tv-dbg-row").count() < 40
    view.settle()
    view.pause()
    page.locator(".tv-dbg-steps").evaluate("list => list.scrollTop += 500")
    expect(page.locator("[data-step='50025']")).to_be_in_viewport()
    view.resume()

    timeline = page.locator(".tv-dbg-timeline canvas")
    timeline.click(position={"x": timeline.bounding_box()["width"] / 4, "y": 20})
    view.settle()
    assert 15_000 < view.widget.step < 25_000
    expect(page.locator(CURRENT)).to_be_in_viewport()


def test_the_list_keeps_its_place_when_moved_or_resized(debug):
    view, page = debug(traced(traces.counting, 200))
    page.locator("[data-control=fold]").click()
    view.settle()
    page.locator(".tv").evaluate("""async frame => {
        const parent = frame.parentNode;
        frame.remove();
        await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
        parent.append(frame);
    }""")
    expect(page.locator(CURRENT)).to_be_in_viewport()
    for width in (500, 1, 1100):
        page.set_viewport_size({"width": width, "height": 1000})
        view.settle()
    expect(page.locator(CURRENT)).to_be_in_viewport()


def test_source_text_stays_text(debug):
    markup = "<img src=x onerror=document.title=1>"
    _, page = debug(traced_source(f"np.log(-np.ones(len('{markup}')))  # </script>"))
    for place in (".tv-dbg-verdict", MARK, CURRENT):
        expect(page.locator(place)).to_contain_text(markup)
    expect(page.locator(".tv img")).to_have_count(0)


@pytest.mark.parametrize("program", [traces.diverging, traces.two_faults, traces.mismatched])
def test_nothing_sticks_out_of_a_narrow_dark_page(debug, program):
    _, page = debug(traced(program), width=420, dark=True)
    assert page.locator(".tv").evaluate("frame => frame.scrollWidth <= frame.clientWidth")


def test_the_magic_in_jupyterlab(lab):
    notebook = lab(
        [
            "%load_ext tensorviz\nimport numpy as np\nnp.seterr(all='ignore');",
            "%%trace\np = np.array([[.5, .5], [1., 0.]])\nbits = np.log2(p)\n(p * bits).sum(1)",
            "%%trace\nnp.ones((2, 3)) @ p",
        ]
    )
    notebook.run(0, 1)
    output = notebook.cell(1)
    expect(output.locator(".tv-dbg-verdict")).to_contain_text("(Cell [2], line 4)", **PATIENT)
    expect(output.locator("img")).to_be_hidden()
    output.locator(CURRENT).click()
    notebook.page.keyboard.press("ArrowUp")
    expect(output.locator(MARK)).to_have_text("np.log2(p)", **PATIENT)

    notebook.run(2, wait=False)
    expect(notebook.cell(2).locator(".tv-dbg-verdict")).to_contain_text("run stopped", **PATIENT)
    expect(notebook.cell(2)).to_contain_text("Traceback")

    assert "born in `p * bits`" in notebook.save().cells[1].outputs[0].data["text/plain"]
    notebook.reopen()
    expect(notebook.cell(1).locator("img")).to_be_visible()


def test_a_widget_keeps_its_looks_when_another_kind_is_shown_after_it(mount):
    view = mount(tv.Debugger(tv.trace(np.exp, np.ones(2))))
    view.replace(tv.Inspector(np.ones(2)))
    view.replace(tv.Debugger(tv.trace(np.exp, np.ones(2))))
    expect(view.page.locator(".tv-dbg-open").last).to_have_css("font-weight", "700")
