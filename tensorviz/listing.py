"""`tensorviz show`: a file's tensors, two files' differences or a verdict, as text or JSON."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorviz.core.errors import BadValueError
from tensorviz.core.sources.tree import leaves
from tensorviz.core.stats.compare import compare
from tensorviz.core.stats.comparisons import Comparison, Comparisons
from tensorviz.core.stats.locate import locate
from tensorviz.core.terminal import report
from tensorviz.files.disk import BadFileError
from tensorviz.files.loading import load
from tensorviz.reporting import json_number, report_json, report_trace
from tensorviz.widgets.inspector.collection import BAD_KINDS, Collection, TensorRow

__all__ = ["show_files"]

_COUNTS = ("size", "nan", "posinf", "neginf", "zeros")
_STATISTICS = ("min", "max", "mean", "std")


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
    if options.json:
        report_json(_of_comparisons(found))
    else:
        report(str(found))
    return bool(options.fail_on_difference and not found.equal)


def _tensors(loaded: Any) -> Mapping[str, Any]:
    if _is_trace(loaded):
        raise BadValueError("Cannot compare a trace with another file. Show each alone.")
    contents = loaded.weights if callable(loaded) else loaded
    return contents if isinstance(contents, Mapping) else {"tensor": contents}


def _is_trace(loaded: object) -> bool:
    """Importing `Trace` to ask would slow down the listing of every other file."""
    return hasattr(type(loaded), "origins")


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
    if options.json:
        report_json(_of_table(table, options))
    else:
        report(table.describe(every=True))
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
        **{name: json_number(getattr(found, name)) for name in _STATISTICS},
        "indices": {kind: where.indices.tolist() for kind, where in places.items()},
        "findings": [str(finding) for where in places.values() for finding in where.findings],
    }


def _of_comparisons(found: Comparisons) -> dict[str, Any]:
    def errors(of: Comparison | Comparisons) -> dict[str, Any]:
        largest = {"max_abs": json_number(of.max_abs), "max_rel": json_number(of.max_rel)}
        return {"equal": of.equal, "count": of.count, **largest}

    tensors = [
        {"name": path, **errors(one), "worst": one.worst, "indices": one.indices.tolist()}
        for path, one in found.items()
    ]
    return {**errors(found), "tensors": tensors, "unmatched": dict(found.unmatched)}
