import argparse
import collections
import dataclasses
import datetime
import itertools
import pathlib
import pickle
from collections.abc import Mapping

import h5py
import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
import zarr

import tensorviz as tv
from tensorviz.core.sources.adapters import adapt
from tensorviz.core.sources.tree import leaves
from tensorviz.files import strided, zips
from tensorviz.files.disk import File
from tensorviz.files.members import FileTensor, Other
from tensorviz.widgets.inspector.collection import Collection
from tests.core.oracles import assert_summary, dirty
from tests.files.writers import WRITERS

INDICES = [(), (3,), (2, -1, 0), np.s_[:, 4], np.s_[::-2, 1:9:3], np.s_[4:4], np.s_[..., ::-1]]
LOADED_WHOLE = {"torch repacked", "torch deflated", "torch sparse"}


@dataclasses.dataclass
class Config:
    dtype: type
    mask: object


def member(path):
    loaded = tv.load(path)
    return loaded["x"] if isinstance(loaded, Mapping) else loaded


def contents(folder):
    return {p: (p.stat().st_mtime_ns, p.read_bytes()) for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_what_was_saved_and_is_left_as_it_was(kind, tmp_path, small_blocks):
    x = dirty(np.random.default_rng(0), (5, 7, 9), share=0.3)
    WRITERS[kind](path := tmp_path / "mes données é.BIN", x)
    before = contents(tmp_path)
    tensor = member(str(path))
    assert isinstance(tensor, FileTensor) == (kind not in LOADED_WHOLE)
    for index in INDICES:
        np.testing.assert_array_equal(adapt(tensor).read(index), x[index])
    assert_summary(tv.summary(tensor), x.astype(float))
    assert tv.locate(tensor).indices.tolist() == np.argwhere(~np.isfinite(x)).tolist()
    assert tv.compare(tensor, x).equal
    assert contents(tmp_path) == before


@pytest.mark.parametrize("kind", ["npy", "npz compressed", "torch", "hdf5 gzip", "zarr array"])
def test_a_tensor_acts_as_an_array_and_can_be_sent_to_a_worker(kind, tmp_path):
    x = np.arange(60.0).reshape(3, 4, 5)
    WRITERS[kind](tmp_path / "x", x)
    tensor = pickle.loads(pickle.dumps(member(tmp_path / "x")))
    assert (len(tensor), tensor.shape, tensor.dtype, tensor[1, 2, 3]) == (3, x.shape, x.dtype, 33)
    assert repr(tensor) == "<float64 [3 × 4 × 5] · 480 B on disk>"
    np.testing.assert_array_equal(np.asarray(tensor), x)
    np.testing.assert_array_equal(list(tensor), x)
    with pytest.raises(TypeError, match="integers and slices"):
        tensor[[0, 1]]


@pytest.mark.parametrize("kind", ["npy", "npz compressed", "safetensors", "torch", "zarr array"])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1, 1)])
def test_scalars_and_empty_tensors(kind, shape, tmp_path):
    x = np.full(shape, np.nan, np.float32)
    if kind.startswith("zarr"):
        zarr.create_array(tmp_path / "x", shape=shape, dtype="f4", fill_value=np.nan)
    else:
        WRITERS[kind](tmp_path / "x", x)
    found = tv.summary(member(tmp_path / "x"))
    assert (found.shape, found.nan) == (shape, x.size)
    assert Collection({"x": member(tmp_path / "x")}).rows[0].summary == found


@pytest.mark.parametrize("kind", ["npy", "npy fortran", "npz compressed", "torch view"])
def test_random_slices_with_small_buffers(kind, tmp_path, monkeypatch):
    for name, value in {"_GAP": 24, "_MOST_BUFFERED": 400, "_MOST_READS": 20}.items():
        monkeypatch.setattr(strided, name, value)
    for name, value in {"_INPUT": 50, "_OUTPUT": 300, "_LEAST_SPACING": 700}.items():
        monkeypatch.setattr(zips, name, value)
    rng = np.random.default_rng(1)
    x = np.arange(11 * 13 * 17, dtype=np.float32).reshape(11, 13, 17)
    WRITERS[kind](tmp_path / "x", x)
    tensor = member(tmp_path / "x")
    for _ in range(300):
        index = tuple(
            int(rng.integers(side))
            if rng.random() < 0.2
            else slice(*rng.choice([None, None, *range(0, side, 3)], 2), rng.choice([1, 1, 3, -2]))
            for side in x.shape
        )
        np.testing.assert_array_equal(tensor[index], x[index])


@pytest.mark.parametrize("kind", ["npy", "npz", "safetensors", "torch", "hdf5"])
def test_listing_reads_headers_and_a_slice_reads_little(kind, tmp_path, monkeypatch):
    read, fill = [], File.fill
    monkeypatch.setattr(
        File, "fill", lambda f, at, rows: (read.append(rows.size), fill(f, at, rows))
    )
    WRITERS[kind](tmp_path / "x", np.ones((20, 50, 2000), np.float32))
    tensor = member(tmp_path / "x")
    assert not read
    assert tensor[7, 3].sum() + tensor[:, 3, 5].sum() == 2020
    assert read == [2000 * 4, 20 * 4]


NARROW = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
ORDINARY = ["float16", "float64", "complex64", "int8", "int64", "uint8", "uint32", "bool"]


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_every_dtype(save, tmp_path):
    values = torch.tensor([0.0, 1.0, 2.5, 96.0])
    tensors = {name: values.to(getattr(torch, name)) for name in NARROW + ORDINARY}
    save(tensors, tmp_path / "x")
    loaded = tv.load(tmp_path / "x")
    for name, tensor in tensors.items():
        assert isinstance(loaded[name], FileTensor)
        assert loaded[name].dtype.name == name
        assert loaded[name][:].astype(complex).tolist() == tensor.to(torch.complex128).tolist()


