"""Keeping a library's warnings from the user."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator

__all__ = ["quietly"]

_alone = threading.RLock()


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Ignore warnings, in one thread at a time.

    The filters are global. Two threads that overlapped in `catch_warnings` would each restore what
    they found, which can leave every warning ignored for good.
    """
    with _alone, warnings.catch_warnings(action="ignore"):
        yield


def _after_fork() -> None:
    """The thread that held the lock does not exist in the child."""
    global _alone
    _alone = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
