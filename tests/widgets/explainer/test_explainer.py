"""The public names, without a browser."""

import io
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tensorviz as tv
from tensorviz.widgets.explainer.presenter import ExplainerPresenter
from tests.widgets.explainer.teaching import BIAS, A, B, dense, failing, formula, scene_of, traced


@pytest.fixture
def explainer():
    explainer = tv.Explainer(traced(dense, A, B, BIAS))
    yield explainer
    explainer.close()


def written(figure):
    return "\n".join(text.get_text() for text in figure.texts)


def test_outside_a_notebook_the_lesson_is_text(capsys):
    assert tv.explain(dense, A, B, bias=BIAS) is None
    text = capsys.readouterr().out
    assert "out[1, 2] = 4·2 + 5·1 + 6·3 = 31" in text
    assert "out[1, 2] = 31 + 30 = 61" in text


def test_code_without_tensors(capsys):
    tv.explain(lambda: "text")
    assert capsys.readouterr().out == "This code ran no tensor ops.\n"
    assert "no tensor ops" in written(tv.plot(tv.Explainer(tv.trace(lambda: 1))))


def test_traits_take_any_spelling_and_give_the_normal_one(explainer):
    explainer.selected, explainer.predict = [-1, 0], True
    assert (explainer.selected, explainer.predict) == ((1, 0), "shape")
    explainer.step = -1
    assert (explainer.step, explainer.selected) == (1, None)


@pytest.mark.parametrize(
    ("trait", "value", "kind"),
    [
        ("step", 2, IndexError),
        ("step", "last", TypeError),
        ("selected", (2, 0), IndexError),
        ("predict", "size", ValueError),
    ],
)
def test_a_bad_trait_is_refused(explainer, trait, value, kind):
    before = getattr(explainer, trait)
    with pytest.raises(kind) as caught:
        setattr(explainer, trait, value)
    assert isinstance(caught.value, tv.TensorvizError)
    assert getattr(explainer, trait) == before


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tv.explain(A), "Pass the function"),
        (lambda: tv.Explainer(A), "made from a trace"),
        (lambda: tv.Explainer(tv.trace(np.exp, A), stop=1), "Its options are"),
        (lambda: tv.explain(dense, A, B, BIAS, names={"x": "i j"}), "a, b"),
        (lambda: tv.explain(dense, A, B, BIAS, names={"a": "i"}), "one name for each axis"),
        (lambda: tv.explain(dense, A, B, BIAS, names=("i", "j")), "maps variables"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(tv.TensorvizError, match=words):
        call()


def test_plot_draws_the_step_and_the_element_on_show(explainer):
    explainer.step, explainer.selected = 1, (0, 3)
    figure = tv.plot(explainer)
    assert len(figure.axes[0].images) == 3
    assert "step 2 of 2" in written(figure)
    assert "out[0, 3]" in written(figure)
    figure.savefig(io.BytesIO(), format="svg")


def test_plot_takes_a_step():
    assert "out[0, 1]" in written(tv.plot(traced(dense, A, B, BIAS).steps[1], selected=(0, 1)))
    assert "a @ a.T" in written(tv.plot(failing(lambda a: a @ a, A).failed))


def test_a_question_keeps_its_answer_out_of_the_still_and_the_text(explainer):
    explainer.predict = "shape"
    assert len(tv.plot(explainer).axes[0].images) == 2
    for text in (written(tv.plot(explainer)), repr(explainer)):
        assert "What is the shape of out?" in text
        assert "(2, 4)" not in text


def test_the_manual_runs(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs/teaching.md").read_text("utf-8")
    script = tmp_path / "manual.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), "utf-8")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))["lesson"].close()
    assert {"dense.html", "bias.svg", "product.png"} < {path.name for path in tmp_path.iterdir()}


def test_a_lesson_opens_past_its_literals():
    def doubled():
        return np.array([[0.0, 1], [2, 3]]) * np.ones(2)

    trace = traced(doubled)
    assert trace.steps[ExplainerPresenter(trace).number].op == "multiply"
    assert formula(scene_of(trace, 0), 1, 0).endswith("[1, 0] = 2")
    assert formula(scene_of(trace, 0), 1, 0).count("=") == 1
    assert ExplainerPresenter(traced(lambda: np.ones(2))).number == 0


@pytest.mark.parametrize("name", ["lesson.pdf", "lesson"])
def test_a_lesson_is_saved_only_as_html(explainer, tmp_path, name):
    with pytest.raises(ValueError, match=r"\.html.*tv\.plot"):
        explainer.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_one_step_is_singular():
    with pytest.raises(IndexError, match=r"has 1 step\."):
        tv.Explainer(traced(np.exp, A), step=4)


def test_none_is_no_step():
    explainer = tv.Explainer(tv.trace(np.exp, np.ones(2)))
    with pytest.raises(TypeError, match="given by its number"):
        explainer.step = None
    assert explainer.step == 0
    explainer.close()