def test_narrow_floats_that_numpy_saved(tmp_path):
    values = np.array([1.5, np.nan, -2])
    np.save(tmp_path / "b.npy", values.astype(ml_dtypes.bfloat16))
    np.save(tmp_path / "e.npy", values.astype(ml_dtypes.float8_e5m2))
    with pytest.raises(tv.TensorvizError, match="dtype='bfloat16'"):
        tv.load(tmp_path / "b.npy")
    for tensor in tv.load(tmp_path / "b.npy", dtype="bfloat16"), tv.load(tmp_path / "e.npy"):
        np.testing.assert_array_equal(tensor[:].astype(float), values)
    with pytest.raises(TypeError, match="no dtype 'half-ish'"):
        tv.load(tmp_path / "b.npy", dtype="half-ish")


def test_a_training_checkpoint(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.randn(4, 3)).sum().backward()
    optimiser.step()
    saved = {
        "model": model.state_dict(),
        "optimiser": optimiser.state_dict(),
        "epoch": 3,
        "config": Config(np.float32, torch.zeros(2)),
        "version": torch.__version__,
        "losses": collections.defaultdict(list, train=collections.deque([torch.ones(1)], 5)),
        "nothing": np.zeros((0, 3)),
        "best": np.float32(0.25),
        "history": np.asfortranarray(np.arange(6.0).reshape(2, 3).astype(">f8")),
        "labels": np.array(["cat", None]),
        "args": argparse.Namespace(lr=0.1, out=pathlib.Path("runs"), name="a", w=torch.ones(2)),
        "when": datetime.datetime(2020, 1, 1),
        "random": np.random.RandomState(0).get_state(),
        "counts": collections.Counter({np.int64(4): 2}),
        "positions": torch.arange(4).expand(3, 4),
    }
    saved["itself"] = saved
    torch.save(saved, tmp_path / "c.ckpt")
    allowed = set(torch.serialization.get_safe_globals())
    loaded = tv.load(tmp_path / "c.ckpt")
    assert set(torch.serialization.get_safe_globals()) == allowed
    assert (loaded["epoch"], loaded["best"], loaded["args"].lr) == (3, np.float32(0.25), 0.1)
    assert loaded["counts"] == {4: 2}
    assert all(isinstance(loaded[name], Other) for name in ("labels", "when", "itself"))
    found = tv.compare(loaded, saved)
    assert found.equal
    assert {
        "model.0.weight",
        "optimiser.state[0].exp_avg",
        "args.w",
        "history",
        "config.mask",
    } <= set(found)
    assert isinstance(loaded["model"]["0.weight"], FileTensor)


@pytest.mark.filterwarnings("ignore:.*(quantize|TypedStorage)")
def test_checkpoints_of_odd_tensors(tmp_path):
    z = torch.tensor([1 + 2j, 3 - 1j])
    quantised = torch.quantize_per_tensor(torch.tensor([0.5, 1.0]), 0.5, 0, torch.qint8)
    for tensor in z.conj(), z.conj().imag, quantised, torch.ones(3):
        torch.save(tensor, tmp_path / "x.pt")
        assert tv.compare(tv.load(tmp_path / "x.pt"), tensor).equal


@pytest.mark.filterwarnings("ignore:.*not part in the Zarr format 3")  # Strings, before zarr 3.1.
def test_members_that_are_not_tensors_do_not_spoil_the_rest(tmp_path):
    np.savez(tmp_path / "a.npz", x=[np.nan], o=np.array([{}]), s=["a"], r=np.zeros(2, "i4,f4"))
    with h5py.File(tmp_path / "a.h5", "w") as root:
        root["x"], root["s"], root["r"] = [np.nan], "text", np.zeros(2, "i4,f4")
        root["o"], root["e"], root["loop"] = h5py.SoftLink("/gone"), h5py.Empty("f4"), root
    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    group["x"] = np.array([np.nan])
    group.create_array("s", shape=2, dtype=str)
    (tmp_path / "a.zarr" / ".DS_Store").touch()
    for name, others in {"a.npz": "osr", "a.h5": "sroe", "a.zarr": "s"}.items():
        loaded = tv.load(tmp_path / name)
        assert {key for key in loaded if isinstance(loaded[key], Other)} == set(others)
        assert [(path, tv.summary(x).nan) for path, x in leaves(loaded)] == [("x", 1)]


def test_groups_and_names(tmp_path):
    x = np.arange(6).reshape(2, 3)
    with h5py.File(tmp_path / "h", "w") as root:
        root["a/b/x"] = x
        root.create_dataset("unwritten", (4,), "f4", fillvalue=np.nan)
    zarr.create_array(tmp_path / "z", name="a/b/x", data=x, dimension_names="tv")
    for name, keys in itertools.product("hz", (["a/b/x"], ["a", "b", "x"])):
        found = tv.load(tmp_path / name)
        for key in keys:
            found = found[key]
        assert found[:].tolist() == x.tolist()
    assert [path for path, _ in leaves(zarr.open_group(tmp_path / "z"))] == ["a.b.x"]
    assert found.names == ("t", "v")
    assert tv.summary(tv.load(tmp_path / "h")["unwritten"]).nan == 4
    with pytest.raises(KeyError, match=r"no member 'a/b/y'.*'a/b/x'"):
        tv.load(tmp_path / "h")["a/b/y"]
