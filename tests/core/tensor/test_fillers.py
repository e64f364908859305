import itertools

import ml_dtypes
import numpy as np
import pytest
import torch
from scipy import stats

import tensorviz as tv
from tensorviz.core import jit, pool
from tensorviz.core.tensor import random_values
from tensorviz.core.tensor.fillers import (
    MSRA,
    Bilinear,
    Constant,
    Gaussian,
    PositiveUnitball,
    Uniform,
    Xavier,
)

RANDOM = [Uniform(-2, 3), Gaussian(1, 2), Gaussian(sparse=2), PositiveUnitball(), Xavier(), MSRA()]
EVERY = [Constant(2), Bilinear(), *RANDOM]
FLOATS = [np.float16, np.float32, np.float64, np.longdouble, ">f4", ml_dtypes.bfloat16]
FLOATS += [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
SHAPE = (6, 50, 5, 5)


@pytest.fixture(scope="module", params=[np.float32, np.float64])
def normal(request):
    return Gaussian().fill(np.empty(2**23, request.param), seed=1)


@pytest.fixture(scope="module", params=[np.float32, np.float64])
def uniform(request):
    return Uniform().fill(np.empty(2**22, request.param), seed=1)


def test_the_generator_gives_the_published_words_of_splitmix64():
    states = np.uint64(1234567) + np.arange(1, 4, dtype=np.uint64) * random_values._GAMMA
    words = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert random_values._word(states).tolist() == words


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-6), (np.float64, 1e-14)])
def test_the_series_agree_with_box_muller_on_library_functions(dtype, tolerance):
    u, z = np.empty((2, 100, 2, 512), dtype)
    random_values.fill_uniform(u, 7, 0, 1)
    random_values.fill_normal(z, 7, 0, 1)
    u = u.astype(np.longdouble)
    radius, angle = np.sqrt(-2 * np.log(u[:, 0])), u[:, 1] * np.pi / 2
    expected = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    np.testing.assert_allclose(abs(z), expected, atol=tolerance, rtol=0)


def test_gaussian_passes_kolmogorov_smirnov(normal):
    assert stats.kstest(normal[: 2**20], "norm").pvalue > 0.001


def test_uniform_passes_kolmogorov_smirnov(uniform):
    assert stats.kstest(uniform[: 2**20], "uniform").pvalue > 0.001


@pytest.mark.parametrize("sigmas", [3, 4, 4.5])
def test_each_tail_has_its_share(normal, sigmas):
    low, high = stats.poisson.interval(0.9995, normal.size * stats.norm.sf(sigmas))
    assert 0 < low <= (normal > sigmas).sum() <= high
    assert low <= (normal < -sigmas).sum() <= high


def assert_uncorrelated(values):
    values = values[: 2**21] - values.mean(dtype=float)
    # Neighbours, the two halves of a pair, adjacent groups, and adjacent threads' runs.
    for series, lag in itertools.product((values, abs(values)), (1, 2, 512, 1024, 2**20)):
        assert abs(np.corrcoef(series[:-lag], series[lag:])[0, 1]) < 4 / np.sqrt(series.size - lag)


def test_gaussian_values_are_uncorrelated(normal):
    assert_uncorrelated(normal)


def test_uniform_values_are_uncorrelated(uniform):
    assert_uncorrelated(uniform)


def test_adjacent_seeds_are_uncorrelated_and_no_seed_is_fresh():
    seeds = [0, 1, 2, 2**64, None, None]
    draws = [Gaussian().fill(np.empty(10**5), seed) for seed in seeds]
    assert abs(np.corrcoef(draws) - np.eye(len(seeds))).max() < 0.02


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("filler", RANDOM, ids=repr)
def test_a_seed_gives_the_same_bits_with_kernels_runs_and_threads(filler, dtype, monkeypatch):
    expected = filler.fill(np.empty(SHAPE, dtype), seed=3)
    jit.start_numba()
    monkeypatch.setattr(jit, "_WORTH_CALLING", 0)
    monkeypatch.setattr("tensorviz.core.tensor.chunks._RUN", 1237)
    for threads in (1, 3):
        monkeypatch.setattr(pool, "usable_cpus", lambda n=threads: frozenset(range(n)))
        assert filler.fill(np.empty(SHAPE, dtype), seed=3).tobytes() == expected.tobytes()


