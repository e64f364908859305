import numpy as np
import pytest

from tensorviz.ops import relate
from tests.ops.cases import called, holds, names
from tests.ops.oracle import nudge


@pytest.mark.parametrize(
    "name",
    names(
        "sum .sum prod .prod mean .mean std .std var .var max .max amax min .min amin ptp median "
        "average linalg.vector_norm scipy.special.logsumexp"
    ),
)
def test_reductions(draw, name):
    x = draw.array(1, 3)
    holds(name, x, axis=draw.axes(x.ndim), keepdims=draw.flag())


def test_reduction_options(draw):
    x, axis = draw(2, 3, 2), draw.axes(3)
    holds("sum", x, axis, None, None, True, draw(), draw.mask((3, 2)))
    holds("max", x, axis, initial=0.0, where=draw.mask(x.shape))
    holds("sum", x, np.int64(1), out=draw(2, 2))
    holds("sum", draw.array(0, 3, least=0))
    holds("sum", draw(2, 0), axis=draw.axis(2))
    holds("mean", [draw(3), draw(3), [1, 2, 3]], axis=draw.axis(2))
    holds("var", x, axis, mean=x.mean(axis, keepdims=True))
    holds("average", x, axis, draw(2, 3, 2), returned=True)
    holds("average", x, 1, weights=draw(3))
    holds("linalg.norm", x, draw.pick(None, 1), draw.pick(0, -1, (0, 2)), draw.flag())
    holds("linalg.matrix_norm", x, keepdims=draw.flag())
    holds("quantile", x, draw.pick(0.5, [0.1, 0.9]), axis, keepdims=draw.flag())
    holds("percentile", x, [50], axis=axis)
    holds("scipy.special.logsumexp", x, axis, b=draw(3, 1))
    holds("trace", x, draw.int(-1, 1), 1, 2)
    holds("linalg.trace", x)
    holds("trapezoid", x, draw.pick(None, draw(2), draw(2, 3, 2)), axis=draw.pick(0, -1))


@pytest.mark.parametrize("name", ["nansum", "nanprod", "nancumsum", "nancumprod"])
def test_sums_and_products_never_pass_a_nan_on(draw, name):
    holds(name, draw.gappy(3, 4), draw.pick(None, 0, -1), probe=nudge)


@pytest.mark.parametrize("name", ["nanmean", "nanstd", "nanvar", "nanmax", "nanmin", "nanmedian"])
def test_skipped_nans_feed_only_a_lane_of_nothing_else(name):
    x = np.array([[1, np.nan, 3], [np.nan] * 3])
    relation = relate(called(name, x, axis=1))
    assert relation.sources((0,))[0].tolist() == [[0, 0], [0, 2]]
    assert relation.sources((1,))[0].tolist() == [[1, 0], [1, 1], [1, 2]]
    assert relation.forward([np.isnan(x)]).tolist() == [False, True]
    assert relation.backward(np.array([True, False]))[0].tolist() == [[1, 0, 1], [0, 0, 0]]


def test_scans(draw):
    x = draw.array(1, 3)
    axis = draw.axis(x.ndim)
    for name in ("cumsum", ".cumsum", "cumprod", ".cumprod"):
        holds(name, x, draw.pick(None, axis))
    holds("cumsum", draw())
    holds("unwrap", x, axis=axis)
    if hasattr(np, "cumulative_sum"):  # from NumPy 2.1
        holds("cumulative_sum", x, axis=axis, include_initial=draw.flag())


def test_softmax(draw):
    x = draw.array(1, 3)
    holds("scipy.special.softmax", x, draw.axes(x.ndim))
    holds("scipy.special.log_softmax", x, axis=draw.axes(x.ndim))


def test_positions_of_extremes_come_from_their_lane():
    x = np.arange(6.0).reshape(2, 3)
    assert relate(called(".argmax", x, 0)).sources((2,))[0].tolist() == [[0, 2], [1, 2]]
    assert relate(called("argsort", x, 0)).sources((0, 2))[0].tolist() == [[0, 2], [1, 2]]


def test_differences(draw):
    x, axis = draw(4, 5), draw.axis(2)
    holds("diff", x, draw.int(0, 3), axis)
    holds("diff", x, axis=0, prepend=draw(), append=draw(2, 5))
    holds("ediff1d", x)
    holds("gradient", x, edge_order=draw.int(1, 2))
    holds("gradient", x, draw(), axis=axis)
    holds("gradient", x, np.cumsum(draw(4)).tolist(), list(range(5)), edge_order=draw.int(1, 2))


def test_interpolation_and_polynomials(draw):
    at, knots = np.array([[-1, 0.5], [1, 1.5], [3, 4]]), [0, 1, 2, 3]
    holds("interp", at, knots, draw(4), draw.pick(None, draw()), right=draw.pick(None, draw()))
    holds("polyval", draw(3), draw(2, 2))
    holds("vander", draw(3), draw.int(1, 4), increasing=draw.flag())


def test_fourier_transforms(draw):
    x = draw(3, 4, 2)
    # Odd lengths, because an even real transform has coefficients that are exactly zero.
    for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
        holds(f"fft.{name}", x, draw.pick(3, 5, 7), draw.axis(3))
    for name in ("fft2", "ifft2", "rfft2", "irfft2"):
        holds(f"fft.{name}", x, draw.pick((3, 3), (2, 5)))
    for name in ("fft", "rfft2", "fftn", "rfftn"):
        holds(f"fft.{name}", x)
    for name in ("fftn", "ifftn", "rfftn", "irfftn"):
        holds(f"fft.{name}", x, s=(3, 3), axes=(1, 0))
