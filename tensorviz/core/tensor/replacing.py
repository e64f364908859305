"""Copy a tensor of any framework with some elements replaced, keeping its type and dtype."""

import array as stdlib_array
import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.errors import BadValueError
from tensorviz.core.sources import Source, adapt
from tensorviz.core.tensor.tensor import Tensor
from tensorviz.core.tensor.writing import fit

__all__ = ["replace", "replace_lazily"]

Mask = NDArray[np.bool_]


def replace(x: Any, where: Mask, value: Any) -> Any:
    """Give a copy of `x` that has `value` where the mask is true."""
    if not isinstance(x, list | tuple) and value != 0 == fit(value, dtype := adapt(x).dtype):
        raise BadValueError(f"Cannot store {value} as {dtype}: it would be rounded to zero.")
    for module, types, replacer in _FRAMEWORKS:
        loaded = sys.modules.get(module)
        if loaded and isinstance(x, tuple(getattr(loaded, name) for name in types.split())):
            return replacer(loaded, x, where, value)
    if isinstance(x, Tensor):
        return x.set_with_mask(where, value)
    if isinstance(x, list | tuple):
        items = [
            _item(item, mask, value) if mask.any() else item
            for item, mask in zip(x, where, strict=True)
        ]
        return getattr(x, "_make", type(x))(items)
    fixed = _numpy(x if isinstance(x, np.ndarray) else adapt(x).read(), where, value)
    if isinstance(x, int | float | complex | np.generic):
        return type(x)(fixed[()])
    if isinstance(x, stdlib_array.array):
        return stdlib_array.array(x.typecode, fixed.tobytes())
    return fixed


def replace_lazily(x: Any, valid: Source, value: Any) -> Any:
    """Put `value` where `valid` is false. The copy of a file's tensor or a Dask array is lazy."""
    fixed: Any = adapt(x).apply(lambda block, keep: replace(block, ~keep, value), valid)
    if isinstance(x, Source) and not fixed.remote:
        return dataclasses.replace(x, fetch=fixed.fetch)
    if not fixed.remote:
        return replace(x, ~valid.gather(), value)
    return x.copy(data=fixed.array) if hasattr(x, "dims") else fixed.array


def _item(item: Any, where: Mask, value: Any) -> Any:
    """A list has no dtype, so any number may take the place of one of its integers."""
    return value if isinstance(item, int) else replace(item, where, value)


def _numpy(x: NDArray[Any], where: Mask, value: Any) -> NDArray[Any]:
    fixed = x.copy("K")
    np.copyto(np.asarray(fixed), fit(value, x.dtype), where=where)
    return fixed


def _torch(torch: Any, x: Any, where: Mask, value: Any) -> Any:
    if x.layout == torch.sparse_coo:
        return _torch(torch, x.to_dense(), where, value).to_sparse(x.sparse_dim())
    if x.layout != torch.strided:
        fixed = _torch(torch, x.to_dense(), where, value)
        blocks = x.values().shape[-2:] if x.layout in (torch.sparse_bsr, torch.sparse_bsc) else None
        return (
            fixed.to_mkldnn() if x.is_mkldnn else fixed.to_sparse(layout=x.layout, blocksize=blocks)
        )
    if x.is_quantized:
        fixed = _torch(torch, x.dequantize(), where, value)
        if x.qscheme() == torch.per_tensor_affine:
            return torch.quantize_per_tensor(fixed, x.q_scale(), x.q_zero_point(), x.dtype)
        grid = x.q_per_channel_scales(), x.q_per_channel_zero_points(), x.q_per_channel_axis()
        return torch.quantize_per_channel(fixed, *grid, x.dtype)
    fill = torch.tensor(fit(value, adapt(x).dtype).item(), dtype=x.dtype, device=x.device)
    return torch.where(torch.tensor(where, device=x.device), fill, x)


def _jax(jax: Any, x: Any, where: Mask, value: Any) -> Any:
    return jax.device_put(jax.numpy.where(where, fit(value, x.dtype), x), x.sharding)


def _xarray(xarray: Any, x: Any, where: Mask, value: Any) -> Any:
    return x.copy(data=replace(x.data, where, value))


def _pandas(pandas: Any, x: Any, where: Mask, value: Any) -> Any:
    if isinstance(x, pandas.DataFrame):
        fixed = x.copy()
        for column in np.flatnonzero(where.any(axis=0)):
            fixed.isetitem(column, replace(x.iloc[:, column], where[:, column], value))
        return fixed
    fill = fit(value, adapt(x).dtype)[()]
    return x.putmask(where, fill) if isinstance(x, pandas.Index) else x.mask(where, fill)


def _scipy(sparse: Any, x: Any, where: Mask, value: Any) -> Any:
    return type(x)(_numpy(x.toarray(), where, value))


def _zarr(zarr: Any, x: Any, where: Mask, value: Any) -> Any:
    return zarr.array(_numpy(adapt(x).read(), where, value), chunks=x.chunks)


_FRAMEWORKS: tuple[tuple[str, str, Callable[[Any, Any, Mask, Any], Any]], ...] = (
    ("torch", "Tensor", _torch),
    ("jax", "Array", _jax),
    ("xarray", "DataArray Variable", _xarray),
    ("pandas", "DataFrame Series Index", _pandas),
    ("scipy.sparse", "sparray spmatrix", _scipy),
    ("zarr", "Array", _zarr),
)
