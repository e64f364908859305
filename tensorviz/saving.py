"""`Trace.save`: the ending of the name chooses between the trace file and a web page."""

import os
from pathlib import Path

from tensorviz.core.errors import BadTypeError, BadValueError
from tensorviz.files.atomic import replacing
from tensorviz.files.traces.archive import write_trace
from tensorviz.tracing.analysis.trace import Trace

__all__ = ["save", "target_of"]


def target_of(path: object) -> Path:
    """Check a path that a trace is to be saved under."""
    if not isinstance(path, str | os.PathLike):
        raise BadTypeError(f"Cannot save a trace to a {type(path).__name__}: give a file's path.")
    target = Path(os.fsdecode(path)).expanduser()
    if target.suffix.lower() not in (".tvtrace", ".html", ".htm"):
        raise BadValueError(
            f"Cannot save a trace as {target.name!r}. End the name in .tvtrace for a file that "
            "tv.load opens, or in .html for a page that needs only a browser."
        )
    return target


def save(trace: Trace, path: object) -> None:
    target = target_of(path)
    if target.suffix.lower() == ".tvtrace":
        write_trace(trace, target)
    else:
        from tensorviz.widgets.debugger.page import page_of

        page = page_of(trace, target.stem)
        with replacing(target) as stream:
            stream.write(page.encode())
