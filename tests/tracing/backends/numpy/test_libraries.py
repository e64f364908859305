"""The line is right where a NaN passes through pandas, SciPy and iterators that hide it.

In each program `# born` marks the true origin. No answer may be both wrong and exact.
"""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, sparse
from sklearn.model_selection import train_test_split

import tensorviz as tv
from tests.tracing.backends.numpy.test_provenance import decoy, marked

PROGRAMS = []


def case(program):
    PROGRAMS.append(program)
    return program


def table():
    """Column `a` has a gap that nothing asks about."""
    return pd.DataFrame({"a": [np.nan, 1, 2, 3], "b": [1.0, 0, 2, 4], "c": [1.0, 0, -1, 2]})


@case
def one_column_of_several():
    df = table()
    df["ratio"] = df["b"] / df["c"]  # born
    return df["ratio"].to_numpy() * 2


@case
def columns_as_attributes():
    df = table()
    df["root"] = np.sqrt(df.c)  # born
    return df.root.values


@case
def born_among_gaps():
    df = table()
    ratio = (df.a - 1) / df.b  # born
    return ratio.values[1]


@case
def overwritten_column():
    df = table()
    df["a"] = np.log(df.b - 2)  # born
    return df.a.values


@case
def sentinel_through_loc():
    df = table()
    df.loc[df.c < 0, "c"] = np.nan  # born
    return df[["b", "c"]].values.sum(0)


@case
def filtered_rows():
    df = table()
    df["root"] = np.sqrt(df["c"])  # born
    return df[df.b > 0].iloc[:, 1:].values


@case
def replaced_in_place():
    df = table()[["b", "c"]]
    df.replace(-1, np.nan, inplace=True)  # born
    return df.to_numpy().mean()


@case
def tuples_of_rows():
    df = np.sqrt(table()[["c"]])  # born
    return sum(row.c for row in df.itertuples())


@case
def series_of_rows():
    df = np.sqrt(table()[["c"]])  # born
    return sum(row["c"] for _, row in df.iterrows())


@case
def loop_over_a_series():
    total = 0.0
    for x in np.sqrt(table().c):  # born
        total += x
    return total


@case
def loop_over_flat():
    x = np.log(np.array([[1.0, -1]]))  # born
    return sum(element for element in x.flat)


@case
def mapped_builtin():
    x = np.log(np.array([1.0, -1]))  # born
    return np.array(list(map(float, x)))


@case
def accumulated_floats():
    x = np.log(np.array([1.0, -1]))  # born
    return list(itertools.accumulate(x.tolist()))[-1] * np.ones(2)


@case
def targets_of_a_split():
    features = decoy(12).reshape(6, 2)
    targets = np.log(-np.ones(6))  # born
    return train_test_split(features, targets, shuffle=False)[2]


@case
def transposed_sparse_matrix():
    matrix = sparse.csr_array(np.log(np.array([[1, 1.0], [-2, 1]])))  # born
    return (matrix.T * 2).toarray()


@case
def library_writes_nan_over_nan():
    buffer = decoy()
    x = np.sqrt(np.full(4, -2.0))  # born
    ndimage.uniform_filter(x, 3, output=buffer)
    return buffer


@case
def strided_flat_writes_nan_over_nan():
    buffer = decoy().reshape(2, 2)
    buffer.T.flat[:] = np.sqrt(np.full((2, 2), -2.0))  # born
    return buffer


@case
def late_in_a_long_history():
    losses = [float(np.log(700.5 - turn)) for turn in range(702)]  # born
    return pd.DataFrame({"loss": losses}).to_numpy()


@case
def read_back_from_text():
    text = f"{decoy()[0]:.3f}"
    return np.ones(2) * float(text)  # born


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_origin(program):
    trace = tv.trace(program)
    origin = trace.origin()
    assert (origin.line, origin.exact) == (marked(program, "born"), False), origin
    assert origin.line in [each.line for each in trace.origins()]


def test_a_large_table_is_not_copied_for_each_cell():
    def program(df):
        for row in range(20):
            df.loc[row, "a"] = df.at[row, "b"] - 1
        return np.log(df.loc[pd.IndexSlice[:19], "a"])

    trace = tv.trace(program, pd.DataFrame(np.full((3000, 2), 0.5), columns=["a", "b"]))
    assert "setitem" not in [step.op for step in trace.steps]
    assert trace.origin().op == "log"


def test_a_column_that_came_in_with_a_gap():
    origin = tv.trace(lambda df: df.a.values * 2, table()).origin()
    assert (origin.op, origin.index) == ("input", (0, 0))
    assert "`df`" in origin.headline
