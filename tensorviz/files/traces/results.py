"""What the traced code returned, as a file can hold it."""

from typing import Any

import numpy as np

from tensorviz.core.errors import BadValueError
from tensorviz.core.sources.tree import is_collection, leaves
from tensorviz.ops.arguments import map_leaves
from tensorviz.tracing.analysis.trace import Trace
from tensorviz.tracing.instrument.type_kinds import KIND, Kind
from tensorviz.tracing.model import Value

__all__ = ["saved_result"]


def saved_result(trace: Trace) -> dict[str, object]:
    """Give the result as lists, tuples and dicts, with a value in place of each tensor.

    `arrays` are the values that hold all of their tensor, and so can come back as arrays. That of
    a data frame or a masked array has 0 for text and for masked elements.
    """
    result, arrays = trace.result, []

    def replaced(x: Any) -> object:
        if is_collection(x):
            found = leaves(x, gradients=False, others=True)
            return {path: map_leaves(replaced, leaf) for path, leaf in found}
        _, value = trace.returned.get(id(x), (x, None))
        if value is None and isinstance(x, float | np.number):  # It is one of a list of numbers.
            value = trace.lookup(x)
            value = value if value and trace.steps.holds(value.maker) else None
        if value and KIND[type(x)] is not Kind.FOREIGN:
            arrays.append(value)
        return value or x

    try:
        leaves(result)
        return {"result": map_leaves(replaced, result), "arrays": arrays}
    except (BadValueError, RecursionError):  # It is too large, or holds itself.
        return {"result": None, "arrays": list[Value]()}
