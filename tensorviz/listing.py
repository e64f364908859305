"""`tensorviz show`: a file's tensors, two files' differences or a verdict, as text or JSON."""

import argparse
import functools
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorviz.core.errors import BadValueError
from tensorviz.core.sources.tree import leaves
from tensorviz.core.stats.compare import compare
from tensorviz.core.stats.comparisons import Comparison, Comparisons
from tensorviz.core.stats.locate import locate
from tensorviz.core.terminal import report
from tensorviz.files.disk import BadFileError
from tensorviz.files.loading import load
from tensorviz.widgets.inspector.collection import BAD_KINDS, Collection, TensorRow

if TYPE_CHECKING:
    from tensorviz.tracing.analysis.trace import Trace
    from tensorviz.tracing.model import Origin

__all__ = ["report_trace", "show_files"]

_ORIGIN = "kind op file line source phase module index cause hint spoils exact doubts".split()  # noqa: SIM905

_COUNTS = ("size", "nan", "posinf", "neginf", "zeros")
_STATISTICS = ("min", "max", "mean", "std")
_json = functools.partial(json.dumps, allow_nan=False)


def show_files(options: argparse.Namespace) -> bool:
    """Print the report, and say whether it found what the user asked it to fail on."""
    if options.other is None:
        if options.fail_on_difference or options.rtol is not None or options.atol is not None:
            raise BadValueError("Cannot compare one file. Give a second, which is the reference.")
        return _show_one(options)
    if options.fail_on_nan or options.fail_on_inf:
        raise BadValueError("Cannot check for NaN or Inf while comparing. Check each file alone.")
    a, b = (_tensors(load(path, options.dtype)) for path in (options.file, options.other))
    found = compare(a, b, options.rtol, options.atol, options.limit)
    report(_json(_of_comparisons(found)) if options.json else str(found))
    return bool(options.fail_on_difference and not found.equal)


def _tensors(loaded: Any) -> Mapping[str, Any]:
    if _is_trace(loaded):
        raise BadValueError("Cannot compare a trace with another file. Show each alone.")
    contents = loaded.weights if callable(loaded) else loaded
    return contents if isinstance(contents, Mapping) else {"tensor": contents}


def report_trace(trace: "Trace", as_json: bool) -> None:
    """Print a trace's verdict."""
    if not as_json:
        return report(str(trace))
    origins = [_of_origin(origin) for origin in trace.origins()]
    facts = {"ops": len(trace.steps), "error": trace.error or None, "notes": trace.notes}
    report(_json({"verdict": str(trace), "origins": origins, **facts}))


def _is_trace(loaded: object) -> bool:
    """Importing `Trace` to ask would slow down the listing of every other file."""
    return hasattr(type(loaded), "origins")


def _of_origin(origin: "Origin") -> dict[str, Any]:
    return {
        **{name: getattr(origin, name) for name in _ORIGIN},
        "operands": [str(x) if isinstance(x, complex) else _number(x) for x in origin.operands],
        "root": origin.root and _of_origin(origin.root),
    }


def _show_one(options: argparse.Namespace) -> bool:
    if _is_trace(loaded := load(options.file, options.dtype)):
        report_trace(loaded, options.json)
        kinds = {each.kind for origin in loaded.origins() for each in (origin, origin.root) if each}
        return bool(
            (options.fail_on_nan and "nan" in kinds) or (options.fail_on_inf and "inf" in kinds)
        )
    contents = _tensors(loaded)
    if not leaves(contents):
        raise BadFileError(options.file, "it holds no tensor")
    table = Collection(contents, name=Path(options.file).name)
    report(_json(_of_table(table, options)) if options.json else table.describe(every=True))
    summaries = [row.summary for row in table.rows if row.summary]
    if options.fail_on_nan and any(found.nan for found in summaries):
        return True
    if options.fail_on_inf and any(found.count("inf") for found in summaries):
        return True
    if unread := [row for row in table.rows if row.is_unreadable]:
        # Exit status 0 must mean that every tensor was checked.
        raise BadFileError(
            options.file, f"{len(unread)} of its tensors went unchecked, first {unread[0].path}"
        )
    return False


def _of_table(table: Collection, options: argparse.Namespace) -> dict[str, Any]:
    tensors = [_of_row(row, options.limit) for row in table.rows if row.summary]
    rest = [row for row in table.rows if not row.summary]
    return {
        "file": options.file,
        **{count: sum(tensor[count] for tensor in tensors) for count in _COUNTS},
        "tensors": tensors,
        "unreadable": {row.path: row.remark for row in rest if row.is_unreadable},
        "others": {row.path: row.remark for row in rest if not row.is_unreadable},
    }


def _of_row(row: TensorRow, limit: int) -> dict[str, Any]:
    found = row.summary
    assert found is not None
    places = {kind: locate(row.leaf, kind, limit) for kind in BAD_KINDS if found.count(kind)}
    return {
        "name": row.path,
        "dtype": found.dtype_name,
        "shape": found.shape,
        **{name: getattr(found, name) for name in _COUNTS},
        **{name: _number(getattr(found, name)) for name in _STATISTICS},
        "indices": {kind: where.indices.tolist() for kind, where in places.items()},
        "findings": [str(finding) for where in places.values() for finding in where.findings],
    }


def _of_comparisons(found: Comparisons) -> dict[str, Any]:
    def errors(of: Comparison | Comparisons) -> dict[str, Any]:
        largest = {"max_abs": _number(of.max_abs), "max_rel": _number(of.max_rel)}
        return {"equal": of.equal, "count": of.count, **largest}

    tensors = [
        {"name": path, **errors(one), "worst": one.worst, "indices": one.indices.tolist()}
        for path, one in found.items()
    ]
    return {**errors(found), "tensors": tensors, "unmatched": dict(found.unmatched)}


def _number(value: Any) -> Any:
    """JSON has no infinity, and its readers have no long double."""
    if value is None or isinstance(value, int):
        return value
    return float(value) if math.isfinite(value) else str(value)
