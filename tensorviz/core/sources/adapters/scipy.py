"""SciPy's sparse arrays and matrices."""

from typing import Any

import numpy as np

from tensorviz.core.sources.source import Source
from tensorviz.core.sources.sparse import from_entries

__all__ = ["adapt"]


def adapt(x: Any) -> Source:
    """Read a copy of the entries, since adding up repeated ones works in place."""
    entries = x.tocoo(copy=True)
    entries.sum_duplicates()
    return from_entries(tuple(map(int, x.shape)), np.stack(entries.coords, axis=1), entries.data)
