import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorviz as tv
from tensorviz import Tensor

INTEGERS = ["i1", "u1", "i4", "u4", "i8", "u8"]


def draw(dtype, shape, seed=0):
    """Values of every magnitude."""
    rng, info = np.random.default_rng(seed), np.iinfo(dtype)
    values = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    return values >> rng.integers(0, info.bits, shape).astype(dtype)


def exact(a, b):
    return [math.trunc(Fraction(x, y)) for x, y in zip(a.tolist(), b.tolist(), strict=True)]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_div_is_exact(dtype, both_paths, short_runs):
    info = np.iinfo(dtype)
    edges = [v for v in (info.min, info.min + 1, -49, -1, 0, 1, 49, 98, info.max) if v >= info.min]
    pairs = np.array(list(itertools.product(edges, repeat=2)), dtype).T
    a, b = np.hstack([pairs, draw(dtype, (2, 3000))])
    keep = (b != 0) & ~((a == info.min) & (b == -1))
    quotient = Tensor(a[keep]).div(b[keep])
    assert quotient.dtype == dtype
    assert quotient.tolist() == exact(a[keep], b[keep])
    for divisor in (1, 7, 49, info.max):
        assert Tensor(a).div(divisor).tolist() == exact(a, np.full_like(a, divisor))


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8"])
def test_the_one_quotient_that_overflows_is_an_error(dtype, both_paths):
    with pytest.raises(OverflowError, match=f"{-np.iinfo(dtype).min} does not fit"):
        Tensor(np.array([4, np.iinfo(dtype).min], dtype)).div(-1)


@pytest.mark.parametrize("top", [2**53 - 1, 2**53 + 1])
def test_div_where_floats_stop_holding_integers(top, both_paths):
    a = np.outer([1, -1], top - np.arange(200)).ravel()
    for divisor in (1, 3, 49, 2**26 + 1, top - 1, top, top + 1):
        assert Tensor(a).div(divisor).tolist() == exact(a, np.full_like(a, divisor))


@pytest.mark.parametrize("dtypes", [("f4", "f4"), ("f2", ">f8"), ("i2", "f4"), ("c8", "i1")])
def test_div_of_floats_is_numpys(dtypes, short_runs):
    a, b = (np.arange(1, 5001).reshape(50, 100).astype(dtype) for dtype in dtypes)
    b[b == 0] = 3
    assert_array_equal(Tensor(a).div(b[::-1].copy()).array, a / b[::-1], strict=True)


def test_div_obeys_errstate_in_every_thread(short_runs):
    infinite = np.full(5000, np.inf)
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        Tensor(infinite).div(infinite)


def test_div_across_dtypes():
    assert Tensor(np.array([2**64 - 1], "u8")).div([3]).tolist() == [(2**64 - 1) // 3]
    assert Tensor([-(2**63), 5]).div(np.array([2**63], "u8")).tolist() == [-1, 0]
    assert Tensor(np.array([-128, 127], "i1")).div(128).tolist() == [-1, 0]
    assert Tensor([5]).div(-(10**30)).tolist() == [0]
    assert_array_equal(Tensor([True]).div(True), np.array([1], "i1"), strict=True)
    assert Tensor(100).div(Tensor([[-7], [7]])).tolist() == [[-14], [14]]
    assert Tensor(np.array([-7], ">i2")).div(2).tolist() == [-3]
    assert Tensor([-7]).div(2.0).tolist() == Tensor([-7.0]).div(2).tolist() == [-3.5]
    assert Tensor(np.array([7], "f4")).div(2).dtype == "f4"
    assert Tensor.zeros((0, 2), int).div([1, 2]).shape == (0, 2)
    with pytest.raises(OverflowError, match="-127 does not fit uint8"):
        Tensor(np.array([255], "u1")).div(-2)


@pytest.mark.parametrize("dtype", [int, float])
def test_a_zero_divisor_is_named(dtype):
    with pytest.raises(ZeroDivisionError, match=r"zero at \[1, 0\]") as caught:
        Tensor.ones(2, dtype).div([[1, 2], [0, 4]])
    assert isinstance(caught.value, tv.TensorvizError)


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", "u8"])
def test_products_equal_numpys_with_overflow(dtype, both_paths):
    a, b = draw(dtype, (2, 1, 45, 43)), draw(dtype, (3, 37, 43), seed=1).mT
    for op in (
        lambda a, b: a @ b,
        lambda a, b: a @ b[0],
        lambda a, b: a[0, 0] @ b[0, :, 0],
        lambda a, b: a[0, 0] @ b[0].astype(">i2"),
        lambda a, b: np.dot(a, b[0]),
        lambda a, b: np.tensordot(a, b, ([-1], [1])),
        lambda a, b: np.tensordot(a[..., :0], b[0, :0], 1),
    ):
        assert_array_equal(op(Tensor(a), b).array, op(a, b), strict=True)


def test_mismatched_products_raise_as_numpy_does():
    a = Tensor.ones((2, 3), int)
    for op in (np.matmul, np.dot, lambda a, b: np.tensordot(a, b, 1)):
        with pytest.raises(ValueError, match="mismatch"):
            op(a, a)
