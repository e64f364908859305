"""`load`: recognise a file by its contents, and hand it to the reader of its format."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from tensorviz.core.dtypes import dtype_named
from tensorviz.core.errors import BadTypeError
from tensorviz.files import npy, zarr, zips
from tensorviz.files.disk import BadFileError, File, blaming
from tensorviz.files.hdf5 import is_hdf5, open_hdf5
from tensorviz.files.safetensors import open_safetensors
from tensorviz.files.shards import open_index
from tensorviz.files.torch import open_checkpoint

__all__ = ["load"]

_FORMATS = (
    ".npy, .npz, .safetensors or its index, PyTorch checkpoints, HDF5, zarr, .tflite and .tvtrace"
)
_OLD_TORCH_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
# What a folder is searched for, in this order.
_CHECKPOINTS = (".safetensors.index.json", ".safetensors", ".bin.index.json", "pytorch_model.bin")
_MISTAKES = {
    b"version https://git-lfs": "it is a Git LFS pointer. Fetch the data with: git lfs pull",
    b"<!doctype html": "it is a web page. Open it in a browser, or else its download went wrong",
    b"<html": "it is a web page, so its download went wrong",
    b"\x1f\x8b": "it is packed with gzip. Unpack it first",
    b"gguf": f"GGUF is not supported. The formats are {_FORMATS}",
    b"\x80": "it is a plain pickle, which could run code. Use np.savez, torch.save or trace.save",
}


def load(path: str | os.PathLike[str], dtype: Any = None) -> Any:
    """Open a file of tensors. This reads only its headers, and never runs code from it.

    Parameters
    ----------
    path
        A `.npy`, `.npz`, `.safetensors`, PyTorch, HDF5, zarr, `.tflite` or `.tvtrace` file, the
        index of a sharded checkpoint, or a model's folder. The contents decide the format.
    dtype
        The type of elements that NumPy saved as anonymous bytes, such as "bfloat16".

    Returns
    -------
    A tensor that is read when it is used, or a mapping of them. For `.tflite`, a callable model.
    For `.tvtrace`, the `Trace` that was saved.

    Examples
    --------
    >>> import numpy as np, tempfile, tensorviz as tv
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.savez(f"{folder}/run.npz", loss=[0.7, 0.4, np.nan])
    ...     tv.locate(tv.load(f"{folder}/run.npz")["loss"])
    1 element: NaN at [2]
    """
    if not isinstance(path, str | bytes | os.PathLike):
        raise BadTypeError(f"Cannot load a {type(path).__name__}: give the path of a file.")
    raw = None if dtype is None else dtype_named(dtype)
    # Links stay unresolved: in Hugging Face's cache, the shards lie beside the index's link.
    place = Path(os.path.expanduser(os.fsdecode(path))).absolute()
    with blaming(place):
        if place.name in zarr.MARKERS:
            place = place.parent
        if place.is_dir():
            if any((place / marker).exists() for marker in zarr.MARKERS):
                return zarr.open_zarr(place)
            place = _checkpoint_in(place)
        file = File.at(place)
        if place.suffix.lower() == ".json" and not _is_pointer(file):
            return open_index(file, lambda shard: _open(shard, raw))
        return _open(file, raw)


def _checkpoint_in(folder: Path) -> Path:
    names = sorted(item.name for item in folder.iterdir() if not item.name.startswith("."))
    for ending in _CHECKPOINTS:
        found = [name for name in names if name.lower().endswith(ending)]
        if len(found) > 1:
            raise BadFileError(folder, f"it holds both {found[0]} and {found[1]}. Name one file")
        if found and "-of-0" in found[0]:
            raise BadFileError(folder, f"it holds the shard {found[0]}, but its index is missing")
        if found:
            return folder / found[0]
    raise BadFileError(folder, "this folder is neither a zarr store nor a model's. Name a file")


def _is_pointer(file: File) -> bool:
    return file.read(0, 8) == b"version "


def _open(file: File, raw: np.dtype[Any] | None) -> Any:
    head = file.read(0, 64)
    if head.startswith(npy.MAGIC):
        return npy.open_npy(file, raw)
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        return _open_zip(file, raw)
    if head[4:8] == b"TFL3":
        from tensorviz.tracing.backends.tflite import load_model

        return load_model(file.path)
    if head[4:9] == b"\0\0\0\0{":
        return open_safetensors(file)
    if head.startswith(b"\x80") and _OLD_TORCH_MAGIC in head:
        return open_checkpoint(file, None)
    if is_hdf5(file):
        return open_hdf5(file)
    if not head:
        raise BadFileError(file.path, "it is empty")
    if head[8:9] != b"{":
        for start, cause in _MISTAKES.items():
            if head.lstrip().lower().startswith(start):
                raise BadFileError(file.path, cause)
    if file.path.suffix.lower() == ".safetensors":
        return open_safetensors(file)
    raise BadFileError(
        file.path, f"it begins with {head[:12]!r}, so it is damaged or is none of {_FORMATS}"
    )


def _open_zip(file: File, raw: np.dtype[Any] | None) -> Any:
    entries = zips.entries(file)
    if "tvtrace.json" in entries or file.path.suffix.lower() == ".tvtrace":
        from tensorviz.files.traces.archive import open_trace

        return open_trace(file, entries)
    if any(name.partition("/")[2] == "data.pkl" for name in entries):
        return open_checkpoint(file, entries)
    if any(marker in entries for marker in zarr.MARKERS):
        return zarr.open_zarr(file.path)
    if entries and not any(name.lower().endswith(".npy") for name in entries):
        raise BadFileError(file.path, "it is a zip archive with no arrays in it. Unpack it first")
    return npy.open_npz(file, entries, raw)
