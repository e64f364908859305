import ml_dtypes
import numpy as np
import pytest
import torch

from tensorviz.core.sources.adapters import adapt
from tensorviz.core.stats.checks import any_of, fingerprint, peak
from tests.core.oracles import MASKS, rearranged


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "c8", ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (7, 3), (90, 70), (1100, 1000)])
def test_one_planted_value(dtype, shape, both_paths):
    rng = np.random.default_rng(0)
    x = rearranged(rng, np.full(shape, 0.5, dtype))
    for value in (np.nan, -np.inf, -8.0, 0.0):
        x[(-1,) * x.ndim] = value
        np.testing.assert_equal(peak(x), abs(value) or (0.5 if shape else 0))
        for kind in ("nan", "inf", "zero"):
            assert any_of(x, kind) == MASKS[kind](value)


def test_peak_of_odd_arrays():
    assert peak(np.int8([-128, 5])) == 128
    assert peak(np.empty((0, 3))) == 0
    assert peak(np.ma.masked_invalid([np.nan, -2.0])) == 2
    assert np.isnan(peak(np.array([np.inf, np.nan])))


def test_any_of_stops_early():
    assert any_of(np.broadcast_to(np.float32(np.nan), (10**6, 10**6)), "nan")


@pytest.mark.parametrize("size", [1001, 1_200_001])
@pytest.mark.parametrize("dtype", ["f8", "i1"])
def test_fingerprint_sees_every_kind_of_change(size, dtype):
    x = (np.arange(size) % 100 + 1).astype(dtype)
    source = adapt(x)
    seen = [fingerprint(source)]
    assert fingerprint(source) == seen[0]
    for where, values in [([0, 1], x[[1, 0]]), ([-1], 0), (np.s_[:1000], -x[:1000])]:
        x[where] = values
        seen.append(fingerprint(source))
    assert len(set(seen)) == len(seen)


def test_fingerprint_stays_the_same_when_numba_starts(monkeypatch):
    source = adapt(np.random.default_rng(0).random(300_001))
    compiled = fingerprint(source)
    monkeypatch.setattr("tensorviz.core.jit._WORTH_CALLING", 2**62)
    assert fingerprint(source) == compiled


def test_fingerprint_sees_masks_and_writes_that_torch_does_not_count():
    masked, tensor = np.ma.array([1, 2], mask=[0, 1]), torch.ones(3)
    sources = [adapt(masked), adapt(tensor)]
    before = [fingerprint(source) for source in sources]
    masked[0], tensor.data[0] = np.ma.masked, 2
    assert not set(before) & {fingerprint(source) for source in sources}
