"""`show` outside a notebook, `plot`, and the plumbing under every widget."""

import base64
import io
import subprocess
import sys
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest
import torch
from matplotlib.text import Text

import tensorviz as tv
from tensorviz.widgets.inspector.presenter import InspectorPresenter
from tensorviz.widgets.render.bundle import STATIC, bundle
from tensorviz.widgets.render.figures import new_figure, to_png, write
from tensorviz.widgets.render.glyph_cache import QuickText
from tensorviz.widgets.render.wire import pack, unpack
from tests.browser.chromium import find_chromium
from tests.widgets.pictures import colour_count, pixels_of


def test_a_terminal_gets_text_under_the_callers_name(capsys):
    weights = {"w": np.array([[1, np.nan], [2, 3]])}
    assert tv.show(weights["w"]) is None
    tv.show(weights["w"] * 2, name="doubled")
    tv.show(weights["w"] + 1)
    lines = capsys.readouterr().out.splitlines()
    assert lines[:2] == [f"weights['w']: {tv.summary(weights['w'])}", "  NaN at [0, 1]"]
    assert [line.split(":")[0] for line in lines[2::2]] == ["doubled", "(weights['w'] + 1)"]


def test_small_tensors_load_only_what_they_need():
    script = """
import sys, numpy as np, tensorviz as tv
loaded = lambda: sorted({"numba", "matplotlib", "ipywidgets", "torch"} & set(sys.modules))
tv.show(np.eye(100))
assert loaded() == [], loaded()
tv.Inspector(np.eye(100))
assert loaded() == ["ipywidgets"], loaded()
tv.plot(np.eye(100))
assert "numba" not in sys.modules and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-X", "utf8", "-c", script], check=True, stdout=subprocess.PIPE)


@pytest.mark.parametrize(
    ("obj", "options", "cause"),
    [
        ("text", {}, "a string"),
        (None, {}, "NoneType"),
        ([[1, 2], [3]], {}, "ragged|length"),
        (["a", "b"], {}, "no tensor"),
        (np.ones((2, 2)), {"names": ["one"]}, "Give 2 names"),
        (np.ones((2, 2)), {"colour": "red"}, "options are: names, name, labels"),
        (np.ones((2, 2)), {"image": True}, "last axis of 3 or 4"),
        (np.ones((2, 2, 2)), {"facet": 2}, "two other axes"),
        ({"a": np.ones(2)}, {"names": ["one"]}, "names"),
    ],
)
@pytest.mark.parametrize("function", [tv.show, tv.plot])
def test_bad_input_names_its_cause(function, obj, options, cause):
    with pytest.raises(tv.TensorvizError, match=cause):
        function(obj, **options)


def test_the_still_of_one_nan_shows_it_names_it_and_is_small():
    x = np.random.default_rng(0).standard_normal((4096, 4096), dtype=np.float32)
    x[1234, 3210] = np.nan
    inspector = tv.Inspector(x)
    figure = tv.plot(inspector)
    assert colour_count(figure, "nan") > 50
    assert any("NaN at [1234, 3210]" in text.get_text() for text in figure.texts)
    # Some tools save the widget's state beside the still.
    assert len(base64.b64encode(to_png(figure) + inspector._state)) + len(inspector._esm) < 280_000
    inspector.close()


@pytest.mark.parametrize("shape", [(1000, 400), (30, 440), (9000, 200), (12, 100, 104)])
def test_the_still_drops_no_column_of_nans(shape):
    for column in (0, 1, 53, 54, 55, -1):
        x = np.ones(shape, np.float32)
        x[..., column] = np.nan
        assert colour_count(tv.plot(x, index=...), "nan") > 100, column


@pytest.mark.parametrize("kind", ["png", "pdf", "svg"])
def test_a_figure_saves_with_its_names_as_text(kind):
    names = ("$x_$", r"<img onerror=\frac>")
    figure = tv.plot(np.eye(3), names, name="$\\bad{$")
    figure.savefig(file := io.BytesIO(), format=kind, dpi=200, bbox_inches="tight")
    assert file.tell() > 1000
    assert set(names) <= {text.get_text() for text in figure.findobj(Text)}


@pytest.mark.parametrize("align", ["left", "center", "right"])
def test_quick_text_looks_like_matplotlibs(align):
    inks = []
    for kind in (QuickText, Text):
        figure = new_figure(400, 40)
        write(figure, 200, 25, "Wg[12, :] = -0.5 ≥ ▲|_", size=10, ha=align).__class__ = kind
        ink = 255.0 - pixels_of(figure).mean(axis=-1)
        rows, columns = np.indices(ink.shape)
        inks.append([np.average(rows, weights=ink), np.average(columns, weights=ink), ink.mean()])
    np.testing.assert_allclose(*inks, atol=1.5)
    assert inks[0][2] == pytest.approx(inks[1][2], rel=0.05)


def test_a_figure_for_a_paper_can_leave_out_the_caption():
    def words(**options):
        return [text.get_text() for text in tv.plot(np.eye(2), name="w", **options).texts]

    assert "w[:, :]" in words()
    assert not [text for text in words(caption=False) if text.islower()]


def test_the_still_ignores_the_users_style():
    x = np.arange(12.0).reshape(3, 4)
    expected = pixels_of(tv.plot(x))
    style = {"text.color": "w", "axes.grid": True, "image.origin": "lower", "figure.dpi": 50}
    with mpl.rc_context(style | {"text.usetex": True, "figure.constrained_layout.use": True}):
        np.testing.assert_array_equal(pixels_of(tv.plot(x)), expected)


def test_names_that_the_font_lacks_raise_no_warning():
    assert to_png(tv.plot(np.eye(2), ("行", "列")))


def test_looking_changes_nothing():
    x = torch.ones(3, 4, requires_grad=True)
    buffer = torch.ones(2000, 1000)
    for tensor in (x, buffer):
        inspector = tv.Inspector(tensor)
        tv.plot(inspector)
        assert tensor._version == 0
    assert x.grad is None
    # Storage that NumPy has been given can no longer grow.
    buffer.resize_(3000, 1000).fill_(2)
    inspector.index = np.s_[:2, :2]
    assert unpack(inspector._state)["frame"]["planes"][0]["cells"]["texts"] == ["2.0"] * 4
    inspector.close()


def test_messages_keep_arrays_and_refuse_what_the_page_would_round():
    sent = {"a": np.arange(3, dtype=np.uint8), "b": [np.array([[np.nan, 1e300]], ">f8").T]}
    np.testing.assert_equal(unpack(pack(sent)), {"a": sent["a"], "b": [sent["b"][0].ravel()]})
    with pytest.raises(TypeError, match="int64"):
        pack(np.arange(3, dtype=np.int64))


def test_the_page_reaches_only_the_marked_methods():
    with pytest.raises(tv.TensorvizError, match="no request named 'figure'"):
        InspectorPresenter(1).answer("figure", {})


def test_a_widget_sends_only_the_modules_that_it_needs():
    grid, inspector, table = "render/grid.js", "inspector/inspector.js", "inspector/collection.js"
    assert len(bundle(grid)) < len(bundle(inspector)) < len(bundle(table))


def test_no_module_parses_text_as_html():
    sources = [file.read_text("utf-8") for file in STATIC.rglob("*.js")]
    assert len(sources) > 5
    assert not [source for source in sources if "innerHTML" in source or "AdjacentHTML" in source]


def test_a_missing_browser_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORVIZ_CHROMIUM", str(tmp_path / "missing"))
    with pytest.raises(FileNotFoundError, match="playwright install"):
        find_chromium()


@pytest.mark.parametrize("second", [np.eye(2), torch.ones(2, 2), [1.0, 2.0]])
def test_a_second_tensor_is_not_taken_for_axis_names(second):
    with pytest.raises(TypeError, match=r"tv\.compare\(a, b\).*tv\.show\(\[a, b\]\)"):
        tv.show(np.eye(2), second)


@pytest.mark.parametrize("names", [("row", 1), (b"a", b"b"), object()])
def test_axis_names_are_strings_or_none(names):
    with pytest.raises(TypeError, match="strings or None"):
        tv.show(np.eye(2), names)


def test_axis_names_may_be_an_array_of_strings(capsys):
    tv.show(np.eye(2), np.array(["row", "column"]))
    assert "row 2 × column 2" in capsys.readouterr().out


@pytest.mark.parametrize("path", ["model.pt", Path("model.pt")])
def test_a_path_is_sent_to_load(path):
    with pytest.raises(TypeError, match=r"tv\.show\(tv\.load\('model\.pt'\)\)"):
        tv.show(path)
