"""The rules for NumPy, `scipy.special`, `math` and Python's built-ins. Importing registers them."""

from tensorviz.ops.rules.numpy import (
    creating,
    indexing,
    linalg,
    ordering,
    padding,
    pointwise,
    products,
    python,
    random,
    reductions,
    series,
    shaping,
    ufuncs,
)
