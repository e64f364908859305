"""Scanning a file or a cluster's array in a thread, while its widget is already on screen."""

import contextlib
import contextvars
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError

from tensorviz.core.progress import BACKGROUND, listening
from tensorviz.core.sources import Source, SparseSource
from tensorviz.core.sources.device import DeviceSource
from tensorviz.widgets.host.interrupts import set_on_interrupt

__all__ = ["Job", "can_wait", "for_a_widget"]

# A scan that ends within this time is never seen half done.
_PATIENCE_SECONDS = 1.0
_for_a_widget = contextvars.ContextVar("for_a_widget", default=False)


@contextlib.contextmanager
def for_a_widget() -> Iterator[None]:
    """Let presenters made in this block show partial results. Text and figures never may."""
    token = _for_a_widget.set(True)
    try:
        yield
    finally:
        _for_a_widget.reset(token)


def can_wait(source: Source) -> bool:
    """Tell whether a tensor may be scanned later. One in memory may have changed by then."""
    in_memory = source.volatile or source.views or isinstance(source, SparseSource | DeviceSource)
    return _for_a_widget.get() and not in_memory


class Job:
    """A job that runs until it ends, fails, is stopped or interrupted, or its owner is freed.

    The work must not refer to the owner.
    """

    def __init__(self, owner: object, work: Callable[[], object]) -> None:
        self._stopped = threading.Event()
        self._failure = ""
        self._thread = threading.Thread(target=self._run, name=BACKGROUND, args=[work], daemon=True)
        weakref.finalize(owner, self._stopped.set)
        set_on_interrupt(self._stopped)
        self._thread.start()
        try:
            self._thread.join(_PATIENCE_SECONDS)
        except BaseException:
            self.stop()
            raise

    @property
    def running(self) -> bool:
        """Whether there is more to come."""
        return self._thread.is_alive() and not self._stopped.is_set()

    def stop(self) -> None:
        """End the work at its next block."""
        self._stopped.set()

    def report(self, share: float) -> str:
        """Say that what is shown covers only a part of the data, and why."""
        ending = self._failure or ("The scan was stopped." if self._stopped.is_set() else "")
        text = f"Partial: counts and statistics cover only the {int(100 * share)}% scanned."
        return f"{text} {ending}".strip()

    def _run(self, work: Callable[[], object]) -> None:
        try:
            with listening(self._check):
                work()
        except Exception as error:
            if not self._stopped.is_set():
                self._failure = f"The scan failed. {type(error).__name__}: {error}"

    def _check(self, count: int) -> None:
        if self._stopped.is_set():
            raise CancelledError
