"""Write into a tensor or a buffer: every check comes before the first element changes."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.dtypes import check_dtype, plain, plain_dtype
from tensorviz.core.errors import BadTypeError, BadValueError
from tensorviz.core.sources import adapt

__all__ = [
    "copy_into",
    "exposed",
    "fit",
    "is_float",
    "read_to",
    "selection",
    "write_from",
    "writing",
]


def is_float(dtype: np.dtype[Any]) -> bool:
    """Tell whether `dtype` holds real floats, bfloat16 and float8 included."""
    return plain_dtype(dtype).kind == "f"


def fit(values: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Convert to `dtype`. Floats may be rounded; any other change of a value is refused."""
    if isinstance(values, int) and not -(2**63) <= values < 2**64:  # no array holds it
        if not is_float(dtype) or values.bit_length() > 1023:
            raise _does_not_fit(values, dtype)
        values = float(values)
    given = values if type(values) is np.ndarray else adapt(values).read()
    check_dtype(given.dtype)
    if given.dtype == dtype or (plain_dtype(dtype) == dtype and np.can_cast(given.dtype, dtype)):
        return given.astype(dtype, copy=False)
    given, kind = plain(given), plain_dtype(dtype).kind
    with np.errstate(all="ignore"):
        cast: NDArray[Any] = (given if kind == "c" else given.real).astype(dtype)
        kept = plain(cast) == given
        if kind in "fc":
            kept |= (np.isfinite(cast) & np.isfinite(given)) | (np.isnan(cast) & np.isnan(given))
        if given.dtype.kind == "c" != kind:
            kept &= given.imag == 0
    if not kept.all():
        raise _does_not_fit(given[~kept][0], dtype)
    return cast


def _does_not_fit(value: Any, dtype: np.dtype[Any]) -> BadValueError:
    return BadValueError(f"Cannot store {value} as {dtype}. Use a dtype that holds it.")


@contextlib.contextmanager
def writing(target: Any, verb: str) -> Iterator[NDArray[Any]]:
    """Yield an array, and then write its contents to a NumPy array, Tensor or PyTorch tensor."""
    torch = sys.modules.get("torch")
    if torch and isinstance(target, torch.Tensor):
        with _writing_torch(torch, target, verb) as array:
            yield array
        return
    array = target.array if hasattr(target, "is_placeholder") else target
    if not isinstance(array, np.ndarray):
        raise BadTypeError(
            f"Cannot {verb} an object of type {type(target).__name__} in place. "
            "Give a NumPy array, a Tensor or a PyTorch tensor."
        )
    _refuse_broadcast(array.shape, array.strides, verb)
    if not array.flags.writeable:
        raise BadValueError(f"Cannot {verb} a read-only array. Make a copy of it first.")
    yield np.asarray(array)


def _refuse_broadcast(shape: Sequence[int], strides: Sequence[int], verb: str) -> None:
    if all(shape) and any(n > 1 and not step for n, step in zip(shape, strides, strict=True)):
        raise BadValueError(
            f"Cannot {verb} a broadcast array, whose elements share memory. Copy it first."
        )


@contextlib.contextmanager
def _writing_torch(torch: Any, tensor: Any, verb: str) -> Iterator[NDArray[Any]]:
    dtype = adapt(tensor).dtype  # this refuses tensors with no values or with freed storage
    if tensor.layout != torch.strided or tensor.is_quantized or dtype.itemsize != tensor.itemsize:
        raise BadValueError(
            f"Cannot {verb} a sparse or quantized tensor in place: give a dense one."
        )
    _refuse_broadcast(tensor.shape, tensor.stride(), verb)
    detached = tensor.detach()
    host = detached.cpu().resolve_conj().resolve_neg()
    # `.numpy()` would stop the storage from ever growing, and DLPack views may be read-only.
    layout = {
        "version": 3,
        "data": (host.data_ptr(), False),
        "shape": tuple(host.shape),
        "strides": tuple(step * dtype.itemsize for step in host.stride()),
        "typestr": f"|V{dtype.itemsize}",
    }
    if not host.numel():  # its pointer is null
        yield np.empty(host.shape, dtype)
        return
    yield np.asarray(SimpleNamespace(__array_interface__=layout)).view(dtype)
    if host is detached:
        torch.autograd.graph.increment_version(tensor)
    else:
        detached.copy_(host)


def selection(array: NDArray[Any], mask: Any, value: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Give a boolean mask, and values of the array's dtype, that both broadcast to its shape."""
    chosen, value = adapt(mask).read(), fit(value, array.dtype)
    for role, shape in (("mask", chosen.shape), ("value", value.shape)):
        pairs = zip(shape[::-1], array.shape[::-1], strict=False)
        if len(shape) > array.ndim or any(n not in (1, own) for n, own in pairs):
            raise BadValueError(
                f"Cannot set a tensor of shape {array.shape} with a {role} of shape {shape}: "
                "it must broadcast to the tensor's."
            )
    return chosen.astype(bool, copy=np.may_share_memory(chosen, array)), value


def copy_into(target: Any, values: NDArray[Any]) -> None:
    """Copy `values` into a tensor of exactly their shape."""
    with writing(target, "copy to") as array:
        if array.shape != values.shape:
            raise BadValueError(
                f"Cannot copy shape {values.shape} to shape {array.shape}: they must be the same."
            )
        np.copyto(array, fit(values, array.dtype))


def read_to(buffer: Any, values: NDArray[Any]) -> None:
    """Copy `values`, in C order, into the leading elements of `buffer`."""
    with writing(exposed(buffer), "read to") as array:
        _check_room(array, values, "overflow", "to")
        values = fit(values, array.dtype)
        if array.ndim == 1 or array.flags.c_contiguous:
            np.copyto(array.reshape(-1)[: values.size].reshape(values.shape), values)
        else:
            array.flat[: values.size] = values.flatten()


def write_from(elements: NDArray[Any], target: NDArray[Any]) -> None:
    """Copy the leading `elements`, in C order, into `target`."""
    _check_room(elements, target, "underflow", "from")
    copy_into(target, elements.reshape(-1)[: target.size].reshape(target.shape))


def exposed(buffer: Any) -> Any:
    """Give an ndarray on the memory of an object with the buffer protocol, or else the object."""
    if not isinstance(buffer, np.ndarray):
        with contextlib.suppress(TypeError):
            return np.asarray(memoryview(buffer))
    return buffer


def _check_room(buffer: NDArray[Any], tensor: NDArray[Any], fault: str, way: str) -> None:
    if buffer.size < tensor.size:
        raise BadValueError(
            f"Buffer {fault}: cannot copy {tensor.size} elements {way} a buffer of {buffer.size}."
        )
