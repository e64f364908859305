"""Angle in degrees between measured and reference directions."""

import numpy as np


def unit(v):
    length = np.linalg.norm(v, axis=1, keepdims=True)
    return v / length


def run():
    measured = np.array([[1.0, 0.0, 0.0], [0.0, 3.0, 4.0], [1.0, 1.0, 1.0]])
    reference = np.array([[1.0, 1.0, 0.0], [0.0, 4.0, 3.0], [2.0, 2.0, 2.0]])
    cosine = (unit(measured) * unit(reference)).sum(axis=1)
    angle = np.arccos(cosine)
    return np.degrees(angle)


EXPECT = {
    "line": 15,
    "op": ["arccos", "acos"],
    "kind": "nan",
    "root_line": None,
    "phase": "forward",
    "decoy": False,
}
