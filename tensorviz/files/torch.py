"""PyTorch checkpoints, through `torch.load(weights_only=True)`, which calls nothing unknown.

Loading onto the meta device reads only the pickle, and says where each tensor's bytes are.
"""

import argparse
import contextlib
import math
import pickle
import re
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorviz.core.dtypes import dtype_named
from tensorviz.core.errors import TensorvizError
from tensorviz.core.sources.text import bytes_text
from tensorviz.core.sources.tree import MAX_DEPTH, MAX_ITEMS
from tensorviz.core.warnings import quietly
from tensorviz.files.disk import BadFileError, File, blaming, library
from tensorviz.files.members import Archive, Other, check_shape
from tensorviz.files.pickle_stubs import KNOWN, CallError, Pickled, for_unknown
from tensorviz.files.strided import span, strided_tensor
from tensorviz.files.zips import Entry

__all__ = ["MAX_LOADED_BYTES", "MAX_PICKLE_BYTES", "MAX_REPEATED", "open_checkpoint"]

MAX_LOADED_BYTES = 2**32
MAX_PICKLE_BYTES = 2**28
MAX_REPEATED = 2**28
_MAX_ENTRIES = 2**22
_MAX_CLASSES = 32
_OLDEST_SAFE = (2, 10)  # CVE-2026-24747
_allowing = threading.Lock()


class _NotInPlaceError(TensorvizError):
    """A tensor cannot be read straight from the file."""


def open_checkpoint(file: File, entries: dict[str, Entry] | None) -> Any:
    """Open a checkpoint from the entries of its zip. The format before PyTorch 1.6 has none."""
    records = {name.partition("/")[2]: entry for name, entry in (entries or {}).items()}
    if "constants.pkl" in records:
        raise BadFileError(file.path, "it is TorchScript, which is code. Save a state_dict instead")
    if any(e.size > MAX_PICKLE_BYTES for n, e in records.items() if not n.startswith("data/")):
        limit = bytes_text(MAX_PICKLE_BYTES)
        raise BadFileError(file.path, f"beside its tensors it holds more than the limit of {limit}")
    torch = library("torch", file.path)
    if torch.__version__ < _OLDEST_SAFE:
        raise BadFileError(
            file.path,
            f"PyTorch {torch.__version__} can be made to run code from a checkpoint. "
            "Upgrade with: pip install 'torch>=2.10'",
        )
    try:
        found = _open_in_place(torch, file, records)
    except _NotInPlaceError:
        found = _load_whole(torch, file, records)
    return Archive(file.path, found) if isinstance(found, dict) else found


def _open_in_place(torch: Any, file: File, records: dict[str, Entry]) -> Any:
    if not records or any(entry.is_deflated for entry in records.values()):
        raise _NotInPlaceError
    if "byteorder" in records and file.read(records["byteorder"].start, 3) == b"big":
        raise _NotInPlaceError
    sizes = {entry.start: entry.size for name, entry in records.items() if name.startswith("data/")}

    def in_place(tensor: Any) -> Any:
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
            raise _NotInPlaceError
        storage, itemsize = tensor.untyped_storage(), tensor.element_size()
        start, dtype = getattr(storage, "_checkpoint_offset", None), _dtype_of(tensor)
        if dtype is None or start not in sizes or tensor.is_conj() or tensor.is_neg():
            raise _NotInPlaceError
        shape, skipped = tuple(tensor.shape), tensor.storage_offset() * itemsize
        strides = tuple(stride * itemsize for stride in tensor.stride())
        if tensor.numel() and skipped + span(shape, strides, itemsize) > sizes[start]:
            raise BadFileError(file.path, "a tensor claims more bytes than the file holds for it")
        _check_repeats(file, tensor)
        if storage.nbytes() != sizes[start]:  # The offset was a guess from torch's own layout.
            raise _NotInPlaceError
        return strided_tensor(file, start + skipped, shape, dtype, strides)

    try:
        loaded = _load(torch, file, "meta")
    except BadFileError as error:
        if isinstance(error.__cause__, NotImplementedError):  # An op that meta tensors lack.
            raise _NotInPlaceError from error
        raise
    return _rebuilt(torch, file, loaded, in_place)


def _load_whole(torch: Any, file: File, records: dict[str, Entry]) -> Any:
    if (size := sum(entry.size for entry in records.values()) or file.size) > MAX_LOADED_BYTES:
        raise BadFileError(
            file.path,
            "it is in the old format, repacked, or has sparse or quantised tensors, so it must be "
            f"loaded whole. That needs {bytes_text(size)}, but the limit is "
            f"{bytes_text(MAX_LOADED_BYTES)}. Show the result of torch.load instead",
        )

    def checked(tensor: Any) -> Any:
        if tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_meta:
            _check_repeats(file, tensor)
        return tensor.detach()

    return _rebuilt(torch, file, _load(torch, file, "cpu"), checked)


