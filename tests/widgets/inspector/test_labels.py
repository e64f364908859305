"""Labels for the positions of an axis, such as the tokens of an attention map."""

import numpy as np
import pandas as pd
import pytest
import torch
from playwright.sync_api import expect

import tensorviz as tv

TOKENS = ["The", " cat", "<b>"]
ATTENTION = np.arange(18.0).reshape(2, 3, 3)


def test_labels_reach_the_rulers_the_facets_and_the_readout(mount):
    labels = {"query": TOKENS, -1: torch.tensor([7, 8, 9]), 0: ("left", "right")}
    inspector = tv.Inspector(ATTENTION, "head query key", labels=labels, facet="head")
    written = {text.get_text() for text in tv.plot(inspector).texts}
    assert written >= {*TOKENS, "7", "8", "9", "left", "right"}
    page = mount(inspector).page
    inspector.selected = (1, 2, 0)
    expect(page.locator(".tv-readout")).to_contain_text("15.0 · head=right · query=<b> · key=7")


def test_labels_go_by_position_and_leave_the_other_axes_their_own():
    table = pd.DataFrame(np.eye(2), index=["u", "v"], columns=["p", "q"])
    figure = tv.plot(table, labels={0: pd.Series(["x", "y"], index=[1, 0])}, index="[1:, :]")
    assert {text.get_text() for text in figure.texts} & set("uvpqxy") == set("pqy")


def test_a_comparison_takes_labels():
    figure = tv.plot(tv.compare(ATTENTION, -ATTENTION), labels={1: TOKENS})
    assert {text.get_text() for text in figure.texts} >= set(TOKENS)


@pytest.mark.parametrize(
    ("labels", "error", "words"),
    [
        (TOKENS, TypeError, "which axes"),
        ({0: TOKENS}, ValueError, "Give 2, one for each"),
        ({1: set(TOKENS)}, TypeError, "Give a list"),
        ({1: None}, TypeError, "Give a list"),
        ({1: np.array(3)}, TypeError, "Give a list"),
        ({"query": TOKENS}, ValueError, "axis named 'query'"),
        ({3: TOKENS}, tv.TensorvizError, "axis 3"),
    ],
)
def test_labels_that_do_not_fit_are_refused(labels, error, words):
    with pytest.raises(error, match=words) as raised:
        tv.show(ATTENTION, labels=labels)
    assert isinstance(raised.value, tv.TensorvizError)
