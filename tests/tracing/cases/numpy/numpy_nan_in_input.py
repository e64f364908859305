"""Fit a slope to sales figures parsed from CSV text."""

import io

import numpy as np

TEXT = "1,10.5\n2,12.0\n3,\n4,15.5\n5,17.0\n"


def run():
    table = np.genfromtxt(io.StringIO(TEXT), delimiter=",")
    week = table[:, 0] - table[:, 0].mean()
    sales = table[:, 1]
    covariance = week @ sales
    return covariance / (week @ week)


EXPECT = {
    "line": 11,
    "op": ["genfromtxt", "input"],
    "kind": "nan",
    "root_line": None,
    "phase": "forward",
    "decoy": False,
}
