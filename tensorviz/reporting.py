"""Print a trace's verdict, as text or JSON. It imports little, so that a command starts quickly."""

import json
import math
from typing import TYPE_CHECKING, Any

from tensorviz.core.terminal import report

if TYPE_CHECKING:
    from tensorviz.tracing.analysis.trace import Trace
    from tensorviz.tracing.model import Origin

__all__ = ["json_number", "report_json", "report_trace"]

_ORIGIN = "kind op file line source phase module index cause hint spoils exact doubts".split()  # noqa: SIM905


def report_trace(trace: "Trace", as_json: bool) -> None:
    if not as_json:
        return report(str(trace))
    origins = [_of_origin(origin) for origin in trace.origins()]
    facts = {"ops": len(trace.steps), "error": trace.error or None, "notes": trace.notes}
    report_json({"verdict": str(trace), "origins": origins, **facts})


def report_json(facts: object) -> None:
    report(json.dumps(facts, allow_nan=False))


def json_number(value: Any) -> Any:
    """JSON has no infinity, and its readers have no long double or complex number."""
    if value is None or isinstance(value, int):
        return value
    return str(value) if isinstance(value, complex) or not math.isfinite(value) else float(value)


def _of_origin(origin: "Origin") -> dict[str, Any]:
    return {
        **{name: getattr(origin, name) for name in _ORIGIN},
        "operands": [*map(json_number, origin.operands)],
        "root": origin.root and _of_origin(origin.root),
    }
