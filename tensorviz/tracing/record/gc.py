"""Keep Python's garbage collector from going over a long trace again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["fewer_full_collections"]

_RARELY = 200


@contextmanager
def fewer_full_collections() -> Iterator[None]:
    """Put off the collections of the oldest objects. Young garbage is collected as before.

    A trace's own objects set them off, though they are in no cycle, and the plain run has none.
    """
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, max(old, _RARELY))
    try:
        yield
    finally:
        young, middle, now = gc.get_threshold()
        if now == _RARELY > old:  # Else another trace, or the traced code, has set it.
            gc.set_threshold(young, middle, old)
