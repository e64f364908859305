"""The grid that needs no kernel, on a canvas and in matplotlib."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tensorviz.widgets.render import bundle
from tensorviz.widgets.render.cells import LEVELS
from tensorviz.widgets.render.figures import TOKENS, new_figure, paint, pixel_axes
from tensorviz.widgets.render.grid import grid_of
from tests.browser.chromium import count_colour, grid_point, pixel
from tests.widgets.pictures import colour_count, rgb

DEMO = """
import { h } from "./dom.js";
import { createGrid } from "./grid.js";

export function mount(root, { state, ask, signal }) {
  const out = h("output");
  const grid = createGrid(state.grid, {
    signal,
    title: state.title,
    plain: true,
    onHover: (index) => (out.textContent = index ? `${index}=${grid.value(index).text}` : ""),
    onClick(index) {
      grid.highlight([{ indices: [index, [99, 99, 99, 99]], fill: "#cfdffd" }]);
      ask("more").catch(() => {});
    },
  });
  root.append(grid.element, out);
}
"""
HOSTILE = "</script></title><img src=x onerror=alert(1)>"


def test_a_window_holds_the_element_asked_for():
    x = np.arange(3 * 50 * 60).reshape(3, 50, 60)
    grid = grid_of(x, around=(2, 49, 30), most=(6, 8))
    assert (grid.start, grid.size) == ((2, 44, 26), (1, 6, 8))
    assert grid.cells.texts == [str(value) for value in x[2, 44:, 26:34].flat]


@pytest.mark.parametrize("shape", [(), (3,), (0, 4), (2, 3), (2, 2, 3), (2, 2, 2, 3), (2,) * 6])
def test_every_rank_draws_in_matplotlib(shape):
    x = np.ones(shape)
    x.flat[:1] = np.nan
    figure = new_figure(300, 300)
    grid = grid_of(x)
    colours = paint(grid.cells, plain=True)
    colours.reshape(-1, 3)[-1:] = list(bytes.fromhex(TOKENS["tint-1"][1:]))
    grid.draw(pixel_axes(figure), (5, 5), 40, colours, np.zeros(grid.size, bool))
    assert (colour_count(figure, "tint-1") > 100) == (x.size > 0)
    assert (colour_count(figure, "nan") > 100) == (x.size > 1)


def test_a_saved_page_works_with_no_kernel_or_network(open_page, tmp_path, monkeypatch):
    read = bundle._read
    monkeypatch.setattr(
        bundle, "_read", lambda name: DEMO if name == "render/demo.js" else read(name)
    )
    x = np.arange(2 * 2 * 3 * 40.0).reshape(2, 2, 3, 40) + 0.1
    x[1, 0, 2, 30] = np.nan
    state = {"grid": grid_of(x, around=(0, 0, 0, 30)).payload(), "title": HOSTILE}
    file = tmp_path / "page.html"
    file.write_text(bundle.standalone_page("render/demo.js", state, HOSTILE), "utf-8")

    page = open_page(offline=True)
    page.goto(file.as_uri())
    canvas = page.locator("canvas")
    point = grid_point(canvas, (1, 1, 0, 27))
    canvas.click(position=point)
    expect(page.locator("output")).to_have_text(f"1,1,0,27={x[1, 1, 0, 27]}")
    assert pixel(canvas, point["x"] - 12, point["y"] - 12) == rgb("tint-0")
    assert count_colour(canvas, "nan") > 500
    expect(page.locator(".tv-status")).to_contain_text("needs a running kernel")
    expect(page.locator(".tv-grid")).to_contain_text(HOSTILE)
    assert page.title() == HOSTILE
    assert not page.locator("img").count()


@pytest.mark.parametrize("sign", [1, -1])
def test_depth_of_colour_is_in_proportion_to_size(sign):
    x = sign * np.array([0.32, 0.36, 0.18])
    for grid in grid_of(x), grid_of(x, None, (10,), robust=False):
        depth = grid.cells.levels / (LEVELS - 1)
        assert (depth if sign > 0 else 1 - depth) == pytest.approx(abs(x) / 0.36, abs=0.01)
