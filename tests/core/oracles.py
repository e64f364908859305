"""Slow, plain answers to hold the fast ones against."""

import math

import numpy as np

from tests.core.odd_inputs import exact_stats

MASKS = {
    "nonfinite": lambda x: ~np.isfinite(x),
    "nan": np.isnan,
    "inf": np.isinf,
    "posinf": lambda x: x == np.inf,
    "neginf": lambda x: x == -np.inf,
    "zero": lambda x: x == 0,
}


def assert_summary(result, reference, times=1):
    """Check a summary of `times` copies of the reference against exact arithmetic."""
    exact = exact_stats(np.abs(reference) if reference.dtype.kind == "c" else reference)
    counts = (result.size - result.masked, result.nan, result.posinf, result.neginf, result.zeros)
    assert counts == tuple(
        exact[key] * times for key in ("size", "nan", "posinf", "neginf", "zero")
    )
    assert (result.min, result.max) == (exact["min"], exact["max"])
    assert type(result.min) is type(exact["min"])
    for key in ("mean", "std"):
        if exact[key] is None:
            assert getattr(result, key) is None
        else:
            allowed = max(1e-7 * exact["std"], 2 * math.ulp(exact[key]))
            assert abs(getattr(result, key) - exact[key]) <= allowed, key


def dirty(rng, shape, dtype=np.float32, share=0.1):
    """Give noise in which about `share` of the elements are NaN, infinite or zero."""
    x = np.asarray(rng.standard_normal(shape))
    special = rng.choice([np.nan, np.inf, -np.inf, 0.0], shape)
    return np.where(rng.random(shape) < share, special, x).astype(dtype)


def rearranged(rng, x):
    """Give the same elements in a random layout: transposed, flipped and perhaps strided."""
    order = rng.permutation(x.ndim)
    steps = rng.choice([1, 1, -1, 2], x.ndim)
    room = np.zeros([x.shape[axis] * abs(steps[axis]) for axis in order], x.dtype)
    view = room.transpose(np.argsort(order))[*(slice(None, None, step) for step in steps), ...]
    view[...] = x
    return view


def random_shape(rng, most=9):
    return tuple(rng.integers(1, most, rng.integers(0, 5)).tolist())
