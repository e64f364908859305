"""HDF5, through h5py."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

from tensorviz.core.blocks import Box
from tensorviz.core.dtypes import Array, is_numeric
from tensorviz.core.sources.tree import MAX_ITEMS
from tensorviz.files.disk import BadFileError, File, library
from tensorviz.files.members import Archive, FileTensor, Other, Unreadable, check_shape
from tensorviz.files.strided import strided_tensor

__all__ = ["is_hdf5", "open_hdf5"]

_MAGIC = b"\x89HDF\r\n\x1a\n"


def is_hdf5(file: File) -> bool:
    """Look for the signature, which may follow a block of the user's, as in MATLAB's files."""
    starts = [0, *(2**power for power in range(9, file.size.bit_length()))]
    return any(file.read(start, len(_MAGIC)) == _MAGIC for start in starts)


def open_hdf5(file: File) -> Archive:
    """List every link once. A link into another file is named, but not followed."""
    h5py = library("h5py", file.path)
    links: list[tuple[str, Any]] = []

    def note(name: str, link: Any) -> bool | None:
        links.append((name, link))
        return len(links) > MAX_ITEMS or None

    members: dict[str, FileTensor | Other] = {}
    with file.unchanged(), h5py.File(file.path, "r") as root:
        if root.visititems_links(note):
            raise BadFileError(file.path, f"it has more members than the limit of {MAX_ITEMS}")
        for name, link in links:
            if isinstance(link, h5py.ExternalLink):
                members[name] = Unreadable(f"a link into {link.filename}. Load that file instead")
            elif isinstance(link, h5py.SoftLink):
                members[name] = Other(f"a link to {link.path}")
            elif isinstance(item := root[name], h5py.Dataset):
                members[name] = _dataset(h5py, file, name, item)
    return Archive(file.path, members)


def _dataset(h5py: Any, file: File, name: str, dataset: Any) -> FileTensor | Other:
    try:
        dtype = dataset.dtype
    except (TypeError, ValueError) as error:
        return Unreadable(f"a dataset of a type that h5py does not know ({error})")
    if dataset.shape is None:
        return Other("a dataset with no shape and no values")
    if not is_numeric(dtype):
        kind = "strings" if h5py.check_string_dtype(dtype) else f"dtype {str(dtype)[:80]}"
        return Other(f"a dataset of {kind}")
    if dataset.external:
        return Unreadable(f"a dataset whose bytes are in another file, {dataset.external[0][0]}")
    if dataset.is_virtual and (missing := _missing_source(h5py, file, dataset)):
        # HDF5 would silently give the fill value, and a lost part would pass for healthy zeros.
        return Unreadable(f"a virtual dataset whose source is missing: {missing}")
    chunks = dataset.chunks
    shape = check_shape(file.path, name, dataset.shape, math.prod(chunks or ()) * dtype.itemsize)
    # h5py holds one lock for the whole process, so plain bytes are read faster without it.
    is_plain = dtype.kind in "iuf" and dataset.id.get_type() == h5py.h5t.py_create(dtype)
    if is_plain and dataset.id.get_storage_size() and (start := dataset.id.get_offset()):
        if start + math.prod(shape) * dtype.itemsize > file.size:
            raise BadFileError(file.path, f"{name} claims more bytes than the file holds")
        return strided_tensor(file, start, shape, dtype)
    return FileTensor(shape, dtype, functools.partial(_fetch, file, name), grain=chunks)


def _missing_source(h5py: Any, file: File, dataset: Any) -> str | None:
    """Look for each source of a virtual dataset where HDF5 does by default."""
    folder = file.path.parent
    for source, name in {(part.file_name, part.dset_name) for part in dataset.virtual_sources()}:
        if "%b" in source + name:  # A pattern, which stands for however many sources there are.
            continue
        path = file.path if source == "." else Path(source)
        nearby = Path(path.name) if path.is_absolute() else path
        found = next(filter(Path.is_file, [folder / path, folder / nearby, nearby]), None)
        if found is None:
            return str(source)
        with h5py.File(found, "r") as root:
            if name not in root:
                return f"{name} in {found.name}"
    return None


def _fetch(file: File, name: str, box: Box) -> Array:
    with file.unchanged(), library("h5py", file.path).File(file.path, "r") as root:
        return np.asarray(root[name][box])
