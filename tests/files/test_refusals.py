import contextlib
import io
import json
import os
import pickle
import struct
import sys
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
import safetensors.numpy
import torch
import zarr
from numpy.lib import format as npy_format

import tensorviz as tv
from tensorviz.core.sources.tree import leaves
from tests.files.test_formats import LOADED_WHOLE, member
from tests.files.writers import WRITERS, safetensors_bytes, sharded

X = np.arange(4 * 6 * 8, dtype=np.float32).reshape(4, 6, 8)
SINGLE_FILES = ["npy", "npz", "npz compressed", "safetensors", "torch", "hdf5"]
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def scan_all(path):
    return [tv.summary(x) for _, x in leaves(tv.load(path))]


def refused(match):
    return pytest.raises(tv.TensorvizError, match=match)


class Trap:
    """Unpickling this makes a folder."""

    def __init__(self, path, function=os.mkdir):
        self.path, self.function = str(path), function

    def __reduce__(self):
        return self.function, (self.path,)


def test_no_format_runs_code(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    trap, path = Trap(tmp_path / "ran"), tmp_path / "x.npy"
    for new_format, why in (True, "would run .*mkdir"), (False, "from before PyTorch 1.6"):
        torch.save({"x": trap}, path, _use_new_zipfile_serialization=new_format)
        with refused(why):
            tv.load(path)
    torch.save(Trap(f"__import__('os').mkdir({trap.path!r})", eval), path)
    with refused("would run builtins.eval"):
        tv.load(path)
    torch.save({"x": np.array([trap])}, path)
    with refused("would run"):
        tv.load(path)
    np.save(path, np.array([trap]))
    with refused("pickled Python objects"):
        tv.load(path)
    path.write_bytes(pickle.dumps(trap))
    with refused("plain pickle"):
        tv.load(path)
    store = tmp_path / "z"
    zarr.create_array(store, shape=1, dtype="f4", zarr_format=2)
    (store / "0").write_bytes(pickle.dumps(trap))
    metadata = json.loads((store / ".zarray").read_text())
    for codecs in [
        {"compressor": {"id": "pickle"}},
        {"compressor": None, "filters": [{"id": "zlib"}, {"id": "pickle"}]},
    ]:
        (store / ".zarray").write_text(json.dumps(metadata | codecs))
        with refused("'pickle'|pickled"):
            scan_all(store)
    assert not (tmp_path / "ran").exists()


class Sly:
    def __setstate__(self, state):
        os.mkdir(state["path"])


def test_an_unknown_class_is_not_run_even_if_the_program_has_allowed_it(tmp_path):
    sly = Sly()
    sly.path = str(tmp_path / "ran")
    torch.save(sly, tmp_path / "x")
    with torch.serialization.safe_globals([Sly]):
        assert tv.load(tmp_path / "x").path == sly.path
    assert not (tmp_path / "ran").exists()


def test_modules_and_old_pytorch(tmp_path, monkeypatch):
    torch.save(torch.nn.Linear(1, 1), tmp_path / "module")
    with refused("Linear.*state_dict"):
        tv.load(tmp_path / "module")
    # PyTorch no longer writes TorchScript. Its archives are checkpoints with this one more entry.
    torch.save({}, tmp_path / "script")
    with zipfile.ZipFile(tmp_path / "script", "a") as archive:
        archive.writestr("script/constants.pkl", pickle.dumps(()))
    with refused("TorchScript"):
        tv.load(tmp_path / "script")
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.9.1+cpu"))
    with refused("Upgrade"):
        tv.load(tmp_path / "module")


@pytest.mark.parametrize("kind", [*SINGLE_FILES, "zarr zip"])
def test_a_truncated_file_is_refused_when_it_is_opened(kind, tmp_path):
    WRITERS[kind](path := tmp_path / "x", X)
    whole = path.read_bytes()
    for length in 40, len(whole) // 2, len(whole) - 1:
        path.write_bytes(whole[:length])
        with refused("truncated"):
            tv.load(path)


@pytest.mark.parametrize("name", ["a.npy", "a.safetensors", "a.pt", "a.h5", "a.index.json"])
def test_a_git_lfs_pointer(name, tmp_path):
    (tmp_path / name).write_bytes(POINTER)
    with refused("Git LFS pointer"):
        tv.load(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"\n<!DOCTYPE html>", "web page"), (b"1,2\n3,4", "none of .npy")],
)
def test_other_things(content, cause, tmp_path):
    (tmp_path / "a.npy").write_bytes(content)
    with refused(cause):
        tv.load(tmp_path / "a.npy")


