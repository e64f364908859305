"""Daily log growth, dropping the first day, which has no predecessor."""

import numpy as np


def run():
    balance = np.array([100.0, 110.0, 90.0, -5.0, -8.0])
    previous = np.roll(balance, 1)
    previous[0] = np.nan
    ratio = balance / previous
    growth = np.log(ratio)
    percent = 100.0 * growth
    return percent[1:].cumsum()


EXPECT = {
    "line": 11,
    "op": ["log"],
    "kind": "nan",
    "root_line": None,
    "phase": "forward",
    "decoy": True,
}
