import numpy as np
import pytest
import torch

import tensorviz as tv

RNG = np.random.default_rng(0)
X, W, Y, SQUARE = RNG.random((5, 3)), RNG.random((3, 1)), RNG.random(5), RNG.random((3, 3))


def reshaped_long_before():
    target = Y.reshape(-1, 1)
    return X.sum(1) - target


def named_column():
    column = Y[:, None]
    return column - X[:, 0]


def reshaped_copy_of_itself():
    column = Y.reshape(-1, 1)
    return column - Y


def loop():
    return [X @ W - Y for _ in range(3)]


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (lambda: X @ W - Y, "(5, 1) and (5,) broadcast to (5, 5)"),
        (lambda: Y * np.tanh(X @ W), "(5,) and (5, 1) broadcast to (5, 5)"),
        (lambda: X[:, :1] == Y, "(5, 1) and (5,)"),
        (lambda: np.ones((2, 2, 1)) - np.ones((2, 2)), "(2, 2, 1) and (2, 2)"),
        (reshaped_long_before, "(5,) and (5, 1)"),
        (loop, "`X @ W - Y` (test_broadcasts.py, line"),
        (lambda: SQUARE / SQUARE.sum(1), "keepdims=True"),
        (lambda: SQUARE - SQUARE.max(axis=-1), "along axis 1"),
    ],
)
def test_an_accident_is_noted_once(program, words):
    text = repr(tv.trace(program))
    assert words in text
    assert text.count("probably an accident") == 1


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize("loss", [torch.nn.MSELoss(), torch.nn.L1Loss(), torch.nn.HuberLoss()])
def test_a_loss_that_expands_its_arguments(loss):
    column, vector = torch.zeros(4, 1), torch.ones(4)
    assert "(4, 1) and (4,) broadcast to (4, 4)" in repr(tv.trace(lambda: loss(column, vector)))
    assert "accident" not in repr(tv.trace(lambda: loss(column, vector[:, None])))


@pytest.mark.parametrize(
    "program",
    [
        lambda: Y[:, None] - Y,
        lambda: Y[:, None] ** 2 + X[:, 0],
        lambda: np.expand_dims(Y, 1) * Y,
        lambda: Y.reshape(-1, 1) - X[:, 0],
        lambda: (X**2).sum(1, keepdims=True) + (X**2).sum(1),
        lambda: X @ W - Y[:, None],
        lambda: X @ W - Y[None, :],
        lambda: X @ W + np.ones(4),
        lambda: X + W[:, 0],
        lambda: Y @ (X @ W),
        lambda: SQUARE - SQUARE.mean(0),
        lambda: SQUARE / SQUARE.sum(1, keepdims=True),
        named_column,
        reshaped_copy_of_itself,
    ],
)
def test_a_deliberate_broadcast_is_not(program):
    assert "accident" not in repr(tv.trace(program))
