import copy
import operator
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
import xarray as xr
from numpy.testing import assert_array_equal

import tensorviz as tv
from tensorviz import Tensor

DTYPES = ["i1", "u2", "i4", ">i4", "u8", "f2", "f4", "f8", "c8", ml_dtypes.bfloat16]
COMPARISONS = {
    "greater_than_mask": operator.gt,
    "greater_than_or_equal_mask": operator.ge,
    "less_than_mask": operator.lt,
    "less_than_or_equal_mask": operator.le,
}


def grid(dtype=int):
    return np.arange(1, 7).reshape(2, 3).astype(dtype)


def assert_tensor(result, expected):
    assert type(result) is Tensor
    assert_array_equal(result.array, expected, strict=True)


def test_an_array_is_wrapped_without_a_copy():
    array = grid()
    assert Tensor(array).array is array
    assert np.asarray(Tensor(Tensor(array))) is array
    assert not np.shares_memory(np.array(Tensor(array)), array)


def test_other_tensors_are_copied_with_their_names():
    assert_tensor(Tensor(2.5), np.array(2.5))
    assert_tensor(Tensor(grid().tolist()), grid())
    assert_tensor(Tensor(torch.ones(2, requires_grad=True)), np.ones(2, "f4"))
    assert Tensor(xr.DataArray(grid(), dims=("y", "x"))).names == ("y", "x")
    assert Tensor(Tensor(grid(), "y x")).names == ("y", "x")


@pytest.mark.parametrize("data", ["12", [[1], [2, 3]], None, np.ma.masked_equal([1, 2], 1)])
def test_what_is_not_numbers_is_refused(data):
    with pytest.raises(tv.TensorvizError):
        Tensor(data)


def test_factories():
    assert_tensor(Tensor.zeros((0, 3)), np.zeros((0, 3)))
    assert_tensor(Tensor.ones(2, "i4"), np.ones(2, "i4"))
    assert_tensor(Tensor.eye(1, int), np.array([[1]]))
    assert_tensor(Tensor.full((2,), 7), np.array([7, 7]))
    assert_tensor(Tensor.scalar(3, "u1"), np.array(3, "u1"))
    with pytest.raises(tv.TensorvizError, match=r"300 as uint8"):
        Tensor.full(2, 300, "u1")
    with pytest.raises(tv.TensorvizError, match="scalar"):
        Tensor.scalar([1, 2])


def test_a_placeholder_has_a_shape_and_no_values():
    holder = pickle.loads(pickle.dumps(Tensor.placeholder((10**6, 10**6), "f4", "y x")))
    assert (holder.shape, holder.ndim, holder.size, len(holder)) == ((10**6,) * 2, 2, 10**12, 10**6)
    assert (holder.dtype, holder.names, holder.is_placeholder) == ("f4", ("y", "x"), True)
    assert (np.shape(holder), np.ndim(holder)) == (holder.shape, 2)
    assert "no values" in repr(holder)
    uses = [np.asarray, np.sum, abs, tv.summary, Tensor, lambda t: t[0], lambda t: t.reshape(-1)]
    for use in [*uses, lambda t: t.div(2), lambda t: t.write_from([1]), Tensor(1).copy_to]:
        with pytest.raises(tv.TensorvizError, match="no values"):
            use(holder)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "op",
    [
        lambda a: a + a[:1] * 2,
        lambda a: 10 - a,
        lambda a: a[:, :1] * a[0],
        lambda a: a / 2,
        lambda a: 2**a + a**2,
        lambda a: -abs(a),
        lambda a: a == a[::-1],
        lambda a: grid() + a,
        lambda a: a.reshape(-1, 2).T,
        lambda a: a.sum(axis=(-1,)),
        lambda a: a.argmax(0),
        lambda a: a @ a.T,
        lambda a: a.dot(a.T),
        lambda a: np.tensordot(a, a, ([0], [0])),
        lambda a: np.minimum(a, a[::-1]),
        lambda a: np.add.accumulate(a),
        lambda a: np.concatenate([a, grid("i1")], axis=1),
        lambda a: np.stack((a, a), -1),
        lambda a: np.where(a == 2, a, 0),
        lambda a: a[a != 2],
        lambda a: np.split(a, 3, axis=1)[1],
        lambda a: np.unique_counts(a).counts,
        lambda a: a[0, 0, ...] + 1 if isinstance(a, Tensor) else np.asarray(a[0, 0, ...] + 1),
    ],
)
def test_numpy_gives_the_same_on_a_tensor(op, dtype):
    assert_tensor(op(Tensor(grid(dtype), "y x")), op(grid(dtype)))


def test_elements_and_flat_access_follow_c_order():
    tensor = Tensor(grid()).T
    assert (tensor[-1, -1], tensor.flat[1], tensor.sum(), tensor.item(2)) == (6, 4, 21, 2)
    tensor.flat[1], tensor[0, 0] = 40, Tensor(10)
    assert tensor.tolist() == [[10, 40], [2, 5], [3, 6]]
    assert [row.tolist() for row in tensor] == tensor.tolist()
    assert (40 in tensor, 4 in tensor) == (True, False)
    one = Tensor(2)
    assert (int(one), float(one), complex(one), "abc"[one], f"{one:.1f}") == (2, 2, 2, "c", "2.0")
    with pytest.raises(ValueError, match="ambiguous"):
        bool(tensor)
    with pytest.raises(AttributeError):
        tensor.plus(1)


