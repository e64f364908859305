"""What `load` gives: tensors that stay in their file, and mappings of them."""

import difflib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorviz.core.blocks import Shape
from tensorviz.core.dtypes import Array
from tensorviz.core.errors import BadTypeError, BadValueError, TensorvizError
from tensorviz.core.sources import Source
from tensorviz.core.sources.text import bytes_text, count_text, shape_text
from tensorviz.files.disk import BadFileError

__all__ = ["MAX_HEADER_BYTES", "Archive", "FileTensor", "Other", "Unreadable", "check_shape"]

_MAX_ELEMENTS = 2**44
_MAX_CHUNK_BYTES = 2**31
MAX_HEADER_BYTES = 2**26
_MAX_RANK = 32
_LISTED = 20


@dataclass(eq=False, repr=False)
class FileTensor(Source):
    """A tensor in a file. `x[index]` reads a basic slice, and `x.select(index)` defers that."""

    def __getitem__(self, index: Any) -> Any:
        entries = index if isinstance(index, tuple) else (index,)
        if any(isinstance(entry, list | bool) for entry in entries):
            raise BadTypeError(
                "Cannot index a file with a list or a bool. Use integers and slices."
            )
        return self.read(entries)[()]

    def __bool__(self) -> bool:
        return True  # Without this, Python would ask for the length.

    def __len__(self) -> int:
        if not self.shape:
            raise BadTypeError("Cannot give the length of a scalar.")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise BadValueError("Cannot view a tensor that is in a file without copying it.")
        return np.asarray(self.read(), dtype)

    def __repr__(self) -> str:
        shape = shape_text(self.shape, self.names)
        return f"<{self.dtype_name} [{shape}] · {bytes_text(self.nbytes)} on disk>"


class Other:
    """A member that is not a tensor, and is left unread."""

    def __init__(self, description: str) -> None:
        self.description = description

    def __repr__(self) -> str:
        return f"<{self.description}>"


class Unreadable(Other):
    """A member that may hold numbers. It counts as a tensor, so that no check passes it over."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise BadValueError(f"Cannot read {self.description}.")


class MissingMemberError(TensorvizError, KeyError):
    """A file has no member of that name."""

    __str__ = Exception.__str__


class Archive(Mapping[Any, Any]):
    """The members of a file. Those in groups have names like `a/b`, and `["a"]["b"]` works too."""

    def __init__(self, path: Path, members: Mapping[Any, Any]) -> None:
        self.path = path
        self._members = members

    def __getitem__(self, name: Any) -> Any:
        if name in self._members:
            return self._members[name]
        names, prefix = [key for key in self if isinstance(key, str)], f"{name}/"
        if group := {
            key.removeprefix(prefix): self[key] for key in names if key.startswith(prefix)
        }:
            return Archive(self.path, group)
        nearest = difflib.get_close_matches(str(name), names, cutoff=0)
        raise MissingMemberError(f"{self.path} has no member {name!r}. The nearest are {nearest}.")

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __repr__(self) -> str:
        lines = [f"{self.path.name}: {count_text(len(self), 'member')}"]
        for name in list(self)[:_LISTED]:
            member = self[name]
            is_group = isinstance(member, Mapping)
            about = count_text(len(member), "member") if is_group else f"{member!r:.80}"
            lines.append(f"  {name}  {about}")
        return "\n".join(lines + [f"  and {len(self) - _LISTED} more"] * (len(self) > _LISTED))


def check_shape(path: Path, name: str, shape: Any, chunk_bytes: int = 0) -> Shape:
    """Refuse a shape that is malformed or beyond the limits, before anything is sized by it."""
    if not isinstance(shape, list | tuple) or not all(type(n) is int and n >= 0 for n in shape):
        raise BadFileError(path, f"its header is damaged: {name} has the shape {shape!r:.80}")
    if len(shape) > _MAX_RANK or math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise BadFileError(
            path,
            f"{name} claims the shape {shape!r:.80}, but the limit is 2**44 elements and "
            f"{_MAX_RANK} axes",
        )
    if chunk_bytes > _MAX_CHUNK_BYTES:
        raise BadFileError(
            path,
            f"{name} has chunks of {bytes_text(chunk_bytes)}, but the limit is "
            f"{bytes_text(_MAX_CHUNK_BYTES)}, because a chunk is unpacked whole",
        )
    return tuple(shape)
