"""A visual debugger for tensors: see one, find its NaN, learn where it was born."""

from tensorviz.core import fillers, validators
from tensorviz.core.compare import compare
from tensorviz.core.errors import TensorvizError
from tensorviz.core.locate import locate
from tensorviz.core.summary import summary
from tensorviz.core.tensor import Tensor
from tensorviz.core.validators import TensorValueError

__all__ = [
    "Tensor",
    "TensorValueError",
    "TensorvizError",
    "compare",
    "fillers",
    "locate",
    "summary",
    "validators",
]
