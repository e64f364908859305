import dataclasses
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest

import tensorviz as tv
from tensorviz.core.sources.adapters import adapt
from tensorviz.core.stats.checks import any_of, fingerprint, peak
from tensorviz.core.stats.find_next import step
from tensorviz.core.stats.scan import scan_array
from tensorviz.core.stats.survey import survey
from tensorviz.core.stats.tiles import tile
from tests.core.oracles import assert_summary, dirty, random_shape, rearranged


@pytest.mark.parametrize("seed", range(25))
def test_floats_of_any_scale_and_layout(seed, both_paths, small_blocks):
    rng = np.random.default_rng(seed)
    x = dirty(rng, random_shape(rng), np.float64, rng.choice([0, 0.1, 0.9]))
    x = np.asarray((x + rng.choice([0, 1e9, -50])) * 10.0 ** rng.choice([-320, -200, 0, 20, 290]))
    assert_summary(tv.summary(rearranged(rng, x)), x)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integers_at_both_ends_of_their_range(dtype, both_paths):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    for low, high in [(info.min, info.max), (info.max - 9, info.max), (info.min, info.min + 9)]:
        x = rng.integers(low, high, 2500, dtype, endpoint=True)
        x[0] = high
        assert_summary(tv.summary(x), x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("sign", [1, -1])
def test_runs_that_are_clean_zero_or_dirty(dtype, sign, both_paths):
    rng = np.random.default_rng(0)
    parts = [np.full(600, np.nan), rng.random(1100) + 1, np.zeros(1100), dirty(rng, 700)]
    for x in (np.concatenate(parts), np.concatenate(parts[:3]), np.concatenate(parts[:2])):
        x = (sign * x).astype(dtype)
        assert_summary(tv.summary(x), x)


def test_blocks_of_very_different_scales(both_paths, small_blocks):
    for scales in ([0, 1e-300], [1e300, 1e-300, 1], [-1.7e308, 1.7e308]):
        x = np.outer(scales, np.linspace(0.5, 1, 100))
        assert_summary(tv.summary(x), x)


def test_an_outlier_that_comes_first_does_not_spoil_the_deviation():
    x = np.random.default_rng(0).standard_normal(3_000_000, np.float32)
    x[0] = 1e9
    assert tv.summary(x).std == pytest.approx(x.std(dtype=np.float64), rel=1e-7)


def test_complex_numbers_count_by_their_parts():
    x = np.array([complex(np.inf, np.nan), complex(0, -np.inf), 0, 3e38 + 3e38j], np.complex64)
    result = tv.summary(x)
    assert (result.nan, result.posinf, result.neginf, result.zeros) == (1, 1, 0, 1)
    assert result.max == pytest.approx(3e38 * 2**0.5)


def test_long_doubles_beyond_float64_stay_finite():
    largest = np.finfo(np.longdouble).max
    result = tv.summary(np.array([largest, largest / 2]))
    assert (result.finite, result.max, result.std) == (2, largest, pytest.approx(largest / 4))
    assert "inf" not in str(result)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e30])
def test_the_namespace_scan_needs_no_float64(scale):
    x = (dirty(np.random.default_rng(0), 5000) + 1000) * np.float32(scale)
    stats = scan_array(jnp.asarray(x), jnp, jnp.float32)
    finite = x[np.isfinite(x)].astype(np.float64)
    assert (stats.nan, stats.low, stats.high) == (np.isnan(x).sum(), finite.min(), finite.max())
    expected = pytest.approx((finite.mean(), finite.std()), abs=1e-5 * finite.std())
    assert stats.mean_and_std() == expected


@pytest.mark.parametrize(
    ("x", "text"),
    [
        (3.5, "float64 [scalar] · 3.5"),
        (np.empty((0, 2), "i1"), "int8 [0 × 2] · empty"),
        (np.zeros(4, bool), "bool [4] · all 0 · 4 zero"),
        ([np.nan, -np.inf], "float64 [2] · 1 NaN · 1 -Inf"),
        ([0, 0, 9], "int64 [3] · min 0 █        ▄ max 9 · mean 3 · std 4.24 · 2 zero"),
        ([1, 1.0002], "float64 [2] · min 1 █        █ max 1.0002 · mean 1.0001 · std 0.0001"),
    ],
)
def test_text(x, text):
    assert str(tv.summary(x)) == text


def test_result_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        tv.summary(1).nan = 2


def test_many_threads_at_once():
    x = dirty(np.random.default_rng(0), 1_500_000)
    with ThreadPoolExecutor(6) as threads:
        assert set(threads.map(tv.summary, [x] * 12)) == {tv.summary(x)}


def test_memory_is_bounded_by_the_block(monkeypatch):
    monkeypatch.setattr("tensorviz.core.pool.usable_cpus", lambda: frozenset({0}))
    x = np.broadcast_to(dirty(np.random.default_rng(0), 4096, np.float64, 0.5), (8192, 4096))
    calls = [
        survey,
        tile,
        peak,
        lambda x: tv.compare(x, x[:, ::-1]),
        lambda x: any_of(x, "masked"),
        lambda x: step(x, "nan", (-9, 0)),
        lambda x: fingerprint(adapt(x)),
    ]
    for call in calls:
        call(x[:300])  # The compiler's own memory does not count.
        tracemalloc.start()
        call(x)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert most < x.nbytes / 10


@pytest.mark.parametrize("late", [0.0, -0.0, 1e-40, -3.0, np.nan, np.inf])
def test_what_follows_a_long_stretch_of_zeros(late, both_paths):
    x = np.zeros(4000, np.float32)
    x[0], x[2600] = 5, late
    assert_summary(tv.summary(x), x)
