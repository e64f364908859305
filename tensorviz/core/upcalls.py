"""What a method such as `Trace.save` needs from a layer above its own.

Imports point only down, so the package's `__init__` fills these in.
"""

from collections.abc import Callable
from typing import Any

__all__ = ["UPCALLS"]


class _Upcalls:
    show: Callable[[Any], None]
    save_trace: Callable[[Any, Any], None]
    reduce_trace: Callable[[Any], tuple[Any, ...]]


UPCALLS = _Upcalls()
