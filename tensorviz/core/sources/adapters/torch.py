"""PyTorch tensors.

`Tensor.numpy()` would forbid resizing the storage for good, so each read takes a short-lived
DLPack view instead.
"""

import math
from typing import Any

import numpy as np
import torch

from tensorviz.core.blocks import Box, axis_order
from tensorviz.core.dtypes import Array
from tensorviz.core.errors import BadTypeError, BadValueError
from tensorviz.core.sources.device import Device, on_device
from tensorviz.core.sources.source import Source
from tensorviz.core.sources.sparse import from_entries

__all__ = ["adapt"]

_SPARSE = {torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc}
# Other devices may lack float64 or some op, so their blocks are copied to the host.
_REDUCED_ON = {"cuda"}
# PyTorch has few ops for these.
_STORAGE_ONLY = {"uint16", "uint32", "uint64", "complex32"}


def adapt(x: Any) -> Source:
    """Read a tensor without touching its values, its graph or its storage."""
    _check_has_values(x)
    name = str(x.dtype).removeprefix("torch.")
    tensor = x.detach()
    if tensor.layout in _SPARSE:
        return _from_sparse(tensor)
    if tensor.is_mkldnn:
        tensor = tensor.to_dense()
    if tensor.is_quantized and tensor.qscheme() != torch.per_tensor_affine:
        tensor = tensor.dequantize()  # PyTorch cannot slice these.

    def take(box: Box) -> Any:
        _check_storage(tensor)
        return tensor[box].resolve_conj().resolve_neg()

    def fetch(box: Box) -> Array:
        return _to_numpy(take(box))

    try:
        dtype = fetch((slice(0, 1),) * tensor.ndim).dtype
    except (RuntimeError, BufferError, TypeError) as error:
        raise BadTypeError(
            f"Cannot read a {type(x).__name__} of dtype {name}: {error}. "
            "Convert it to an ordinary tensor first."
        ) from error
    order = axis_order(tensor.stride())
    views = tensor.is_cpu and not (tensor.is_quantized or tensor.is_conj() or tensor.is_neg())
    shape = tuple(tensor.shape)
    source = Source(shape, dtype, fetch, name, order=order, volatile=True, views=views)
    if tensor.device.type in _REDUCED_ON and not (tensor.is_quantized or name in _STORAGE_ONLY):
        return on_device(source, take, Device(tensor.device, _Namespace(), _to_numpy))
    return source


class _Namespace:
    """PyTorch's functions, with NumPy's spelling where the two differ."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def asarray(self, values: Any, dtype: Any) -> Any:
        own = dtype if isinstance(dtype, torch.dtype) else getattr(torch, np.dtype(dtype).name)
        return torch.as_tensor(values, dtype=own, device=getattr(values, "device", "cpu"))

    def promote_types(self, own: Any, other: Any) -> np.dtype[Any]:
        return np.promote_types(str(own).removeprefix("torch."), other)

    def flatnonzero(self, mask: Any) -> Any:
        return mask.reshape(-1).nonzero()[:, 0]


def _check_has_values(x: Any) -> None:
    if torch.nn.parameter.is_lazy(x):
        raise BadValueError(
            "Cannot read a lazy parameter: it has no values yet. Run the module once first."
        )
    if x.is_meta or isinstance(x, torch._subclasses.FakeTensor):
        raise BadValueError(
            "Cannot read a meta or fake tensor: it has a shape but no values. "
            "Load it onto a real device first."
        )
    if x.is_nested:
        raise BadTypeError(
            "Cannot read a nested tensor: its rows differ in length. Pass the parts of x.unbind()."
        )
    if torch._C._functorch.is_functorch_wrapped_tensor(x):
        raise BadTypeError(
            "Cannot read a tensor inside vmap or another torch.func transform: it has no storage. "
            "Return it from the function and look at the result."
        )


def _check_storage(tensor: Any) -> None:
    """Sharded training frees the storage of live tensors, and reading one would crash."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = tensor.storage_offset() + sum((length - 1) * step for length, step in steps)
    if tensor.numel() and tensor.untyped_storage().nbytes() < (last + 1) * tensor.element_size():
        raise BadValueError(
            "Cannot read a tensor whose storage has been freed. Look at it while it holds values."
        )


def _to_numpy(tensor: Any) -> Array:
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    # DLPack ignores the conjugate and negative bits.
    tensor = tensor.resolve_conj().resolve_neg().cpu()
    if tensor.dtype == torch.complex32:
        tensor = tensor.to(torch.complex64)
    name = str(tensor.dtype).removeprefix("torch.")
    if not name.startswith(("bfloat", "float8")):
        return np.from_dlpack(tensor)
    import ml_dtypes  # It is slow to import, and most tensors do not need it.

    bits = tensor.view(torch.int16 if tensor.element_size() == 2 else torch.int8)
    narrow: Array = np.from_dlpack(bits).view(getattr(ml_dtypes, name))
    return narrow


def _from_sparse(tensor: Any) -> Source:
    """Repeated indices add up, and each index may stand for a whole dense row."""
    entries = tensor.to_sparse_coo().coalesce()
    indices, values = _to_numpy(entries.indices()).T, _to_numpy(entries.values())
    row = values.shape[1:]
    inner = np.indices(row).reshape(len(row), math.prod(row)).T
    indices = np.hstack([indices.repeat(len(inner), axis=0), np.tile(inner, (len(indices), 1))])
    return from_entries(tuple(tensor.shape), indices, values.ravel())
