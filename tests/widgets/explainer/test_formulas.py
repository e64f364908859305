"""What a lesson says and lights for each element, against hand-worked cases and planted NaNs."""

import itertools
import math
import re

import numpy as np
import pytest
import scipy.special

from tensorviz.ops import Op, register
from tests.widgets.explainer.teaching import BIAS, A, B, formula, scene_of, traced

F = A.astype(float)
GAPPY = np.array([1, np.nan, 3])
TWICE = register(Op("lesson_twice", invoke=lambda state, x: 2 * x))


@pytest.mark.parametrize(
    ("program", "index", "expected"),
    [
        (lambda: A @ B, (1, 2), "out[1, 2] = 4·2 + 5·1 + 6·3 = 31"),
        (lambda: np.einsum("ij,ji->", A, A.T), (), "out = 1·1 + 2·2 + 3·3 + 4·4 + 5·5 + 6·6 = 91"),
        (lambda: np.outer(A, BIAS), (4, 1), "out[4, 1] = 5·20 = 100"),
        (lambda: B + BIAS, (2, 1), "out[2, 1] = 1 + 20 = 21"),
        (lambda: 1 - (-A), (0, 1), "out[0, 1] = 1 − (-2) = 3"),
        (lambda: (-A) ** 2, (0, 2), "out[0, 2] = (-3) ** 2 = 9"),
        (lambda: A / 3, (0, 0), "out[0, 0] = 1 / 3 ≈ 0.333"),
        (lambda: A > 2, (0, 2), "out[0, 2] = (3 > 2) = True"),
        (lambda: np.where(A > 2, A, -1), (0, 0), "out[0, 0] = where(False, 1, -1) = -1"),
        (lambda: np.exp(F), (0, 0), "out[0, 0] = exp(1) ≈ 2.72"),
        (lambda: (F - 1) / 0, (0, 0), "out[0, 0] = 0 / 0 = nan"),
        (lambda: F * 1j, (0, 1), "out[0, 1] = 2·(0+1j) = (0+2j)"),
        (lambda: A.sum(-2), (1,), "out[1] = 2 + 5 = 7"),
        (lambda: A.mean(1), (1,), "out[1] = (4 + 5 + 6) / 3 = 5"),
        (lambda: A.max(), (), "out = max(1, 2, 3, 4, 5, 6) = 6"),
        (lambda: A.var(0, ddof=1), (0,), "out[0] = ((1 − 2.5)² + (4 − 2.5)²) / 1 = 4.5"),
        (lambda: np.nanmean(GAPPY), (), "out = (1 + 3) / 2 = 2"),
        (lambda: np.linalg.norm(F[:, 0] + [2, 0]), (), "out = √(3² + 4²) = 5"),
        (lambda: A.cumprod(1), (1, 1), "out[1, 1] = 4·5 = 20"),
        (lambda: np.diff(BIAS), (1,), "out[1] = 30 − 20 = 10"),
        (lambda: A.T, (2, 1), "out[2, 1] = A[1, 2] = 6"),
        (lambda: (A + 1)[::-1], (0, 0), "out[0, 0] = (A + 1)[1, 0] = 5"),
        (lambda: np.convolve(BIAS, [1, 2]), (1,), "out[1] = 10·2 + 20·1 = 40"),
        (
            lambda: scipy.special.softmax(F, 0),
            (0, 0),
            "out[0, 0] = exp(1) / (exp(1) + exp(4)) ≈ 0.0474",
        ),
        (
            lambda: np.arange(30).sum(),
            (),
            "out = 0 + 1 + 2 + 3 + 4 + 5 + 6 + 7 + … 21 more … + 29 = 435",
        ),
        (lambda: TWICE(BIAS), (0,), "out[0] = lesson_twice(10, 20, 30, 40) = 20"),
        # The usual formula would be false for these.
        (lambda: A.sum(1, initial=10), (0,), "out[0] = sum([1, 2, 3], 10) = 16"),
        (lambda: A.var(1, ddof=2), (0,), "out[0] = var(1, 2, 3) = 2"),
        (lambda: np.int8([100]) + np.int8([100]), (0,), "out[0] = add(100, 100) = -56"),
    ],
)
def test_formula(program, index, expected):
    assert formula(scene_of(traced(program)), *index) == expected


