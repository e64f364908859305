"""Zarr 2 and 3, in a folder or a zip, through zarr."""

import contextlib
import functools
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tensorviz.core.blocks import Box
from tensorviz.core.dtypes import Array, is_numeric
from tensorviz.core.sources.adapters.arrays import axis_names
from tensorviz.core.sources.tree import MAX_DEPTH, MAX_ITEMS
from tensorviz.core.warnings import quietly
from tensorviz.files.disk import BadFileError, File, blaming, library
from tensorviz.files.members import Archive, FileTensor, Other, Unreadable, check_shape

__all__ = ["MARKERS", "open_zarr"]

MARKERS = ("zarr.json", ".zarray", ".zgroup")


def open_zarr(path: Path) -> FileTensor | Archive:
    """Open an array, or every array under a group."""
    zarr = library("zarr", path)
    store = (zarr.storage.LocalStore if path.is_dir() else zarr.storage.ZipStore)(
        path, read_only=True
    )
    members: dict[str, FileTensor | Other] = {}

    # zarr's own listing gives up at the first member that it cannot open.
    def visit(name: str, folder: Any) -> None:
        if len(members) > MAX_ITEMS or name.count("/") > MAX_DEPTH:
            raise BadFileError(
                path, f"it is past the limit of {MAX_ITEMS} arrays, {MAX_DEPTH} deep"
            )
        try:
            node = zarr.open(store, path=name, mode="r")
        except Exception as error:  # Bad metadata raises many types.
            members[name] = Unreadable(f"damaged or unsupported metadata ({error!s:.200})")
            return
        if isinstance(node, zarr.Array):
            members[name] = _array(path, name, node)
            return
        for child in sorted(folder.iterdir(), key=lambda child: child.name):
            if child.is_dir() and any((child / marker).exists() for marker in MARKERS):
                visit(f"{name}/{child.name}".removeprefix("/"), child)

    with contextlib.ExitStack() as stack:
        # It warns of codecs that its specification does not have yet.
        stack.enter_context(quietly())
        visit(
            "", path if path.is_dir() else zipfile.Path(stack.enter_context(zipfile.ZipFile(path)))
        )
    if isinstance(root := members.get(""), Other):
        raise BadFileError(path, f"it holds {root.description}")
    return Archive(path, members) if root is None else root


def _array(path: Path, name: str, array: Any) -> FileTensor | Other:
    if not is_numeric(array.dtype):
        return Other(f"an array of dtype {str(array.dtype)[:80]}, not of numbers")
    metadata = array.metadata.to_dict()
    codecs = [metadata.get(key) for key in ("codecs", "filters", "compressor")]
    if "pickle" in repr(codecs).lower():
        return Unreadable("an array whose chunks are pickled, since unpickling could run code")
    chunk_bytes = math.prod(array.chunks) * array.dtype.itemsize
    shape = check_shape(path, name or "its array", array.shape, chunk_bytes)
    names = metadata.get("dimension_names") or array.attrs.get("_ARRAY_DIMENSIONS")
    names = (
        axis_names(names) if isinstance(names, list | tuple) and len(names) == len(shape) else ()
    )
    marker = "zarr.json" if array.metadata.zarr_format == 3 else ".zarray"
    file = File.at(path / name / marker if path.is_dir() else path)
    fetch = functools.partial(_fetch, file, path / name, array)
    return FileTensor(shape, array.dtype, fetch, names=names, grain=array.chunks)


def _fetch(file: File, folder: Path, array: Any, box: Box) -> Array:
    with file.unchanged(), blaming(folder, "a chunk is damaged or truncated"):
        return np.asarray(array[box])
