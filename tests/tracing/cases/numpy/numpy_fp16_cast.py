"""Store house features in half precision and average them later."""

import numpy as np


def run():
    features = np.array([[3.0, 52000.0], [4.0, 61000.0], [5.0, 98000.0]])
    stored = features.astype(np.float16)
    loaded = stored.astype(np.float32)
    return loaded.mean(axis=0)


EXPECT = {
    "line": 8,
    "op": ["astype", "cast"],
    "kind": "inf",
    "root_line": None,
    "phase": "forward",
    "decoy": False,
}
