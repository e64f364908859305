"""Tiles, colour ranges and histograms."""

import numpy as np
import pytest

import tensorviz as tv
from tensorviz.core import kinds
from tensorviz.core.stats.colour import colour_range, histogram
from tensorviz.core.stats.tiles import tile
from tests.core.oracles import dirty, rearranged


def slow_pixel(block):
    present = np.ma.compressed(block).tolist()
    finite = [value for value in present if np.isfinite(value)]
    flags = (
        kinds.NAN * any(value != value for value in present)
        + kinds.POSINF * (np.inf in present)
        + kinds.NEGINF * (-np.inf in present)
        + kinds.MASKED * (len(present) < block.size)
        + kinds.ZERO * (0 in present)
        + kinds.NONZERO * any(finite)
    )
    value = max(finite, key=lambda value: (abs(value), value), default=0)
    return flags, min(finite, default=0), max(finite, default=0), value


@pytest.mark.parametrize("seed", range(40))
def test_each_pixel_against_its_block(seed, small_blocks):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 3, 17, 90], 2)
    x = dirty(rng, shape, rng.choice(["f2", "f8"]), rng.choice([0, 0.02, 0.9]))
    if seed % 4 == 0:
        x = rng.choice(np.array([-(2**63), 2**63 - 1, 2**60 + 1, 0, -1]), shape)
    x = rearranged(rng, x)
    if seed % 3 == 0:
        x = np.ma.array(x, mask=rng.random(shape) < 0.5)
    pixels, transpose = rng.choice([1, 2, 7, 20], 2).tolist(), seed % 5 == 0
    picture = tile(x, (), pixels, transpose)
    shown, (down, across) = x.T if transpose else x, picture.steps
    assert picture.shape == shown.shape
    assert picture.flags.shape == shown[::down, ::across].shape
    assert (np.array(picture.flags.shape) <= pixels).all()
    for i, j in np.ndindex(picture.flags.shape):
        block = shown[i * down : (i + 1) * down, j * across : (j + 1) * across]
        layers = (picture.flags, picture.low, picture.high, picture.values)
        assert tuple(layer[i, j].item() for layer in layers) == slow_pixel(block)


def test_one_nan_survives_in_a_large_picture():
    x = np.ones((2048, 2048), np.float32)
    x[1234, 77] = np.nan
    picture = tile(x, (), (300, 300))
    assert np.argwhere(picture.flags & kinds.NAN).tolist() == [[1234 // 7, 77 // 7]]
    assert (picture.values == 1).all()


def test_three_axes_cannot_be_drawn():
    with pytest.raises(tv.TensorvizError, match="all but two axes"):
        tile(np.zeros((2, 2, 2)))


NOISE = np.random.default_rng(0).standard_normal((64, 64))


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min, -1.7e308])
def test_masks_do_not_take_the_colours(mask):
    scale = colour_range(tv.summary(NOISE + np.triu(np.full((64, 64), mask), 1)))
    assert scale.diverging and scale.clipped
    assert 2 < scale.high == -scale.low < 5


@pytest.mark.parametrize(
    "x",
    [
        np.float32([1, 1, 1, 3.9e-36, 4.1e-28, 9e-43, 2.7e-33, 9.4e-30, 1.2e-22, 2e-37]),
        np.array([100, 100, 3.9e-36, 4.1e-28, 2.7e-33, 9.4e-30, 1.2e-22]),
        np.array([0.997, 0.001, 0.002]),
        np.append(np.exp(NOISE - 30), 1),
    ],
)
def test_the_winners_of_a_saturated_softmax_are_not_a_mask(x):
    places = colour_range(x).place(x)
    np.testing.assert_allclose(places, x / x.max(), atol=0.01)


def test_a_mask_is_left_out_even_if_half_of_the_rest_is_tiny():
    x = np.where(NOISE > 0.2, NOISE, NOISE * 1e-9) + np.triu(np.full((64, 64), -1e9), 1)
    assert 2 < colour_range(x).high < 5


def test_an_outlier_is_clipped_unless_that_is_turned_off():
    x = np.abs(NOISE[:5, :5])
    x[0, 0] = 1e6
    assert colour_range(x).high < 5
    assert colour_range(x, robust=False).high == 1e6


def test_plain_data_keeps_its_whole_range():
    for x, ends in [(np.arange(1000), (0, 999)), (np.eye(50), (0, 1)), ([-1, 0, 4], (-4, 4))]:
        scale = colour_range(tv.summary(x))
        assert (scale.low, scale.high, scale.clipped) == (*ends, False)


@pytest.mark.parametrize(
    "x",
    [
        2**60 + np.arange(5),
        np.uint64(2**64 - 5) + np.arange(5, dtype=np.uint64),
        np.linspace(-1, 1, 5) * 1.7e308,
        np.arange(5) * 5e-324,
        1 + np.arange(5) * 2.0**-52,
    ],
)
def test_extreme_values_are_evenly_placed(x):
    assert colour_range(x).place(x).tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert histogram(tv.summary(x), 5).counts.tolist() == [1] * 5


@pytest.mark.parametrize("x", [[1, 10, 100], [-100, -10, -1], [-100, 0, 1, 100], [0, 1, 100]])
def test_log_scale_and_its_inverse(x):
    scale = colour_range(np.array(x, float), robust=False)
    places = scale.place(np.array(x), log=True).tolist()
    assert [scale.value_at(place, log=True) for place in places] == pytest.approx(x, rel=1e-5)
    if 0 not in x:
        assert places == pytest.approx([0, 0.5, 1])


def test_histogram_is_exact_when_small_and_keeps_the_extremes_when_sampled():
    small = histogram(tv.summary(NOISE[:20]), 16)
    assert (small.sampled, small.counts.tolist()) == (
        False,
        np.histogram(NOISE[:20], 16)[0].tolist(),
    )
    x = np.tile([0.0, 1.0], 100_000)
    x[777] = 3
    large = histogram(tv.summary(x), 3)
    assert large.sampled
    assert large.counts.tolist() == pytest.approx([100_000, 100_000, 1], rel=0.1)
