"""`trace.save("run.html")`, in a browser with no kernel and no network."""

import pytest
from playwright.sync_api import expect

from tests.browser.chromium import count_colour, grid_point
from tests.widgets import traces
from tests.widgets.traces import traced, traced_source

MARK, ROWS, VERDICT = ".tv-excerpt mark", ".tv-dbg-row", ".tv-dbg-verdict"


@pytest.fixture
def saved(open_page, tmp_path):
    def show(trace):
        trace.save(tmp_path / "run.html")
        page = open_page(offline=True)
        page.goto((tmp_path / "run.html").as_uri())
        return page

    return show


def grid(page, slot):
    return page.locator(f".tv-dbg-pane[data-slot='{slot}'] canvas")


def test_every_step_on_the_path_can_be_reached(saved):
    page = saved(traced(traces.entropy))
    expect(page.locator(VERDICT)).to_contain_text("born in p * bits at [1, 1]")
    expect(page.locator(MARK)).to_have_text("p * bits")
    expect(page.locator(ROWS)).to_have_count(4)
    assert count_colour(grid(page, 2), "nan") > 300
    assert count_colour(page.locator(".tv-dbg-timeline canvas"), "nan") > 100
    page.locator("[data-control=back]").click()
    expect(page.locator(MARK)).to_have_text("np.log2(p)")
    page.keyboard.press("End")
    expect(page.locator(MARK)).to_have_text("(p * bits).sum(1)")
    page.locator(".tv-dbg-hop", has_text="np.log2").click()
    expect(page.locator(".tv-dbg-row[aria-selected=true]")).to_contain_text("np.log2(p)")
    page.locator(ROWS).first.click()
    expect(page.locator(MARK)).to_contain_text("np.array")
    page.keyboard.press("o")
    expect(page.locator(MARK)).to_have_text("p * bits")


def test_pointing_lights_the_sources_and_a_click_says_what_is_missing(saved):
    page = saved(traced(traces.entropy))
    point, before = grid_point(grid(page, 2), (0, 0)), count_colour(grid(page, 0), "accent")
    grid(page, 2).hover(position=point)
    expect(page.locator(".tv-dbg-reading")).to_contain_text("[0, 0] = -0.5")
    assert count_colour(grid(page, 0), "accent") > before + 50
    grid(page, 2).click(position=point)
    expect(page.locator(".tv-dbg-problem")).to_contain_text("holds only the steps that are listed")


def test_each_origin_has_its_own_path(saved):
    page = saved(traced(traces.two_faults))
    page.locator(".tv-dbg-origin").last.click()
    expect(page.locator(MARK)).to_have_text("np.arccos(x / 3)")
    expect(page.locator(ROWS, has_text="np.sqrt")).to_have_count(0)


def test_a_long_path_keeps_its_birth(saved):
    page = saved(traced(traces.diverging, 400))
    expect(page.locator(MARK)).to_have_text("e / total")
    page.keyboard.press("Tab")
    page.locator(".tv-dbg-hop").first.click()
    expect(page.locator(MARK)).to_have_text("z + rise + 0 * p")


@pytest.mark.parametrize(
    ("program", "words", "marked"),
    [
        (traces.mismatched, "The run stopped", "b @ a"),
        (traces.accidental, "No NaN", "guess - target"),
    ],
)
def test_a_run_with_no_origin(saved, program, words, marked):
    page = saved(traced(program))
    expect(page.locator(VERDICT)).to_contain_text(words)
    expect(page.locator(MARK)).to_have_text(marked)


def test_a_run_with_no_steps(saved):
    expect(saved(traced(lambda: None)).locator(VERDICT)).to_contain_text("after 0 ops")


def test_source_stays_text(saved):
    markup = "</script><img src=x onerror=alert(1)>"
    page = saved(traced_source(f"np.log(np.array([-1.0]) * len('{markup}'))"))
    expect(page.locator(MARK)).to_contain_text(markup)
    assert not page.locator("img").count()
