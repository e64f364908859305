"""Close the widgets of a cell when it runs again.

ipywidgets keeps every widget, and so every tensor shown, until it is closed.
"""

import functools
import sys
import weakref
from collections import defaultdict
from typing import Any, Protocol

__all__ = ["close_with_cell", "notebook_shell"]


class _Closable(Protocol):
    def close(self) -> None: ...


_by_cell: defaultdict[str, weakref.WeakSet[_Closable]] = defaultdict(weakref.WeakSet)


def notebook_shell() -> Any:
    """Give the IPython shell if it is a notebook's kernel, else None."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return shell if hasattr(shell, "kernel") else None


def close_with_cell(widget: _Closable) -> None:
    """Close `widget` when the cell that is now running starts again."""
    if shell := notebook_shell():
        _watch(shell)
        request = shell.get_parent() or {}
        # Not every front end names its cells; then the same code counts as the same cell.
        cell = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code")
        if cell:
            _by_cell[cell].add(widget)


@functools.cache
def _watch(shell: Any) -> None:
    shell.events.register("pre_run_cell", _close_previous)


def _close_previous(run: Any) -> None:
    for widget in list(_by_cell.pop(run.cell_id or run.raw_cell, ())):
        widget.close()
