"""Shape errors: the axes that are marked, and fixes that really run."""

import re

import numpy as np
import pytest

import tensorviz as tv
from tests.widgets.explainer.teaching import A, failing, said, scene_of


def fixes(scene):
    """Give each suggested expression, and the shape that is promised for it."""
    found = re.findall(r"Try `(.*?)`: .*? gives (\(.*?\))", said(scene))
    return [(source, eval(shape)) for source, shape in found]


def clashing(scene):
    return [[i for i, style in enumerate(p["styles"]) if style == "clash"] for p in scene["inputs"]]


@pytest.mark.parametrize(
    ("program", "shapes", "axes", "fix"),
    [
        (lambda a, b: a + b, [(2, 3), (2,)], [[1], [0]], "a + b[:, None]"),
        (lambda a, b: a * (b + 1), [(2, 3), (3, 2)], [[1], [1]], "a * ((b + 1).T)"),
        (lambda a, b: a - b, [(3,), (4,)], [[0], [0]], "a - b[:, None]"),
        (lambda a, b: a / b, [(2, 3, 4), (2, 4)], [[1], [0]], "a / b[:, None]"),
        (lambda a, b: a @ a, [(2, 3), ()], [[1], [0]], "a @ a.T"),
        (lambda a, b: a @ b, [(5, 2, 3), (5, 4, 3)], [[2], [1]], "a @ b.mT"),
        (lambda a, b: a @ b, [(3, 1), (3, 4)], [[1], [0]], "a.T @ b"),
        (lambda a, b: a.dot(b), [(3, 2), (3,)], [[1], [0]], "a.T.dot(b)"),
        (
            lambda a, b: np.einsum("ij,jk", a, b),
            [(2, 3), (4, 3)],
            [[1], [0]],
            'np.einsum("ij,jk", a, b.T)',
        ),
        (
            lambda a, b: np.tensordot(a, b, 1),
            [(2, 3), (4, 3)],
            [[1], [0]],
            "np.tensordot(a, b.T, 1)",
        ),
        (
            lambda a, b: np.concatenate([a, b]),
            [(2, 3), (3, 5)],
            [[1], [1]],
            "np.concatenate([a, b.T])",
        ),
        (
            lambda a, b: np.concatenate([a, b], axis=1),
            [(2, 3), (2,)],
            [[], []],
            "np.concatenate([a, b[:, None]], axis=1)",
        ),
    ],
)
def test_the_clash_and_its_fix(program, shapes, axes, fix):
    a, b = map(np.ones, shapes)
    scene = scene_of(failing(program, a, b))
    assert clashing(scene) == axes
    assert fixes(scene)[0][0] == fix
    for source, shape in fixes(scene):
        assert eval(source).shape == shape


def add_in_place(a, b):
    a += b


def assign(a, b):
    a[0] = b


OPS = [
    lambda a, b: a + b,
    lambda a, b: a @ b,
    lambda a, b: np.dot(a, b),
    lambda a, b: np.where(a > 0, b, 0),
    lambda a, b: np.einsum("ij,jk->ik", a, b),
    lambda a, b: np.tensordot(a, b, axes=1),
    lambda a, b: np.concatenate([a, b], -1),
    lambda a, b: np.stack([a, b]),
    lambda a, b: np.hstack([a, b]),
    lambda a, b: np.vstack([a, b]),
    lambda a, b: np.stack([a, b], axis=-1),
    add_in_place,
    assign,
]


@pytest.mark.parametrize("op", OPS)
def test_every_suggested_fix_runs(op):
    rng, tried = np.random.default_rng(0), 0
    for _ in range(120):
        a, b = (np.ones(rng.integers(1, 4, rng.integers(1, 4))) for _ in "ab")
        try:
            tv.trace(op, a.copy(), b)
        except (ValueError, IndexError) as error:
            for source, shape in fixes(scene_of(error.tensorviz_trace)):
                scope = {"a": a.copy(), "b": b, "np": np}
                exec(
                    f"{source}; out = a" if op in (add_in_place, assign) else f"out = {source}",
                    scope,
                )
                assert scope["out"].shape == shape, (source, a.shape, b.shape)
                tried += 1
    assert tried


def test_it_admits_to_having_no_fix():
    assert "No transpose or new axis" in said(scene_of(failing(np.matmul, A, np.ones((5, 5)))))


def test_a_reshape_that_does_not_fit():
    text = said(scene_of(failing(lambda: A.reshape(2, 4))))
    assert "`A` has 6 elements, but shape (2, 4) holds 8. Try the shape `(2, 3)`" in text


def test_another_error_is_not_blamed_on_shapes():
    assert "raised an error" in said(scene_of(failing(lambda: A**-A)))


def test_the_lesson_comes_first_and_the_exception_goes_on(capsys):
    with pytest.raises(ValueError, match="matmul"):
        tv.explain(lambda a: a @ a, A)
    assert "Try `a @ a.T`" in capsys.readouterr().out


def test_a_lesson_opens_on_an_accidental_broadcast():
    explainer = tv.Explainer(tv.trace(lambda: ((A[:, :1] - A[:, 1]) ** 2).mean()))
    assert explainer.step == 2
    assert "(2, 1) and (2,) broadcast to (2, 2)" in repr(explainer)
    explainer.close()
