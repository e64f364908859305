"""A visual debugger for tensors: see one, find its NaN, learn where it was born."""

from tensorviz.core.compare import compare
from tensorviz.core.errors import TensorvizError
from tensorviz.core.locate import locate
from tensorviz.core.summary import summary

__all__ = ["TensorvizError", "compare", "locate", "summary"]
