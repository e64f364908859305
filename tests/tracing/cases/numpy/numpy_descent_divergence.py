"""Least squares by gradient descent on an unscaled feature."""

import numpy as np


def run():
    x = np.array([[20.0, 1.0], [35.0, 1.0], [50.0, 1.0], [65.0, 1.0]])
    y = np.array([3.0, 4.5, 6.5, 8.0])
    w = np.zeros(2)
    for _ in range(800):
        pred = x @ w
        error = pred - y
        grad = x.T @ error
        step = 0.0006 * grad
        w = w - step
    return w


EXPECT = {
    "line": 15,
    "op": ["subtract"],
    "kind": "nan",
    "root_line": 13,
    "phase": "forward",
    "decoy": False,
}
