"""Class probabilities from logits sharpened by a low temperature."""

import numpy as np


def softmax(z):
    e = np.exp(z)
    total = e.sum(axis=1, keepdims=True)
    return e / total


def run():
    logits = np.array([[1.0, 2.0, 0.5], [0.3, 9.0, 1.0], [2.0, 2.5, 1.5]])
    probs = softmax(logits * 100.0)
    return probs.mean(axis=0)


EXPECT = {
    "line": 9,
    "op": ["divide", "true_divide"],
    "kind": "nan",
    "root_line": 7,
    "phase": "forward",
    "decoy": False,
}
