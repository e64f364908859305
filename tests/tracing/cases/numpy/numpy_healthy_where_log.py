"""Entropy of histograms with empty bins handled by np.where."""

import numpy as np


def run():
    p = np.array([[0.5, 0.5, 0.0], [0.2, 0.3, 0.5]])
    logs = np.log(p)
    terms = np.where(p > 0, p * logs, 0.0)
    return -terms.sum(axis=1)


EXPECT = None