@pytest.mark.parametrize("filler", EVERY, ids=repr)
def test_layout_does_not_matter_and_neighbours_are_untouched(filler, short_runs):
    expected = filler.fill(np.empty(SHAPE), seed=3)
    base = np.full((12, 50, 5, 5), -9.0)
    unaligned = np.frombuffer(bytearray(expected.nbytes + 1), offset=1).reshape(SHAPE)
    for target in (np.empty(SHAPE, order="F"), base[::-2], unaligned, tv.Tensor.zeros(SHAPE)):
        assert filler.fill(target, seed=3) is target
        np.testing.assert_array_equal(target, expected)
    assert (base[::2] == -9).all()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("filler", EVERY, ids=repr)
def test_every_float_dtype_gets_the_rounded_values(filler, dtype):
    filled = filler.fill(np.full(SHAPE, np.nan, dtype), seed=0).astype(float)
    wide = filler.fill(np.empty(SHAPE, "f4" if np.dtype(dtype).itemsize <= 4 else "f8"), seed=0)
    info = ml_dtypes.finfo(np.dtype(dtype).type)
    tolerance = max(float(info.eps), 1e-15) * abs(wide).max() + float(info.smallest_subnormal)
    np.testing.assert_allclose(filled, wide, atol=2 * tolerance)


@pytest.mark.parametrize("dtype", FLOATS[:3] + FLOATS[4:])
def test_rounding_never_leaves_the_uniform_range(dtype):
    filled = Uniform(0.1, 0.3).fill(np.empty(10**5, dtype), seed=0).astype(float)
    assert 0.1 <= filled.min() < 0.13
    assert 0.24 < filled.max() <= 0.3


def test_uniform_takes_one_point_and_the_widest_range():
    assert set(Uniform(0.1, 0.1).fill(np.empty(9, "f4"))) == {np.float32(0.1)}
    wide = Uniform(-1.7e308, 1.7e308).fill(np.empty(10**4), seed=0)
    assert stats.kstest(wide / 1.7e308, "uniform", (-1, 2)).pvalue > 0.001


@pytest.mark.parametrize(("norm", "n"), [("fan_in", 360), ("fan_out", 2700), ("average", 1530)])
def test_variance_norm(norm, n):
    weights = np.empty((300, 40, 3, 3))
    assert Xavier(norm).fill(weights, 0).std() == pytest.approx(np.sqrt(1 / n), rel=0.01)
    assert abs(weights).max() <= np.sqrt(3 / n)
    assert MSRA(norm).fill(weights, 0).std() == pytest.approx(np.sqrt(2 / n), rel=0.01)


def test_sparse_keeps_k_per_column_independently_of_the_values():
    weights = Gaussian(3, 2, sparse=20).fill(np.empty((100, 4000)), seed=0)
    kept = (weights != 0).sum(axis=0)
    assert (kept.mean(), kept.var()) == pytest.approx((20, 16), rel=0.06)
    assert stats.kstest(weights[weights != 0], stats.norm(3, 2).cdf).pvalue > 0.001
    assert not Gaussian(sparse=0).fill(weights).any()
    assert Gaussian(sparse=100).fill(weights).all()


def test_positive_unitball_rows_sum_to_one():
    weights = PositiveUnitball().fill(np.empty((7, 300, 2), "f4"), seed=0)
    assert weights.min() > 0
    np.testing.assert_allclose(weights.sum((1, 2), dtype=float), 1, rtol=1e-6)
    assert PositiveUnitball().fill(np.empty(3)).tolist() == [1, 1, 1]


