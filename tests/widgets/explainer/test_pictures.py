"""The picture and the sentences of each family."""

import numpy as np
import pytest

import tensorviz as tv
from tensorviz.widgets.explainer.presenter import ExplainerPresenter
from tensorviz.widgets.explainer.provenance import Provenance
from tensorviz.widgets.render.figures import to_png
from tests.widgets.explainer.teaching import BIAS, A, B, dense, said, scene_of, traced, words

X = np.arange(24).reshape(2, 3, 4)


def overwrite():
    y = A.copy()
    y[0] = 9


@pytest.mark.parametrize(
    ("program", "sentence"),
    [
        (lambda: A @ B, "(2, 3) @ (3, 4) → (2, 4): the shared axis of length 3 is summed away."),
        (
            lambda: np.tensordot(X, B),
            "axes of lengths 3 and 4 are summed away. As an einsum, this is `ijk,jk->i`",
        ),
        (lambda: np.einsum("pq,qr->p", A, B), "axes `q` and `r` are missing from the result"),
        (lambda: X + BIAS, "`BIAS` is repeated along 2 new axes"),
        (lambda: A + A[:, :1], "`A[:, :1]` is repeated along its axis 1."),
        (lambda: np.sqrt(A - 2), "A NaN is born here."),
        (
            lambda: X.sum((0, -1)),
            "axes 0 and 2 collapse and are gone. "
            "With `keepdims` the same numbers would have shape (1, 3, 1)",
        ),
        (
            lambda: X.sum(1, keepdims=True),
            "Without `keepdims` the same numbers would have shape (2, 4)",
        ),
        (lambda: X.cumsum(-1), "along axis 2 each element takes in all before it"),
        (lambda: A.reshape(3, 2, order="F"), "first axis fastest. A copy"),
        (lambda: A.T, "A view: it shares the memory of `A`. Strides, in elements: (3, 1) → (1, 3)"),
        (
            lambda: A.T[::-2],
            "A view: it shares the memory of `A.T`. Strides, in elements: (1, 3) → (-2, 3)",
        ),
        (lambda: A.T.reshape(-1), "A copy"),
        (
            lambda: A[:, [0, 2]],
            "index arrays pick elements one by one, and give the result their own shape. A copy",
        ),
        (lambda: np.broadcast_to(BIAS, (2, 4)), "(1,) → (0, 1)"),
        (overwrite, "In place: `y` changes"),
        (lambda: np.stack([A, A]), "stacked along a new axis"),
        (lambda: np.convolve(BIAS, [1, 2, 1]), "stride 1, padding 2 and dilation 1"),
        (lambda: np.convolve(BIAS, [1, 2], "same"), "padding 1 before and 0 after"),
        (lambda: np.ones(3), "a new tensor"),
    ],
)
def test_sentence(program, sentence):
    assert sentence in said(scene_of(traced(program)))


def test_stretched_copies_are_faint_and_stand_for_the_same_elements():
    _, bias = scene_of(traced(dense, A, B, BIAS))["inputs"]
    assert bias["window"]["flats"].tolist() == [0, 1, 2, 3] * 2
    assert bias["window"]["faint"].tolist() == [0] * 4 + [1] * 4
    assert bias["bare"]["grid"]["shape"] == [4]


def test_paired_axes_share_a_colour():
    scene = scene_of(traced(np.matmul, A, B))
    (i, k), (shared, j) = (panel["styles"] for panel in scene["inputs"])
    assert k == shared
    assert scene["result"]["styles"] == [i, j]
    assert len({i, j, k}) == 3


def test_elements_keep_their_colour_from_step_to_step():
    trace = traced(lambda: X.transpose(2, 0, 1).reshape(4, 6)[::-1])
    original = np.array(scene_of(trace, 0)["inputs"][0]["fills"])
    assert len(set(original)) == X.size
    assert scene_of(trace)["result"]["fills"] == original[trace.result.ravel()].tolist()


def test_a_window_is_framed_with_its_padding():
    scene = scene_of(traced(lambda: np.convolve(BIAS, [1, 2, 1], "same")))
    assert scene["inputs"][0]["window"]["flats"].tolist() == [-1, 0, 1, 2, 3, -1]
    assert scene["readings"]["0"]["frames"][0] == [0, 1, 2]
    assert scene["readings"]["0"]["sources"][0] == [0, 1]


