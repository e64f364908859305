"""A NaN that a library writes to mark a gap is not put down to arithmetic."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorviz as tv

LEFT = pd.DataFrame({"k": [1, 2, 3], "x": [1.0, 2, 3]})
RIGHT = pd.DataFrame({"k": [1, 2], "y": [5.0, 6]})
S = pd.Series([1.0, -999, 3])


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (lambda: LEFT.merge(RIGHT, how="left"), "has no match"),
        (lambda: pd.concat([LEFT, RIGHT]), "has no match"),
        (lambda: S.reindex([0, 5]), "has no match"),
        (lambda: S + S[:2], "has no match"),
        (lambda: S + S.set_axis([1, 2, 3]), "has no match"),
        (lambda: S.diff(), "lacks the neighbours"),
        (lambda: S.pct_change(), "lacks the neighbours"),
        (lambda: S.rolling(2).mean(), "lacks the neighbours"),
        (lambda: xr.DataArray(S.values).shift(dim_0=1), "lacks the neighbours"),
        (lambda: S.map({1.0: 2}), "no entry"),
        (lambda: S.where(S > 0), "leaves out"),
        (lambda: S.replace(-999, np.nan), "among its arguments"),
        (lambda: np.ma.masked_less(S.values, 0).filled(np.nan), "among its arguments"),
        (lambda: LEFT.groupby("k").std(), "only one value"),
        (lambda: LEFT.groupby("k").transform("std"), "only one value"),
        (lambda: pd.Series([np.inf, np.inf]).diff(), "holds inf"),
        (lambda: S * 0 / (S * 0), "0 / 0"),
    ],
)
def test_the_cause(program, words):
    assert words in tv.trace(program).origin().cause
