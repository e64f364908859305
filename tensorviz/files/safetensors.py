"""`.safetensors`. Its own NumPy reader has no float8 and maps the file, so we read it."""

import json
import math
from typing import Any

from tensorviz.core.dtypes import dtype_named
from tensorviz.core.sources.tree import MAX_ITEMS
from tensorviz.files.disk import BadFileError, File, blaming
from tensorviz.files.members import MAX_HEADER_BYTES, Archive, FileTensor, Unreadable, check_shape
from tensorviz.files.strided import strided_tensor

__all__ = ["open_safetensors"]

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def open_safetensors(file: File) -> Archive:
    """Read the header: its length in 8 bytes, then JSON that gives each tensor's place."""
    length = int.from_bytes(file.read(0, 8), "little")
    if 8 + length > file.size:
        raise BadFileError(
            file.path,
            f"it is truncated or damaged: its header claims {length} of {file.size} bytes",
        )
    if length > MAX_HEADER_BYTES:
        raise BadFileError(
            file.path, f"its header has {length} bytes, but the limit is {MAX_HEADER_BYTES}"
        )
    with blaming(file.path, "its header is damaged"):
        text = file.read(8, length).decode()
        # Parsed JSON takes many times the room of its text, so count the values first.
        if text.count('"data_offsets"') > MAX_ITEMS or sum(map(text.count, ",[{")) > 12 * MAX_ITEMS:
            raise BadFileError(file.path, f"it has more tensors than the limit of {MAX_ITEMS}")
        header = json.loads(text, object_pairs_hook=_without_repeats)
        header.pop("__metadata__", None)
        _check_places(file, header, file.size - 8 - length)
        members = {name: _tensor(file, name, entry, 8 + length) for name, entry in header.items()}
    return Archive(file.path, members)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a name occurs twice")
    return found


def _check_places(file: File, header: dict[str, Any], size: int) -> None:
    """The tensors must lie end to end and fill the file, as the format demands."""
    reached = 0
    for (start, stop), name in sorted((e["data_offsets"], name) for name, e in header.items()):
        if type(start) is not int or type(stop) is not int or not reached == start <= stop:
            raise ValueError(f"{name} overlaps another tensor or leaves a gap")
        reached = stop
    if reached != size:
        fault = "truncated" if reached > size else "damaged"
        raise BadFileError(
            file.path, f"it is {fault}: its tensors claim {reached} bytes, but it has {size}"
        )


def _tensor(file: File, name: str, entry: dict[str, Any], base: int) -> FileTensor | Unreadable:
    shape, (start, stop) = check_shape(file.path, name, entry["shape"]), entry["data_offsets"]
    if entry["dtype"] not in _DTYPES:
        return Unreadable(f"a tensor of dtype {entry['dtype']!s:.20}, which is not supported")
    dtype = dtype_named(_DTYPES[entry["dtype"]])
    if (needed := math.prod(shape) * dtype.itemsize) != stop - start:
        raise ValueError(f"the shape of {name} claims {needed} bytes, but it has {stop - start}")
    return strided_tensor(file, base + start, shape, dtype)
