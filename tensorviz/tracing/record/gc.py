"""Keep Python's garbage collector from going over a long trace again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["fewer_full_collections"]

_RARELY = 200


@contextmanager
def fewer_full_collections() -> Iterator[None]:
    """Put off the collections of the oldest objects. Young garbage is collected as before.

    A trace's many objects trigger them, though they form no cycles. The plain run has none.
    """
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, max(old, _RARELY))
    try:
        yield
    finally:
        young, middle, now = gc.get_threshold()
        if now == _RARELY > old:  # Otherwise another trace, or the traced code, has changed it.
            gc.set_threshold(young, middle, old)
