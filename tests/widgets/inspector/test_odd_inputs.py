"""Every awkward input draws, as a widget and as a still, or is clearly refused."""

import numpy as np
import pytest

import tensorviz as tv
from tensorviz.widgets.render.wire import unpack
from tests.browser.chromium import count_colour
from tests.core.odd_inputs import CASES, FLAT_REFERENCE
from tests.widgets.pictures import colour_count


@pytest.mark.parametrize("name", CASES)
def test_still_and_values(name):
    value, reference = CASES[name]()
    if reference is None:
        for present in (tv.show, tv.plot, tv.Inspector):
            with pytest.raises(tv.TensorvizError):
                present(value)
        return
    inspector = tv.Inspector(value)
    figure = tv.plot(inspector)
    if reference.size and name not in FLAT_REFERENCE:
        shown = reference[inspector.index]
        assert (colour_count(figure, "nan") > 0) == np.isnan(shown).any()
        assert (colour_count(figure, "neginf") > 0) == (shown == -np.inf).any()
        (plane,) = unpack(inspector._state)["frame"]["planes"]
        assert_same_values(plane["cells"]["texts"] or texts_by_zooming(inspector), shown.ravel())
    else:
        assert figure.axes or not np.prod(np.shape(value))
        figure.canvas.draw()
    for option in ("log", "robust", "shared"):
        inspector.answer("colour", {option: option == "log"})
    inspector.close()


def texts_by_zooming(inspector):
    """Read a long vector by zooming in on one stretch after another."""
    texts = []
    for start in range(0, inspector.presenter.view.shape[0], 256):
        inspector.index = slice(start, start + 256)
        texts += unpack(inspector._state)["frame"]["planes"][0]["cells"]["texts"]
    return texts


def assert_same_values(texts, expected):
    if expected.dtype.kind in "iu":
        assert [int({"True": 1, "False": 0}.get(text, text)) for text in texts] == expected.tolist()
    else:
        read = np.array([complex(text) for text in texts])
        # A float32 is written with the digits that give it back as a float32.
        np.testing.assert_allclose(read.real, expected.real, rtol=1e-7, atol=1e-45)
        np.testing.assert_allclose(read.imag, expected.imag, rtol=1e-7)


def test_every_accepted_input_draws_in_the_browser(mount):
    view = mount(tv.Inspector(0))
    page = view.page
    for name, build in CASES.items():
        value, reference = build()
        if reference is None:
            continue
        inspector = tv.Inspector(value, name=name)
        view.replace(inspector)
        assert page.locator(".tv-header b").inner_text() == name
        canvas = page.locator(".tv-stage canvas").first
        assert canvas.is_visible() == (name != "empty")
        if name not in {"empty", *FLAT_REFERENCE}:
            has_nan = np.isnan(reference[inspector.index]).any()
            assert (count_colour(canvas, "nan") > 0) == has_nan, name
        assert not page.errors, name
