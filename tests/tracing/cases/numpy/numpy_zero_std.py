"""Impute gaps in weather readings, standardise them and score each day."""

import numpy as np


def run():
    raw = np.array([[21.0, 0.0, 3.0], [np.nan, 0.0, 5.0], [19.0, 0.0, np.nan], [23.0, 0.0, 4.0]])
    typical = np.nanmean(raw, axis=0)
    table = np.where(np.isnan(raw), typical, raw)
    centred = table - table.mean(axis=0)
    spread = table.std(axis=0)
    scaled = centred / spread
    return scaled @ np.array([0.5, 0.3, 0.2])


EXPECT = {
    "line": 12,
    "op": ["divide", "true_divide"],
    "kind": "nan",
    "root_line": None,
    "phase": "forward",
    "decoy": True,
}
