"""Gamma-correct a crop for a preview, then measure the whole image."""

import numpy as np


def preview(patch):
    patch -= 0.25
    patch **= 0.45
    return patch.shape


def run():
    image = np.linspace(0.0, 1.0, 36).reshape(6, 6)
    preview(image[1:4, 2:5])
    return image.mean(axis=0)


EXPECT = {
    "line": 8,
    "op": ["power", "pow", "ipow"],
    "kind": "nan",
    "root_line": None,
    "phase": "forward",
    "decoy": False,
}
