"""One contract holds every adapter to NumPy's answer; then what is special to each."""

import io
import pickle
import subprocess
import sys
import warnings

import dask.array as da
import h5py
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
import zarr
from scipy import sparse

import tensorviz as tv
from tensorviz.core.sources.adapters import adapt, is_tensor
from tensorviz.core.stats.checks import fingerprint
from tensorviz.core.stats.find_next import nth, step
from tensorviz.core.stats.survey import survey
from tensorviz.core.stats.tiles import tile
from tests.core.oracles import MASKS, assert_summary, dirty


class Converts:
    names = ("row", None)

    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array


def in_hdf5(x, **options):
    return h5py.File(io.BytesIO(), "w").create_dataset("x", data=x, **options)


def quietly(make):
    def build(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch calls its sparse layouts beta.
            return make(torch.from_numpy(x))

    return build


WRAPPERS = {
    "numpy": lambda x: x,
    "big-endian": lambda x: x.astype(">f8"),
    "masked": lambda x: np.ma.array(x, mask=False),
    "list": np.ndarray.tolist,
    "list of tensors": lambda x: [torch.tensor(row, requires_grad=True) for row in x],
    "__array__": Converts,
    "tv.Tensor": tv.Tensor,
    "torch": lambda x: torch.from_numpy(x.T.copy()).T,
    "torch coo": quietly(torch.Tensor.to_sparse),
    "torch hybrid": quietly(lambda t: t.to_sparse(1)),
    "torch csr": quietly(torch.Tensor.to_sparse_csr),
    "jax": jnp.asarray,
    "xarray": xr.DataArray,
    "xarray on dask": lambda x: xr.DataArray(da.from_array(x, chunks=7)),
    "pandas": pd.DataFrame,
    "scipy csc": sparse.csc_matrix,
    "dask": lambda x: da.from_array(x, chunks=((5, 0, 8), (4, 7))),
    "h5py": in_hdf5,
    "h5py chunked": lambda x: in_hdf5(x, chunks=(4, 3)),
    "zarr": lambda x: zarr.create_array({}, data=x, chunks=(4, 3)),
}
INDICES = [(), (3,), (2, -1), np.s_[:, 4], np.s_[::-2, 1:9:3], np.s_[4:4], np.s_[..., ::-1]]


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_contract(wrap, small_blocks):
    x = dirty(np.random.default_rng(0), (13, 11), share=0.4)
    wrapped = wrap(x)
    assert is_tensor(wrapped) or isinstance(wrapped, list)
    source = adapt(wrapped)
    assert source.shape == x.shape
    for index in INDICES:
        np.testing.assert_array_equal(source.read(index), x[index])
        assert source.read(index).shape == x[index].shape
        assert_summary(tv.summary(source.select(index)), np.asarray(x[index], float))
        picture, expected = tile(source, index, (4, 3)), tile(x[index], (), (4, 3))
        np.testing.assert_array_equal(picture.flags, expected.flags)
        np.testing.assert_array_equal(picture.values, expected.values)
    np.testing.assert_array_equal(source.select(np.s_[::-1, 2:]).read(np.s_[1::3, 0]), x[-2::-3, 2])
    for kind, mask in MASKS.items():
        np.testing.assert_array_equal(tv.locate(source, kind).indices, np.argwhere(mask(x)))
    assert nth(source, "zero", 3) == tuple(np.argwhere(x == 0)[3])
    assert survey(source).findings == survey(x).findings
    other = x.copy()
    other[7, 2] = 99
    for result in (
        tv.compare(source, other),
        tv.compare(other, source),
        tv.compare(source, wrap(other)),
    ):
        assert (result.count, result.worst) == (1, (7, 2))


def test_names_and_labels():
    labelled = xr.DataArray(np.zeros((2, 3)), dims=("y", "x"), coords={"x": ["a", "b", "c"]})
    source = adapt(labelled)
    assert (source.names, source.label(0, 1), source.label(1, 1)) == (("y", "x"), None, "b")
    part = source.select(np.s_[0, ::-1])
    assert (part.names, part.label(0, 0)) == (("x",), "c")
    frame = adapt(pd.DataFrame({"p": [1, 2]}, index=pd.Index(["u", "v"], name="who")))
    assert (frame.names, frame.label(0, 1), frame.label(1, 0)) == (("who", None), "v", "p")
    assert adapt(Converts(np.zeros((1, 1)))).names == ("row", None)
    assert adapt(tv.Tensor(np.zeros(2), names=["t"])).names == ("t",)
    assert adapt(labelled, names=["a", None]).names == ("a", None)
    with pytest.raises(ValueError, match="Give 2 names"):
        adapt(labelled, names=["a"])


def test_pandas_tells_missing_from_nan():
    frame = pd.DataFrame({"a": pd.array([1, None, 3], "Int64"), "b": [np.nan, 2.0, 0.0]})
    result = tv.summary(frame)
    assert (result.masked, result.nan, result.zeros, result.mean) == (1, 1, 1, 1.5)
    assert tv.locate(frame, "masked").indices.tolist() == [[1, 0]]
    assert tv.summary(pd.Series([2**60 + 1, None], dtype="Int64")).max == 2**60 + 1
    with pytest.raises(TypeError, match="column 'c'"):
        tv.summary(frame.assign(c="text"))


NARROW = [name for name in dir(ml_dtypes) if name.startswith(("float", "bfloat", "int", "uint"))]


@pytest.mark.parametrize("name", [*NARROW, "float16", ">f2"])
def test_every_value_of_narrow_dtypes(name, both_paths):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    integers = "int" in name
    bits = (ml_dtypes.iinfo if integers else ml_dtypes.finfo)(dtype.type).bits
    x = np.arange(0, 2**bits, 1 if bits < 16 else 32, f"u{dtype.itemsize}").view(dtype)
    with np.errstate(invalid="ignore"):
        reference = x.astype(np.int64 if integers else np.float64)
    assert_summary(tv.summary(x), reference)
    assert tv.compare(x, reference, 0, 0).equal
    for kind, mask in MASKS.items():
        assert tv.locate(x, kind).count == mask(reference).sum()


def test_looking_leaves_torch_storage_resizable_and_notices_when_it_is_freed():
    tensor = torch.ones(8, requires_grad=True)
    source = adapt(tensor)
    assert tv.summary([tensor]).max == tv.summary(source).max == 1
    assert (tensor.grad, tensor._version) == (None, 0)
    tensor.untyped_storage().resize_(0)
    with pytest.raises(tv.TensorvizError, match="freed"):
        tv.summary(source)


def test_per_channel_quantised_tensor():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scales, zeros = torch.tensor([0.5, 2.0]), torch.tensor([0, 1])
        x = torch.quantize_per_channel(torch.tensor([[1.5], [4.0]]), scales, zeros, 0, torch.qint8)
    result = tv.summary(x)
    assert (result.dtype_name, result.min, result.max) == ("qint8", 1.5, 4.0)


def test_transformed_tensors_are_refused():
    with pytest.raises(tv.TensorvizError, match="vmap"):
        torch.vmap(tv.summary)(torch.ones(2, 2))
    with pytest.raises(tv.TensorvizError, match="tracer"):
        jax.jit(tv.summary)(1.0)


def test_looking_does_not_stop_jax_donation():
    x = jnp.arange(1024.0) + 1
    source = adapt(x)
    assert tv.summary(source).max == 1024
    jax.jit(lambda y: y + 1, donate_argnums=0)(x).block_until_ready()
    assert x.is_deleted()
    with pytest.raises(tv.TensorvizError, match="deleted"):
        source.read()


def test_vast_sparse_matrix_is_never_made_dense():
    side = 10**7
    entries = ([np.nan, 2.0, 3.0], ([5, 0, 0], [side - 1, 0, 0]))
    x = sparse.coo_array(entries, shape=(side, side))
    seen = survey(x)
    assert (seen.summary.zeros, seen.summary.nan, seen.summary.max) == (side**2 - 2, 1, 5)
    assert str(seen.findings[0]) == f"NaN at [5, {side - 1}]"
    assert tv.locate(x, "zero", 2).indices.tolist() == [[0, 1], [0, 2]]
    assert step(x, "nan", None) == (0, (5, side - 1))
    assert tile(x, (), (2, 2)).values.tolist() == [[5, 0], [0, 0]]
    assert tv.compare(x, x * 2).worst == (0, 0)
    assert x.nnz == 3


def test_dask_computes_each_chunk_once_and_partials_travel():
    computed = []

    def note(block):
        computed.append(block.shape)
        return block

    x = da.ones((8, 8), chunks=4).map_blocks(note, meta=np.empty((0, 0)))
    for call in (tv.summary, tv.locate, survey, lambda y: tv.compare(np.zeros((8, 8)), y)):
        computed.clear()
        call(x)
        assert len(computed) == 4
    computed.clear()
    tile(x, np.s_[:4, :4])
    assert len(computed) == 1
    assert fingerprint(adapt(x)) == 0
    assert pickle.loads(pickle.dumps(tv.summary(x))).mean == 1


@pytest.mark.parametrize(
    ("value", "cause"),
    [("1.5", "a string"), (None, "NoneType"), ({"a": 1}, "dict"), ([1, "a"], "a string")],
)
def test_other_things_are_refused(value, cause):
    assert not is_tensor(value)
    with pytest.raises(TypeError, match=cause):
        tv.summary(value)


def test_cyclic_list_is_refused():
    cyclic = []
    cyclic += [cyclic, cyclic]
    with pytest.raises(ValueError, match="contains itself"):
        tv.summary(cyclic)


def test_small_work_loads_no_framework_and_no_compiler():
    code = """
import sys, numpy as np, tensorviz as tv
from tensorviz.core.stats import checks
from tensorviz.core.stats import survey
from tensorviz.core.stats import tiles
x = np.zeros((1000, 1000), np.float16)
x[::3] = np.nan
str(tv.summary(x)), tv.locate(x), tv.compare(x, x), survey.survey(x), tiles.tile(x), checks.peak(x)
print(*{"numba", "ml_dtypes", "torch", "jax", "pandas", "scipy", "dask"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
