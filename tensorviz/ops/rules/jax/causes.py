"""Causes that only JAX has."""

import numpy as np

from tensorviz.ops import Diagnosis
from tensorviz.ops.causes import Evidence, explains, number
from tensorviz.ops.causes.wording import place


@explains("getitem")
def _out_of_bounds(e: Evidence) -> Diagnosis | None:
    if e.call.op != "jax.gather" or e.feeds:
        return None
    return Diagnosis(
        f"An index is out of bounds for shape {e.call.inputs[0].shape}. JAX raises no error for "
        f"that: it fills in {number(e.result)}.",
        'Check the indices, such as labels or padding ids, or pass mode="clip".',
    )


@explains("triangular_solve")
def _zero_pivot(e: Evidence) -> Diagnosis | None:
    if not e.feeds or e.call.kwargs["unit_diagonal"]:
        return None
    on_diagonal = e.feeds[0].indices[:, -1] == e.feeds[0].indices[:, -2]
    rows = np.flatnonzero(on_diagonal & (e.columns[0] == 0))
    if not len(rows):
        return None
    return e.say(
        f"The matrix is singular: its triangular factor has 0 at "
        f"{place(e.feeds[0].indices[rows[0]].tolist())}, and solving divides by that.",
        "Remove dependent rows or columns, add a small multiple of the identity, or use lstsq.",
        e.scalar(0, int(rows[0])),
    )
