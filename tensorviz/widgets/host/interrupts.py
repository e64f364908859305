"""Let a notebook's interrupt button reach work that goes on in the background."""

import asyncio
import contextlib
import functools
import signal
import threading
import weakref
from typing import Any

from tensorviz.widgets.host.lifetime import notebook_shell

__all__ = ["set_on_interrupt"]

_RETRY_SECONDS = 0.1
_waiting: weakref.WeakSet[threading.Event] = weakref.WeakSet()


def set_on_interrupt(event: threading.Event) -> None:
    """Set an event when the kernel is next interrupted, during a cell or between cells."""
    if shell := notebook_shell():
        _waiting.add(event)
        _watch(shell)


@functools.cache
def _watch(shell: Any) -> None:
    shell.events.register("post_run_cell", _after_cell)


def _after_cell(result: Any) -> None:
    if isinstance(getattr(result, "error_in_exec", None), KeyboardInterrupt):
        _interrupt()
    elif _waiting and threading.current_thread() is threading.main_thread():
        with contextlib.suppress(RuntimeError):  # Not every kernel has an event loop.
            asyncio.get_running_loop().call_soon(_listen)


def _listen() -> None:
    """An idle kernel ignores the signal. After each cell it puts back the handler it found."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.SIG_IGN:
        signal.signal(signal.SIGINT, _interrupt)
    elif handler is signal.default_int_handler and _waiting:
        asyncio.get_running_loop().call_later(_RETRY_SECONDS, _listen)


def _interrupt(*_: object) -> None:
    for event in list(_waiting):
        event.set()