@pytest.mark.parametrize("scale", [2, 3, 4, 5])
def test_bilinear_upsamples_as_pytorch_interpolates(scale):
    width = 2 * scale - scale % 2
    kernel = Bilinear().fill(torch.empty(1, 1, width, width))
    image = torch.rand(1, 1, 5, 5, generator=torch.Generator().manual_seed(0))
    ours = torch.nn.functional.conv_transpose2d(image, kernel, stride=scale, padding=scale // 2)
    theirs = torch.nn.functional.interpolate(image, scale_factor=scale, mode="bilinear")
    inside = np.s_[..., scale:-scale, scale:-scale]
    torch.testing.assert_close(ours[inside], theirs[inside])


@pytest.mark.parametrize("name", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_a_parameter_is_filled_in_place_and_stays_a_leaf(name):
    storage = torch.zeros(SHAPE, dtype=getattr(torch, name)).permute(0, 1, 3, 2)
    parameter = torch.nn.Parameter(storage)
    assert Gaussian().fill(parameter, seed=0) is parameter
    expected = Gaussian().fill(np.empty(SHAPE, name), seed=0)
    np.testing.assert_array_equal(storage.double().numpy(), expected.astype(float))
    assert parameter.is_leaf
    assert parameter.requires_grad


def test_pytorch_notices_the_write_and_can_still_resize():
    weight = torch.nn.Parameter(torch.ones(3))
    loss = (weight * weight).sum()
    Uniform().fill(weight)
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()
    assert Uniform().fill(torch.empty(2)).resize_(99).shape == (99,)


def test_odd_pytorch_tensors():
    assert Constant(2).fill(torch.tensor(1.0, dtype=torch.bfloat16)).item() == 2
    assert Constant(2).fill(torch.zeros(2, dtype=torch.cfloat).conj().imag).tolist() == [2, 2]
    assert Gaussian().fill(torch.zeros(0, 3)).shape == (0, 3)
    freed = torch.zeros(9)
    freed.untyped_storage().resize_(0)
    with pytest.raises(tv.TensorvizError, match="freed"):
        Constant(1).fill(freed)
    with torch.inference_mode():
        frozen = Constant(1).fill(torch.zeros(2))
    assert Constant(2).fill(frozen).tolist() == [2, 2]


def test_empty_and_zero_d():
    assert all(filler.fill(np.empty((0, 3, 2, 2))).size == 0 for filler in EVERY)
    assert 1 <= Uniform(1, 2).fill(np.zeros(())) <= 2
    assert np.isnan(Constant(np.nan).fill(np.zeros(())))


@pytest.mark.parametrize(
    ("make", "shape", "dtype", "words"),
    [
        (lambda: Uniform(2, 1), 3, "f4", "low is above high"),
        (lambda: Uniform(0, np.inf), 3, "f4", "finite"),
        (lambda: Uniform(0, 10**400), 3, "f8", "finite"),
        (lambda: Uniform(0, 1e6), 3, "f2", "as float16"),
        (lambda: Constant(1e6), 3, "f2", "as float16"),
        (lambda: Constant("1"), 3, "f4", "real number"),
        (lambda: Gaussian(std=0), 3, "f4", "above 0"),
        (lambda: Gaussian(np.nan), 3, "f4", "finite"),
        (lambda: Gaussian(std=3e4), 3, "f2", "overflow"),
        (lambda: Gaussian(sparse=4), (3, 9), "f4", "from 0 to 3"),
        (lambda: Gaussian(sparse=-1), 3, "f4", "0 or more"),
        (lambda: Gaussian(sparse=0.5), 3, "f4", "whole number"),
        (lambda: Xavier("mean"), 3, "f4", "'fan_in', 'fan_out' or 'average'"),
        (MSRA, (), "f4", "at least one axis"),
        (Bilinear, (4, 4), "f4", r"\(out, in, K, K\)"),
        (Gaussian, 3, "i4", "float dtype"),
        (Constant, 3, "c8", "float dtype"),
    ],
)
def test_bad_parameters_are_refused_before_writing(make, shape, dtype, words):
    target = np.ones(shape, dtype)
    with pytest.raises(tv.TensorvizError, match=words):
        make().fill(target)
    assert (target == 1).all()


@pytest.mark.parametrize(
    ("target", "seed", "words"),
    [
        ([1.0], 0, "list in place"),
        (np.frombuffer(bytes(8)), 0, "read-only"),
        (torch.zeros(1).expand(3), 0, "share memory"),
        (torch.zeros(3, device="meta"), 0, "no values"),
        (torch.eye(2).to_sparse(), 0, "dense"),
        (torch.nn.LazyLinear(3).weight, 0, "no values"),
        (tv.Tensor.placeholder(3), 0, "no values"),
        (np.zeros(3), -1, "0 or more"),
        (np.zeros(3), 0.5, "whole number"),
    ],
    ids=range(9),
)
def test_bad_targets_and_seeds(target, seed, words):
    with pytest.raises(tv.TensorvizError, match=words):
        Uniform().fill(target, seed)