def programs(rng):
    """Yield one-step programs of a (2, 3, 4) and a (3, 4), with arguments drawn at random."""
    axis, keep = int(rng.integers(-3, 3)), bool(rng.integers(2))
    axes = tuple(int(a) - 3 * int(rng.integers(2)) for a in rng.permutation(3)[:2])
    order, stride = tuple(rng.permutation(3).tolist()), int(rng.choice([-2, -1, 2]))
    picks, widths = rng.integers(-2, 2, 3).tolist(), rng.integers(0, 3, (2, 2)).tolist()
    yield lambda x, y: x * y
    yield lambda x, y: x.sum(axes, keepdims=keep)
    yield lambda x, y: np.std(x, axis, keepdims=keep)
    yield lambda x, y: x.mean(axes)
    yield lambda x, y: np.cumsum(x, axis)
    yield lambda x, y: np.einsum("...ij,kj->k...i", x, y)
    yield lambda x, y: np.tensordot(x, y, ([-1, 1], [1, 0]))
    yield lambda x, y: x.reshape(4, -1, order="F")
    yield lambda x, y: x.transpose(order)
    yield lambda x, y: x[..., None, ::stride]
    yield lambda x, y: x[picks, :, picks]
    yield lambda x, y: np.concatenate([x, x], axis)
    yield lambda x, y: scipy.special.softmax(x, axes)
    yield lambda x, y: scipy.special.log_softmax(x, axis)
    for mode in ("constant", "edge", "reflect", "symmetric", "wrap", "mean", "linear_ramp"):
        yield lambda x, y, mode=mode: np.pad(y, widths, mode)


def evaluate(text):
    """Work a formula out as Python, or give None if it is not plain arithmetic."""
    for symbol, python in {"·": "*", "−": "-", "²": "**2", "√": "sqrt"}.items():
        text = text.replace(symbol, python)
    if set(re.findall(r"[a-z_]{2,}|[xy…]", text)) - {"exp", "log", "sqrt"}:
        return None
    return eval(text, vars(math).copy())


@pytest.mark.parametrize("seed", range(3))
def test_the_lit_elements_are_those_from_which_a_nan_arrives(seed):
    rng = np.random.default_rng(seed)
    given = {"x": rng.integers(1, 9, (2, 3, 4)) / 2, "y": rng.integers(1, 9, (3, 4)) / 2}
    evaluated = 0
    for program in programs(rng):
        trace = traced(program, *given.values())
        scene, (step,) = scene_of(trace), trace.steps
        expected = [set() for _ in range(trace.result.size)]
        for name, array in given.items():
            for flat in range(array.size):
                planted = array.copy()
                planted.flat[flat] = np.nan
                for spoilt in np.flatnonzero(np.isnan(program(**given | {name: planted}))):
                    expected[spoilt].add((name, flat))
        for flat, index in enumerate(np.ndindex(trace.result.shape)):
            lit = zip(scene["inputs"], scene["readings"][str(flat)]["sources"], strict=True)
            found = {(panel["label"], at) for panel, flats in lit for at in flats if panel["key"]}
            assert found == expected[flat], step.source
            assert found == {
                (value.name, np.ravel_multi_index(row, value.shape))
                for value, rows in zip(step.inputs, step.sources(index), strict=True)
                for row in rows
            }
            *_, middle, _ = re.split(" [=≈] ", formula(scene, *index))
            if not middle.startswith("out") and (value := evaluate(middle)) is not None:
                assert value == pytest.approx(trace.result[index], rel=0.01), middle
                evaluated += 1
    assert evaluated > 50


def test_the_totals_add_the_terms_up_one_by_one():
    reading = scene_of(traced(np.matmul, A, B))["readings"]["6"]
    assert reading["totals"] == [*map(str, itertools.accumulate(A[1] * B[:, 2]))]
