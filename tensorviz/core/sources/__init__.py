"""Any tensor as blocks: adapters, sparse and device tensors, and nests of tensors."""

from tensorviz.core.sources.adapters import adapt, is_tensor
from tensorviz.core.sources.device import DeviceBlock
from tensorviz.core.sources.source import Source
from tensorviz.core.sources.sparse import SparseSource

__all__ = ["DeviceBlock", "Source", "SparseSource", "adapt", "is_tensor"]
