"""Entropy in bits of three word histograms."""

import numpy as np


def run():
    counts = np.array([[4.0, 3.0, 2.0, 1.0], [5.0, 5.0, 0.0, 2.0], [1.0, 1.0, 1.0, 7.0]])
    p = counts / counts.sum(axis=1, keepdims=True)
    bits = np.log2(p)
    terms = p * bits
    return -terms.sum(axis=1)


EXPECT = {
    "line": 10,
    "op": ["multiply"],
    "kind": "nan",
    "root_line": 9,
    "phase": "forward",
    "decoy": False,
}
