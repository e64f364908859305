"""What the debugger says first. Code stands between backticks."""

from typing import NamedTuple

from tensorviz.tracing.origin import Origin
from tensorviz.tracing.trace import Trace
from tensorviz.widgets.notation import abridge

__all__ = ["Statement", "origin_statements", "stop_statement"]

_LONGEST = 400


class Statement(NamedTuple):
    """One line of a verdict: a part in bold, a plain part, and a quiet one."""

    lead: str = ""
    text: str = ""
    aside: str = ""


def origin_statements(origin: Origin) -> list[Statement]:
    """Say where an element was born and why, and what to do about it."""
    statements = [
        Statement(_brief(origin.headline, origin.source), origin.cause),
        Statement("", _brief(origin.root_text, (origin.root or origin).source), origin.advice),
    ]
    return statements + [Statement("", origin.doubt_text)] * bool(origin.doubt_text)


def stop_statement(trace: Trace) -> Statement | None:
    """Say where and why the run was cut short, if it was."""
    error = abridge(" ".join(getattr(trace, "error", "").split()), _LONGEST)
    if step := trace.failed:
        shapes = " and ".join(str(value.shape) for value in step.inputs[:4])
        more = " and more" * (len(step.inputs) > 4)
        given = f", which was given {'shapes' if len(step.inputs) > 1 else 'shape'} {shapes}{more}"
        where = f"in `{step.source or step.op}` ({step.place.title}){given if shapes else ''}"
        return Statement(_brief(f"The run stopped {where}.", step.source), error)
    if not error:
        return None
    if not len(trace.steps):
        return Statement("The run stopped before its first step.", error)
    step = trace.steps[-1]
    where = f"after `{step.source or step.op}` ({step.place.title})"
    return Statement(_brief(f"The run stopped {where}.", step.source), error)


def _brief(sentence: str, source: str) -> str:
    return sentence.replace(source, abridge(source, 100)) if source else sentence
