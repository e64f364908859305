"""NumPy's `.npy` and `.npz`. NumPy parses the headers, and no pickle is ever loaded."""

import functools
import io
import math
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from tensorviz.core.dtypes import dtype_named, is_numeric
from tensorviz.core.warnings import quietly
from tensorviz.files.disk import BadFileError, File, blaming
from tensorviz.files.members import Archive, FileTensor, Other, Unreadable, check_shape
from tensorviz.files.strided import dense_strides, strided_tensor
from tensorviz.files.zips import Deflated, Entry

__all__ = ["MAGIC", "open_npy", "open_npz"]

MAGIC = npy_format.MAGIC_PREFIX
_LONGEST_HEADER = 2**16
_USUAL_HEADER = 128


def open_npy(file: File, raw: np.dtype[Any] | None) -> FileTensor:
    """Open one array. `raw` is the dtype of elements that were saved as anonymous bytes."""
    found = _array(file, "its array", file, 0, file.size, raw)
    if isinstance(found, Other):
        raise BadFileError(file.path, f"it holds {found.description}")
    return found


def open_npz(file: File, entries: dict[str, Entry], raw: np.dtype[Any] | None) -> Archive:
    """Open every member's header."""
    members: dict[str, FileTensor | Other] = {}
    for name, entry in entries.items():
        if not name.lower().endswith(".npy") or name.startswith("__MACOSX/"):
            members[name] = Other("a file that is not an array")
        elif entry.is_deflated:
            members[name[:-4]] = _array(file, name, Deflated(file, entry), 0, entry.size, raw)
        else:
            members[name[:-4]] = _array(file, name, file, entry.start, entry.size, raw)
    return Archive(file.path, members)


def _array(
    file: File, name: str, data: File | Deflated, start: int, size: int, raw: np.dtype[Any] | None
) -> FileTensor | Other:
    with blaming(file.path, f"the header of {name} is damaged or truncated"):
        length, shape, fortran, dtype = _header(data, start, size)
    shape = check_shape(file.path, name, shape)
    if dtype.type is np.void and not dtype.names and not dtype.shape:
        if raw is None or raw.itemsize != dtype.itemsize:
            example = "float8_e4m3fn" if dtype.itemsize == 1 else "bfloat16"
            return Unreadable(
                f"anonymous {dtype.itemsize}-byte elements, which is how NumPy saves bfloat16 and "
                f"float8. Name their type, as in dtype={example!r} or --dtype {example}"
            )
        dtype = raw
    if dtype.hasobject:
        return Other("pickled Python objects, which could run code and are never loaded")
    if not is_numeric(dtype):
        return Other(f"an array of dtype {str(dtype)[:80]}, not of numbers")
    if (needed := math.prod(shape) * dtype.itemsize) > size - length:
        raise BadFileError(
            file.path, f"it is truncated: {name} claims {needed} bytes, but has {size - length}"
        )
    strides = dense_strides(shape, dtype.itemsize, fortran)
    return strided_tensor(data, start + length, shape, dtype, strides)


def _header(data: File | Deflated, start: int, size: int) -> tuple[int, Any, bool, np.dtype[Any]]:
    """Give the length of a header, and the shape, order and dtype in it."""
    head = data.read(start, min(_USUAL_HEADER, size))
    preamble = io.BytesIO(head)
    major, _ = npy_format.read_magic(preamble)
    if major not in (1, 2, 3):
        raise ValueError(f"there is no version {major} of the format")
    length = int.from_bytes(preamble.read(2 if major == 1 else 4), "little")
    if length > _LONGEST_HEADER:
        raise ValueError(f"it claims {length} bytes, but the limit is {_LONGEST_HEADER}")
    length += preamble.tell()
    if length > len(head):
        head = data.read(start, min(length, size))
    return length, *_parse(major, head[npy_format.MAGIC_LEN : length])


@functools.lru_cache(maxsize=64)  # The layers of a model repeat a few shapes.
def _parse(major: int, text: bytes) -> tuple[Any, bool, np.dtype[Any]]:
    read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    # NumPy saves float8_e5m2 as "<f1", and then cannot read that.
    readable = text.replace(b"'<f1'", b"'|V1'")
    with quietly():  # It warns about files from Python 2.
        shape, fortran, dtype = read(io.BytesIO(readable), max_header_size=_LONGEST_HEADER)
    if readable != text and not dtype.names:
        dtype = dtype_named("float8_e5m2")
    return shape, fortran, dtype