def test_axis_names_follow_the_ops():
    trace = traced(lambda a, b: (a.T[:, None] * 2).sum(1).T @ b, A, B)
    scene = scene_of(trace, names={"a": "batch feature", "b": (None, "unit")})
    assert scene["inputs"][0]["axes"] == ["batch", "feature"]
    assert scene["result"]["axes"] == ["batch", "unit"]
    named = tv.Tensor(X, names="batch time channel")
    assert scene_of(traced(lambda: named.mean(1)))["result"]["axes"] == ["batch", "channel"]


def test_a_large_tensor_shows_the_window_that_holds_the_answer():
    x = np.arange(600 * 500.0).reshape(600, 500)
    lesson = ExplainerPresenter(traced(lambda: x.T))
    answer = lesson.point(0, 0, 1, 499 * 600 + 300)
    assert answer["reading"]["sources"] == [[300 * 500 + 499]]
    assert 300 * 500 + 499 in answer["windows"][0]["flats"]
    answer = lesson.point(0, 0, 0, 300 * 500 + 499)
    assert (answer["fed"], answer["count"]) == ([499 * 600 + 300], 1)


def test_a_chain_passes_through_a_write_to_a_view():
    def program(a):
        y = a * 1
        y[0][1] = a[1, 2]
        return y.sum(1)

    links = ExplainerPresenter(traced(program, A)).follow(-1, 0, 0)["links"]
    assert (links[-1]["panel"]["label"], links[-1]["lit"]) == ("a", [0, 2, 5])


ODD = [
    np.zeros((0, 3)),
    np.array(2.0),
    np.full((2, 2), np.nan),
    np.array([[np.inf, -np.inf], [1e308, 5e-324]]),
    np.ones((2, 2), np.float16),
    np.ones((2, 2), np.longdouble),
    np.ones((2, 2), ">f4"),
    np.array([[1j, np.nan]]),
    np.array([[True, False]]),
    np.array([[2**64 - 1, 1]], np.uint64),
    np.ones((2, 1, 2, 2, 2)),
    np.ones((50, 3, 40)),
    np.ma.masked_array([[1.0, 2]], [[0, 1]]),
]


@pytest.mark.parametrize("x", ODD, ids=lambda x: f"{x.dtype}{x.shape}")
def test_odd_tensors_are_taught_too(x):
    def program(x):
        y = np.atleast_1d(x * x)
        return (
            y.T,
            y.sum(-1),
            np.split(y, 1)[0][..., :1] + y,
            y.cumsum(),
            np.inner(y, y),
            (y if y.size else y.sum(0)).var(),
        )

    lesson = ExplainerPresenter(traced(program, x), step=1)
    assert "Step 2 of" in lesson.text()
    assert "data:text/javascript" in lesson.html()
    assert to_png(lesson.figure()).startswith(b"\x89PNG")


def test_a_long_run_whose_values_were_dropped():
    def program(x):
        for _ in range(300):
            x = x + 1
        return x

    trace = traced(program, np.ones((20, 20)), memory=2**17)
    assert "not kept" in said(scene_of(trace, 0))
    assert scene_of(trace)["whole"]
    assert "280 more steps" in ExplainerPresenter(trace).text()
    assert len(ExplainerPresenter(trace, -1).state()["steps"]) < 20
    assert to_png(ExplainerPresenter(trace).figure())


def test_a_sum_of_very_many_elements():
    lesson = ExplainerPresenter(traced(lambda x: x.sum(1), np.ones((2, 100_000))))
    reading = lesson.point(0, 0, 1, 1)["reading"]
    assert words(reading["formula"]).endswith("1, … 99991 more …, 1) = 100000")
    assert reading["sources"] == [list(range(100_000, 100_006))]


def test_a_step_with_very_many_operands():
    lesson = ExplainerPresenter(
        traced(lambda rows: np.stack(rows), list(np.arange(300).reshape(100, 3)))
    )
    assert "Only 16 of 100 operands are drawn" in lesson.text()
    assert (
        words(lesson.point(0, 0, 100, 299)["reading"]["formula"])
        == "out[99, 2] = rows[99][2] = 299"
    )
    assert len(lesson.figure().axes[0].images) == 7


def test_axis_names_follow_as_they_do_for_a_tensor():
    def add(x, y):
        return x + y

    x, y = tv.Tensor.ones((2, 3), names=("a", "b")), tv.Tensor.ones((2, 3), names=("c", "b"))
    trace = tv.trace(add, x.array, y.array)
    provenance = Provenance(trace.steps, {"x": x.names, "y": y.names})
    assert provenance.names(trace.steps[0].outputs[0]) == (x + y).names == (None, "b")
