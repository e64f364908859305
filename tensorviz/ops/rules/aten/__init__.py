"""Rules and causes for PyTorch's ATen ops. Importing registers them.

A rule takes the arguments of its op's schema. The in-place and `_foreach_` forms share it.
"""

from tensorviz.ops.rules.aten import (
    attention,
    causes,
    indexing,
    linalg,
    losses,
    norms,
    pointwise,
    products,
    reductions,
    shaping,
    windows,
)