def test_in_place_operators_write_into_the_same_memory():
    array = grid()
    tensor = same = Tensor(array, "y x")
    tensor += [1, 0, -1]
    tensor **= 2
    tensor @= np.eye(3, dtype=int)[::-1]
    assert np.negative(tensor, out=tensor) is same
    assert np.cumsum(tensor, 0, out=tensor) is same
    assert array.tolist() == [[-4, -4, -4], [-29, -29, -29]]
    assert tensor.names == ("y", "x")
    array += tensor
    assert type(array) is np.ndarray


@pytest.mark.parametrize(
    "op",
    [
        lambda t: operator.iadd(t, np.ones((2, 2, 3), int)),
        lambda t: operator.itruediv(t, 2),
        lambda t: operator.ipow(t, [2, 2, -1]),
        lambda t: operator.imatmul(t, np.ones((3, 2), int)),
        np.errstate(divide="raise")(lambda t: operator.ifloordiv(t, [2, 2, 0])),
        lambda t: t.div_([2, 2, 0]),
        lambda t: t.div_(2.0),
        lambda t: t.div_(np.ones((2, 2, 3), int)),
        lambda t: t.apply_(lambda v: 10 // (6 - v)),
        lambda t: t.apply_(lambda v: v * 2**30),
        lambda t: t.set_with_mask_(t > 1, np.nan),
        lambda t: t.set_with_mask_(np.ones((3, 2)), 0),
        lambda t: t.less_than_mask_(np.ones((2, 2, 3))),
    ],
)
def test_an_in_place_op_that_raises_leaves_the_tensor_unchanged(op):
    tensor = Tensor(grid("i4"))
    with pytest.raises((ValueError, TypeError, ArithmeticError)):
        op(tensor)
    assert_tensor(tensor, grid("i4"))


@pytest.mark.parametrize(
    ("name", "args"),
    [("div", [-2]), ("apply", [abs]), ("set_with_mask", [[1, 0], 9])]
    + [(name, [3]) for name in COMPARISONS],
)
def test_in_place_twins_write_through_a_view(name, args):
    array = -grid() + 5
    view = Tensor(array[:, ::2])
    expected = getattr(view, name)(*args).array
    assert_array_equal(array, -grid() + 5)
    assert getattr(view, f"{name}_")(*args) is view
    assert_array_equal(array[:, ::2], expected)


@pytest.mark.parametrize("dtype", [d for d in DTYPES if d != "c8"])
@pytest.mark.parametrize("name", COMPARISONS)
def test_masks_have_the_tensors_dtype(name, dtype):
    expected = COMPARISONS[name](grid(), [2, 2, 6]).astype(dtype)
    assert_tensor(getattr(Tensor(grid(dtype)), name)([2, 2, 6]), expected)


def test_set_with_mask_selects_rather_than_multiplies():
    tensor = Tensor(np.array([np.nan, np.inf, np.nan, 1], "f4"))
    assert_tensor(tensor.set_with_mask([1, 2, 0, 0], 5), np.array([5, 5, np.nan, 1], "f4"))
    assert_tensor(tensor.set_with_mask(True, -np.inf), np.full(4, -np.inf, "f4"))


def test_slice_and_diag_are_copies():
    tensor = Tensor(grid())
    parts = [tensor.slice(-1, -1), tensor.slice(0, 1).slice(0, 0), tensor.diag(), tensor[0].diag()]
    for part, expected in zip(parts, [[3, 6], 4, [1, 5], np.diag([1, 2, 3])], strict=True):
        assert_tensor(part, np.array(expected))
        assert not np.shares_memory(part, tensor)
    for bad in (lambda: tensor.slice(2, 0), lambda: tensor.slice(0, 2), Tensor(1).diag):
        with pytest.raises(tv.TensorvizError):
            bad()


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))]
)
def test_copies_and_pickles_keep_names(clone):
    tensor = Tensor(grid("f4"), ["y", None])
    twin = clone(tensor)
    assert_tensor(twin, grid("f4"))
    assert twin.names == ("y", None)
    assert not np.shares_memory(twin, tensor)


def test_operands_are_freed_without_the_garbage_collector():
    tensor = Tensor(grid(), "y x")
    alive = weakref.ref(tensor.array)
    tensor = (tensor + 1).sum(0)
    assert alive() is None


def test_text():
    assert repr(Tensor(grid(), "y x")) == (
        "Tensor([[1, 2, 3],\n        [4, 5, 6]], names=('y', 'x'))"
    )


def test_it_displays_through_show(monkeypatch):
    shown = []
    monkeypatch.setattr("tensorviz.widgets.show.show", lambda x, name: shown.append(x))
    tensor = Tensor(1)
    tensor._ipython_display_()
    assert shown[0] is tensor