def test_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match="no such file") as caught:
        tv.load(tmp_path / "gone.npy")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with refused("neither a zarr store"):
        tv.load(tmp_path)
    with refused("not a regular file"):
        tv.load(os.devnull)
    with pytest.raises(TypeError, match="give the path"):
        tv.load(X)


def test_shards(tmp_path):
    sharded(tmp_path, X)
    index, shard = tmp_path / "model.safetensors.index.json", tmp_path / "model-00002-of-00002"
    assert list(tv.load(index)) == ["other", "x"]
    shard.write_bytes(POINTER)
    with refused("00002-of-00002: it is a Git LFS pointer"):
        tv.load(index)
    shard.unlink()
    with refused("1 of its 2 shards are missing, first model-00002-of-00002"):
        tv.load(index)
    for places, cause in [
        ({"x": "model-00001-of-00002"}, "does not hold it"),
        ({"x": "../x"}, "within its folder"),
        ({"x": str(index)}, "within its folder"),
        ({"x": index.name}, "none of"),
        (["x"], "not an index"),
    ]:
        index.write_text(json.dumps({"weight_map": places}))
        with refused(cause):
            tv.load(index)


@pytest.mark.parametrize(
    ("kind", "package"), [("hdf5", "h5py"), ("zarr zip", "zarr"), ("torch",) * 2]
)
def test_a_missing_package_is_named(kind, package, tmp_path, monkeypatch):
    WRITERS[kind](tmp_path / "x", X)
    monkeypatch.setitem(sys.modules, package, None)
    with refused(f"pip install {package}") as caught:
        tv.load(tmp_path / "x")
    assert isinstance(caught.value, ImportError)


def npy_header(shape):
    stream = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(stream, header)
    return stream.getvalue()


def zipped(path, content):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", content)


def entry(shape, offsets):
    return {"dtype": "F32", "shape": shape, "data_offsets": offsets}


def huge_hdf5(path, shape, chunks):
    with h5py.File(path, "w") as root:
        root.create_dataset("x", shape, "u1", chunks=chunks)


BOASTS = {
    "npy": (lambda p: p.write_bytes(npy_header((10**13,))), "claims 80000000000000 bytes"),
    "npy empty": (lambda p: p.write_bytes(npy_header((0, 10**30))), "limit"),
    "npy negative": (lambda p: p.write_bytes(npy_header((-1,))), "damaged"),
    "npy header": (lambda p: p.write_bytes(b"\x93NUMPY\2\0\xff\xff\xff\xff{"), "limit"),
    "npz": (lambda p: zipped(p, npy_header((10**12,))), "claims"),
    "safetensors header": (lambda p: p.write_bytes(struct.pack("<Q", 2**60) + b"{}"), "claims"),
    "safetensors data": (
        lambda p: p.write_bytes(safetensors_bytes({"x": entry([10**9], [0, 4 * 10**9])})),
        "truncated",
    ),
    "safetensors shape": (
        lambda p: p.write_bytes(safetensors_bytes({"x": entry([10**9], [0, 4])}, bytes(4))),
        "claims 4000000000 bytes",
    ),
    "safetensors overlap": (
        lambda p: p.write_bytes(
            safetensors_bytes(dict.fromkeys("ab", entry([1], [0, 4])), bytes(4))
        ),
        "overlaps",
    ),
    "torch stride 0": (lambda p: torch.save(torch.ones(1).expand(10**6, 10**6), p), "repeats"),
    "hdf5 shape": (lambda p: huge_hdf5(p, (10**9, 10**9), (9, 9)), "limit is 2..44"),
    "hdf5 chunk": (lambda p: huge_hdf5(p, (2**32,), (2**31 + 1,)), "chunks of 2 GiB"),
    "zarr shape": (lambda p: zarr.create_array(p, shape=10**15, dtype="f4", chunks=(9,)), "limit"),
}


