"""The threads that kernels run on.

numba's own parallel layers abort under concurrent callers or after a fork, and change PyTorch's
thread count. Serial kernels that release the GIL, on plain Python threads, do none of that.
"""

import functools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

__all__ = ["imap", "usable_cpus"]


_TASKS_AHEAD_PER_THREAD = 4
_this_thread = threading.local()


def usable_cpus() -> frozenset[int]:
    """Give the CPUs that this thread may run on."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def imap[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], most: float = math.inf
) -> Generator[Result]:
    """Yield `function(item)` in order, computing a few items ahead on every usable CPU.

    No more than `most` are under way at once.
    Closing the iterator, or Ctrl-C, drops the work that has not begun.
    """
    items = iter(items)
    head = list(islice(items, 2))
    # A worker that waited for other workers could deadlock the pool.
    if len(head) < 2 or hasattr(_this_thread, "is_worker") or len(cpus := usable_cpus()) == 1:
        yield from map(function, chain(head, items))
        return
    executor = _executor(os.getpid(), cpus)
    pending: deque[Future[Result]] = deque()
    try:
        for item in chain(head, items):
            pending.append(executor.submit(function, item))
            if len(pending) >= min(_TASKS_AHEAD_PER_THREAD * len(cpus) + 1, most):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


@functools.lru_cache(maxsize=1)
def _executor(pid: int, cpus: frozenset[int]) -> ThreadPoolExecutor:
    """Threads do not survive a fork, and keep their first CPU affinity, so both are in the key."""
    return ThreadPoolExecutor(len(cpus), "tensorviz", setattr, (_this_thread, "is_worker", True))
