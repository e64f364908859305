"""A visual debugger for tensors: see one, find its NaN, learn where it was born."""

from tensorviz.core.errors import TensorvizError

__all__ = ["TensorvizError"]