@pytest.mark.parametrize(("write", "cause"), BOASTS.values(), ids=BOASTS)
def test_a_header_that_claims_too_much_is_refused_in_little_memory(write, cause, tmp_path):
    write(path := tmp_path / "x.safetensors")
    with refused(cause):
        tv.load(path)  # Once without counting, for the imports.
    tracemalloc.start()
    try:
        with refused(cause):
            tv.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


def test_a_checkpoint_whose_pickle_multiplies(tmp_path):
    item = []
    for _ in range(40):
        item = [item, item]
    torch.save(item, tmp_path / "x")
    with refused("limit of 200000 items"):
        tv.load(tmp_path / "x")


@pytest.mark.parametrize("kind", sorted(set(WRITERS) - LOADED_WHOLE))
def test_an_overwritten_file_gives_an_error_and_can_be_loaded_again(kind, tmp_path):
    WRITERS[kind](path := tmp_path / "x", X)
    tensor = member(path)
    assert tv.summary(tensor).max == X.max()
    for written in tmp_path.rglob("*"):  # The clock may not have ticked since.
        os.utime(written, ns=(0, 0))
    tensor = member(path)
    WRITERS[kind](path, -X[:2])
    with refused("has changed since it was opened"):
        tv.summary(tensor)
    assert tv.summary(member(path)).min == -X[:2].max()


def test_a_damaged_member_of_a_zarr_group_is_refused_alone(tmp_path):
    zarr.open_group(tmp_path, mode="w")["x"] = X
    (tmp_path / "y").mkdir()
    (tmp_path / "y/zarr.json").write_text("{")
    loaded = tv.load(tmp_path)
    assert tv.compare(loaded["x"], X).equal
    with refused("damaged or unsupported metadata"):
        tv.summary(loaded["y"])


def test_damaged_compressed_data(tmp_path):
    WRITERS["zarr array"](tmp_path / "z", X)
    (tmp_path / "z/c/0/0/0").write_bytes(b"short")
    with refused("chunk is damaged"):
        scan_all(tmp_path / "z")
    np.savez_compressed(path := tmp_path / "x.npz", x=X)
    whole = bytearray(path.read_bytes())
    whole[whole.index(b"PK\1\2") + 16] ^= 1
    path.write_bytes(whole)
    with refused("CRC"):
        scan_all(path)


def mutations(whole, rng, count, reach=10**4):
    pieces = [b"-1", b"9" * 12, b"1e9", b"null", b"true", b"[", b"{}", b'"', b"\xff" * 4, b"\0"]
    for _ in range(count):
        data = bytearray(whole)
        for _ in range(rng.integers(1, 3)):
            at = int(rng.integers(min(reach, len(data))))
            piece = pieces[rng.integers(len(pieces))] if rng.random() < 0.4 else rng.bytes(1)
            data[at : at + len(piece) * (rng.random() < 0.9)] = piece
        yield bytes(data)


@pytest.mark.parametrize("kind", ["npy", "npz", "npz compressed", "torch", "safetensors sharded"])
def test_fuzzed_files_are_read_or_refused(kind, tmp_path):
    WRITERS[kind](path := tmp_path / "x", X[:1, :2])
    path = next(path.glob("*.json")) if path.is_dir() else path
    outcomes = []
    for data in mutations(path.read_bytes(), np.random.default_rng(0), 200):
        path.write_bytes(data)
        outcomes.append("refused")
        with contextlib.suppress(tv.TensorvizError):
            scan_all(path)
            outcomes[-1] = "read"
    assert set(outcomes) == {"read", "refused"}


def test_fuzzed_safetensors_headers_are_read_as_the_library_reads_them(tmp_path):
    whole = safetensors.numpy.save({"a": X[0, :2], "b": np.arange(3), "c": np.ones((0, 2), bool)})
    path, agreed = tmp_path / "x.safetensors", 0
    for data in mutations(whole, np.random.default_rng(0), 1000, whole.rindex(b"}") + 4):
        path.write_bytes(data)
        try:
            theirs = safetensors.numpy.load(data)
        except (safetensors.SafetensorError, KeyError, ValueError):
            theirs = None
        try:
            ours = {name: np.asarray(x) for name, x in tv.load(path).items()}
        except tv.TensorvizError:
            ours = None
        assert (ours is None) == (theirs is None), data
        if theirs:
            np.testing.assert_equal(ours, theirs)
            agreed += 1
    assert agreed > 5
