"""When and how kernels are compiled: at first use, cached on disk, without the GIL."""

import functools
import logging  # noqa: F401  numba logs, so this fork hook must be older than ours, and run later.
import os
import pickle
import threading
import time
from collections.abc import Callable
from typing import Any

__all__ = [
    "Kernel",
    "kernel",
    "once",
    "postpone",
    "prefetch",
    "start_numba",
    "summing_kernel",
    "worth_calling",
    "worth_compiling",
]

# Amounts of work, in elements to scan.
_WORTH_CALLING = 2**14
_LARGE = 2**20
_SUSTAINED = 2**23
_WORTH_STARTING = 2**27  # NumPy takes about as long over this as numba takes to start.
_PAUSE_SECONDS = 10
_CACHE_LINE = 64
_started = threading.Event()
_starting = threading.RLock()


def once[Result](set_up: Callable[[], Result]) -> Callable[[], Result]:
    """Run a set-up once, under a lock: numba's imports are circular, and break in a race."""
    remembered = functools.cache(set_up)

    def call() -> Result:
        with _starting:
            return remembered()

    return call


class _Backlog:
    """The work that NumPy has been given since the last pause. A race only miscounts it."""

    def __init__(self) -> None:
        self.limit = _SUSTAINED
        self._work, self._time = 0, 0.0

    def overflows(self, size: int) -> bool:
        """Count one more job, and tell whether those before it reached the limit."""
        now = time.monotonic()
        before = self._work if now - self._time < _PAUSE_SECONDS else 0
        # Smaller jobs have to add up to a huge one, so that a short loop is not held up.
        counted = size if size > _LARGE else size * self.limit // _WORTH_STARTING
        self._work, self._time = before + counted, now
        return before >= self.limit


_backlog = _Backlog()


def worth_calling(size: int) -> bool:
    """Tell whether work on `size` elements should use kernels, if it may not start numba."""
    return _started.is_set() and size > _WORTH_CALLING


def worth_compiling(size: int) -> bool:
    """Tell whether a job on `size` elements should use kernels, and start numba if so.

    Starting takes longer than NumPy needs for most single tensors, so it waits for a huge one or
    for one large job after another. Call this once for each job, and not for its blocks.
    """
    waiting = not _started.is_set() and size > _WORTH_CALLING
    if waiting and (size >= _WORTH_STARTING or _backlog.overflows(size)):
        start_numba()
    return worth_calling(size)


def postpone() -> None:
    """In a short-lived process, start numba only once the work so far would have paid for it."""
    _backlog.limit = _WORTH_STARTING


def _before_fork() -> None:
    """Wait for any thread that is compiling, whose locks would never be released in the child."""
    _starting.acquire()
    if _started.is_set():
        start_numba().core.compiler_lock.global_compiler_lock.acquire()


def _after_fork() -> None:
    if _started.is_set():
        start_numba().core.compiler_lock.global_compiler_lock.release()
    _starting.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )


def prefetch(address: Any, size: int) -> None:
    """In a kernel, start loading `size` bytes from an address into the cache. Any address is safe.

    A kernel that goes over each run twice needs this: the memory would idle during the second loop.
    """


@once
def start_numba() -> Any:
    """Import numba. Call this before any other import from it."""
    import numba
    from llvmlite import ir
    from numba.core.cgutils import get_or_insert_function

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        hint = get_or_insert_function(builder.module, kind, "llvm.prefetch")
        # The flags mean: for reading, into every level, as data.
        builder.call(hint, [builder.inttoptr(arguments[0], pointer), flag(0), flag(3), flag(1)])

    instruction = numba.extending.intrinsic(lambda context, address: (numba.void(numba.intp), emit))

    def every_line(address, size):  # type: ignore[no-untyped-def]
        for offset in range(0, size, _CACHE_LINE):
            instruction(address + offset)

    # numba demands that the two signatures match, annotations included.
    numba.extending.overload(prefetch)(lambda address, size: every_line)
    _started.set()
    return numba


class Kernel:
    """A loop that numba compiles when it is first called.

    It must call no Python helper but `prefetch`: numba's cache does not notice when one is edited.
    """

    def __init__(self, loop: Callable[..., Any], fastmath: frozenset[str] = frozenset()) -> None:
        self._loop = loop
        self._fastmath = fastmath
        self._compiled: Callable[..., Any] | None = None

    def __call__(self, *args: Any) -> Any:
        try:
            return (self._compiled or self._compile_once())(*args)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            # No folder is writable, or the cache is damaged. Both show before the loop runs.
            self._compiled = self._compile(cache=False)
            return self._compiled(*args)

    def _compile_once(self) -> Callable[..., Any]:
        with _starting:
            self._compiled = self._compiled or self._compile(cache=True)
            return self._compiled

    def _compile(self, cache: bool) -> Callable[..., Any]:
        compiled: Callable[..., Any] = start_numba().njit(
            cache=cache, nogil=True, error_model="numpy", fastmath=set(self._fastmath)
        )(self._loop)
        return compiled


def kernel(loop: Callable[..., Any]) -> Kernel:
    """Make a kernel with strict floating-point arithmetic."""
    return Kernel(loop)


def summing_kernel(loop: Callable[..., Any]) -> Kernel:
    """Make a kernel whose sums may be reordered, so that they vectorise. NaN checks survive."""
    return Kernel(loop, frozenset({"reassoc", "contract"}))
