"""When and how kernels are compiled: at first use, cached on disk, without the GIL."""

import functools
import pickle
import threading
from collections.abc import Callable
from typing import Any, TypeVar

__all__ = [
    "Kernel",
    "kernel",
    "once",
    "postpone",
    "prefetch",
    "start_numba",
    "summing_kernel",
    "worth_compiling",
]

_WORTH_STARTING = 2**20
_WORTH_CALLING = 2**16
# NumPy scans about this many elements in the time that numba takes to start.
_REPAYS_STARTING = 2**27
_CACHE_LINE = 64
_started = threading.Event()
_starting = threading.RLock()
_left_to_numpy = 0
Result = TypeVar("Result")


def once(set_up: Callable[[], Result]) -> Callable[[], Result]:
    """Run a set-up at its first call, alone: numba's imports are circular, and break if raced."""
    remembered = functools.cache(set_up)

    def call() -> Result:
        with _starting:
            return remembered()

    return call


def worth_compiling(size: int) -> bool:
    """Tell whether work on `size` elements should use kernels rather than NumPy.

    Starting numba takes far longer than NumPy needs for a million elements, so the bar is
    high until some larger tensor has paid for that.
    """
    global _left_to_numpy
    if _started.is_set():
        return size > _WORTH_CALLING
    if size <= _WORTH_STARTING:
        return False
    _left_to_numpy -= size
    return _left_to_numpy < 0


def postpone() -> None:
    """Raise that bar for a process that will soon end, until it has had work enough to repay it."""
    global _left_to_numpy
    _left_to_numpy = _REPAYS_STARTING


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
        self._lock = threading.Lock()

    def __call__(self, *args: Any) -> Any:
        try:
            return (self._compiled or self._compile_once())(*args)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            # No folder is writable, or the cache is damaged. Both show before the loop runs.
            self._compiled = self._compile(cache=False)
            return self._compiled(*args)

    def _compile_once(self) -> Callable[..., Any]:
        with self._lock:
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