def _dtype_of(tensor: Any) -> np.dtype[Any] | None:
    with contextlib.suppress(TensorvizError):
        return dtype_named(str(tensor.dtype).removeprefix("torch."))
    return None


def _check_repeats(file: File, tensor: Any) -> None:
    """With a stride of 0, a few bytes can stand for more elements than could ever be scanned."""
    size = math.prod(check_shape(file.path, "a tensor", tuple(tensor.shape)))
    stored = tensor.untyped_storage().nbytes() // tensor.element_size()
    if size > max(stored, MAX_REPEATED):
        raise BadFileError(
            file.path,
            f"a tensor claims {size} elements but stores {stored}, and the limit for one that "
            f"repeats its elements is {MAX_REPEATED}",
        )


def _load(torch: Any, file: File, device: str) -> Any:
    """Load it, trying again with a stand-in for each class that PyTorch refuses."""
    unknown: list[str] = []
    with file.unchanged(), quietly():  # It gives advice on using torch.load.
        while True:
            try:
                with file.path.open("rb") as stream, _only(torch, unknown):
                    return torch.load(stream, map_location=device, weights_only=True, mmap=False)
            except CallError as error:
                raise _refusal(file, str(error)) from None
            except pickle.UnpicklingError as error:
                unknown.append(_refused_name(file, str(error), unknown))


def _refused_name(file: File, message: str, tried: list[str]) -> str:
    """PyTorch's own message is not passed on, because it suggests the unsafe way."""
    if named := re.search(r"GLOBAL (\S+)", message):
        name = named[1] if "." in named[1] else f"builtins.{named[1]}"
        if name in tried or len(tried) == _MAX_CLASSES or name.startswith("torch.nn."):
            raise _refusal(file, name) from None
        return name
    if tried:
        raise _refusal(file, tried[-1]) from None
    if "not in the zipfile format" in message:
        raise BadFileError(
            file.path,
            "it has the format from before PyTorch 1.6, which this PyTorch cannot load safely. "
            "If you trust the file, load it yourself and save it again",
        ) from None
    detail = message.rpartition("WeightsUnpickler error:")[2].strip().partition("\n")[0]
    raise BadFileError(
        file.path,
        "its pickle is damaged, or was saved with a pickle_protocol other than the default, which "
        f"PyTorch cannot load safely ({detail:.200})",
    ) from None


def _refusal(file: File, name: str) -> BadFileError:
    return BadFileError(
        file.path,
        f"unpickling it would run {name:.100}, and opening a file never runs code. Save a "
        "state_dict, or, if you trust the file, load it yourself and show the result",
    )


@contextlib.contextmanager
def _only(torch: Any, unknown: list[str]) -> Iterator[None]:
    """The list of allowed names is global, and others may have put anything on it."""
    lists = torch.serialization
    with _allowing:
        theirs = lists.get_safe_globals()
        try:
            lists.clear_safe_globals()
            lists.add_safe_globals([*KNOWN, *map(for_unknown, unknown)])
            yield
        finally:
            lists.clear_safe_globals()
            lists.add_safe_globals(theirs)


def _rebuilt(torch: Any, file: File, loaded: Any, convert: Callable[[Any], Any]) -> Any:
    """Copy the containers, with each tensor converted and each cycle cut."""
    enclosing: set[int] = set()
    items = entries = 0

    def visit(item: Any) -> Any:
        nonlocal items, entries
        if item is None or isinstance(item, int | float | str | bytes):
            return item
        # A pickle can use one list many times over, so it is the expansion that must be bounded.
        items += 1
        entries += len(item) if isinstance(item, list | tuple | dict) else 0
        if items > MAX_ITEMS or entries > _MAX_ENTRIES or len(enclosing) > MAX_DEPTH:
            raise BadFileError(
                file.path,
                f"it is past the limit of {MAX_ITEMS} items, {_MAX_ENTRIES} plain values or a "
                f"depth of {MAX_DEPTH}",
            )
        if isinstance(item, torch.Tensor):
            return convert(item)
        if id(item) in enclosing:
            return Other("a container that holds itself")
        enclosing.add(id(item))
        copy = contents(item)
        enclosing.remove(id(item))
        return copy

    def contents(item: Any) -> Any:
        if isinstance(item, dict):
            return {visit(key): visit(value) for key, value in item.items()}
        if isinstance(item, argparse.Namespace | types.SimpleNamespace):
            return type(item)(**contents(vars(item)))
        if type(item) in (list, tuple):
            return type(item)(map(visit, item))
        if isinstance(item, torch.storage.TypedStorage | torch.UntypedStorage):
            return Other("a bare storage")
        if isinstance(item, type):
            return Other(f"the class {item.__name__}")
        return visit(item.value()) if isinstance(item, Pickled) else item

    with blaming(file.path, "its pickle is damaged"):
        return visit(loaded)
