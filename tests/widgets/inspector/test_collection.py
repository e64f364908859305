"""The table of a collection or a model."""

import numpy as np
import pytest
import torch
from matplotlib.text import Text
from playwright.sync_api import expect

import tensorviz as tv
from tensorviz.widgets.inspector.collection import Collection
from tensorviz.widgets.render.wire import unpack
from tensorviz.widgets.show import widget_of
from tests.widgets.pictures import pixels_of

HOSTILE = "<img src=x onerror=alert(1)> $x_$"


def test_a_model_lists_its_gradients_and_the_bad_ones_first(capsys):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    model(torch.ones(4, 3)).sum().backward()
    model[1].bias.grad[1] = torch.nan
    tv.show(model)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("model: 11 tensors")
    assert lines[0].endswith("1 with NaN or Inf")
    assert lines[1].startswith("! 1.bias.grad")
    assert "[1]" in lines[2]


def test_cycles_and_other_leaves_do_not_spoil_the_table():
    tree = {HOSTILE: np.ones(3), "note": "text", "meta": torch.ones(2, device="meta")}
    tree["again"] = tree
    widget = widget_of(Collection(tree))
    rows = unpack(widget._state)["rows"]
    assert [(row["path"], "remark" in row) for row in rows] == [
        (HOSTILE, False),
        ("note", True),
        ("meta", True),
    ]
    assert pixels_of(tv.plot(tree)).std() > 0
    widget.close()


def test_an_empty_collection_says_so(capsys):
    tv.show({})
    assert "0 tensors" in capsys.readouterr().out


@pytest.fixture
def weights():
    weights = {f"layer{i}": np.full((2, 3), i + 1.0) for i in range(1000)}
    weights["layer700"][1, 2] = np.nan
    weights["layer30"][0, 0] = -np.inf
    return weights | {HOSTILE: "text"}


def test_a_thousand_tensors_scroll_sort_and_filter(mount, weights):
    page = mount(widget_of(Collection(weights))).page
    names = page.locator(".tv-table-rows .tv-table-row > :first-child")
    assert names.all_inner_texts()[:3] == ["layer700", "layer30", "layer0"]
    assert names.count() < 40

    page.get_by_role("table").evaluate("table => table.scrollTop = 1e6")
    expect(names.last).to_have_text(HOSTILE)
    page.get_by_role("columnheader", name="max").click()
    expect(names.first).to_have_text("layer999")
    page.get_by_role("columnheader", name="name").click()
    page.get_by_label("Filter").fill("LAYER70")
    expect(names).to_have_text(["layer70", *(f"layer70{i}" for i in range(10))])
    page.get_by_role("button", name="only NaN or Inf").click()
    expect(names).to_have_text(["layer700"])
    assert not page.locator("img").count()


def test_a_click_opens_a_tensor_and_notices_a_change(mount, weights):
    page = mount(widget_of(Collection(weights))).page
    page.get_by_text("layer700").click()
    page.get_by_role("button", name="next NaN").click()
    expect(page.locator(".tv-readout")).to_have_text("layer700[1, 2] = nan")

    weights["layer0"][0, 1] = np.nan
    page.get_by_text("layer0", exact=True).click()
    expect(page.locator(".tv-notice").first).to_contain_text("have changed")
    expect(page.locator(".tv-header").first).to_contain_text("2 with NaN")
    expect(page.locator(".tv-findings")).to_contain_text("NaN at [0, 1]")


LONG = "transformer.h.10.attn.c_attn.weight"


@pytest.mark.parametrize(("width", "shortened"), [(600, [LONG]), (1000, [])])
def test_only_names_give_way_in_a_narrow_table(mount, width, shortened):
    tensors = {LONG: np.ones((1, 12, 10, 100)), "mask": np.repeat([np.nan, -np.inf], 1000)}
    page = mount(widget_of(Collection(tensors)), width=width).page
    expect(page.locator(".tv-header")).to_contain_text("14,000 elements")
    cells = page.locator(".tv-table-row > *")
    cut = "cells => cells.filter(c => c.scrollWidth > c.clientWidth).map(c => c.textContent)"
    assert (cells.count(), cells.evaluate_all(cut)) == (30, shortened)


def test_a_models_histograms_are_in_sight_in_a_small_window(mount):
    weights = {f"{LONG}{i}": np.linspace(-1.234e-4, 1e-5, 6912).reshape(768, 9) for i in range(20)}
    page = mount(widget_of(Collection(weights)), width=820).page
    expect(page.locator(".tv-table-bars").first).to_be_in_viewport(ratio=1)
    assert page.locator(".tv-table").evaluate("table => table.scrollWidth <= table.clientWidth")


def test_the_still_has_whole_names_and_shapes():
    figure = tv.plot({LONG: np.ones((1, 1, 12, 100, 10, 10))})
    assert any(
        LONG in (text := t.get_text()) and "×100×10×10 " in text for t in figure.findobj(Text)
    )
