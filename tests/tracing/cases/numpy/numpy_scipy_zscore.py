"""Linear kernel between samples after z-scoring with SciPy."""

import numpy as np
from scipy import stats


def run():
    samples = np.array([[1.0, 7.0, 0.2], [2.0, 7.0, 0.9], [4.0, 7.0, 0.4]])
    z = stats.zscore(samples, axis=0)
    return z @ z.T


EXPECT = {
    "line": 9,
    "op": ["zscore"],
    "kind": "nan",
    "root_line": None,
    "phase": "forward",
    "decoy": False,
}
