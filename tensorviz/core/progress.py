"""Telling the user how far a long scan has got."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorviz.core.warnings import quietly

__all__ = ["BACKGROUND", "Advance", "each", "in_background", "listening", "progress"]

type Advance = Callable[[int], None]
"""Takes the bytes read since the last call, which may be 0. Raising from it ends the scan."""

BACKGROUND = "tensorviz-background"
"""The name of a thread that scans in the background."""

_PATIENCE_SECONDS = 1.0
_this_thread = threading.local()


@contextlib.contextmanager
def progress(total: int) -> Iterator[Advance]:
    """Report work on `total` bytes: to this thread's listener, or else in a bar."""
    if listener := getattr(_this_thread, "listener", None):
        yield listener
    else:
        with contextlib.closing(_ProgressBar(total)) as bar:
            yield bar.advance


@contextlib.contextmanager
def listening(listener: Advance) -> Iterator[None]:
    """Have the scans of this thread report to a function, and show no bar of their own."""
    before, _this_thread.listener = getattr(_this_thread, "listener", None), listener
    try:
        yield
    finally:
        _this_thread.listener = before


def in_background() -> bool:
    """Tell whether this thread scans in the background, and so should have a low priority."""
    return threading.current_thread().name == BACKGROUND


def each[Item, Result](
    scan: Callable[[Item], Result], items: Sequence[Item], sizes: Sequence[int]
) -> list[Result]:
    """Scan several tensors, of the given numbers of bytes, under one bar."""
    results, left = [], 0

    def within_item(count: int) -> None:
        nonlocal left
        count = min(count, left)
        left -= count
        advance(count)

    with progress(sum(sizes)) as advance, listening(within_item):
        for item, size in zip(items, sizes, strict=True):
            left = size
            results.append(scan(item))
            within_item(left)
    return results


class _ProgressBar:
    """A bar that appears only after a while, so that quick work does not even import tqdm."""

    def __init__(self, total: int) -> None:
        self._total, self._done = total, 0
        self._due = time.monotonic() + _PATIENCE_SECONDS
        self._shown: Any = None

    def advance(self, count: int) -> None:
        self._done += count
        if self._shown is not None:
            self._shown.update(count)
        elif self._done < self._total and time.monotonic() > self._due and _is_watched():
            with quietly():
                from tqdm.auto import tqdm

            self._shown = tqdm(
                desc="Scanning",
                total=self._total,
                initial=self._done,
                unit="B",
                unit_scale=True,
                miniters=0,
                leave=False,
            )

    def close(self) -> None:
        if self._shown is not None:
            # Otherwise a notebook keeps the bar, as it does for failed work.
            self._shown.n = self._total
            self._shown.close()


def _is_watched() -> bool:
    """A log or a pipe gets no bar, and nor does a thread, whose output could land in any cell."""
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and (in_notebook or bool(sys.stderr and sys.stderr.isatty()))
