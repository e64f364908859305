"""CuPy arrays."""

from typing import Any

import cupy

from tensorviz.core.blocks import axis_order, crop
from tensorviz.core.sources.device import Device, on_device
from tensorviz.core.sources.source import Source

__all__ = ["adapt"]


def adapt(x: Any) -> Source:
    """Read an array on the device that holds it."""
    device = Device(x.device.id, cupy, cupy.asnumpy, lambda: cupy.cuda.Device(x.device.id))
    source = Source(
        x.shape,
        x.dtype,
        lambda box: cupy.asnumpy(crop(x, box)),
        order=axis_order(x.strides),
        volatile=True,
    )
    return on_device(source, lambda box: crop(x, box), device)
