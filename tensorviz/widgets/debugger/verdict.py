"""What the debugger says first. Code stands between backticks."""

from typing import NamedTuple

from tensorviz.tracing.analysis.broadcasts import suspect_broadcasts
from tensorviz.tracing.analysis.trace import Trace
from tensorviz.tracing.model import Origin
from tensorviz.widgets.code.notation import abridge

__all__ = ["Note", "Statement", "notes_of", "origin_statements", "stop_statement"]

_LONGEST = 400
_MOST_ACCIDENTS = 5


class Statement(NamedTuple):
    """One line of a verdict: a part in bold, a plain part, and a quiet one."""

    lead: str = ""
    text: str = ""
    aside: str = ""


class Note(NamedTuple):
    """Something else to know about a trace, and the step that it is about, if any."""

    text: str
    step: int | None = None


def notes_of(trace: Trace) -> list[Note]:
    """Say what the trace could not see, and where it seems to broadcast by accident."""
    accidents = [
        Note(
            f"`{abridge(step.source, 100)}` ({step.location.title}) "
            "seems to broadcast by accident.",
            step.number,
        )
        for step, _ in suspect_broadcasts(trace.steps)[:_MOST_ACCIDENTS]
    ]
    return [*map(Note, trace.notes), *accidents]


def origin_statements(origin: Origin) -> list[Statement]:
    """Say where an element was born and why, and what to do about it."""
    statements = [
        Statement(_brief(origin.headline, origin.source), origin.cause),
        Statement("", _brief(origin.root_text, (origin.root or origin).source), origin.advice),
    ]
    return statements + [Statement("", origin.doubt_text)] * bool(origin.doubt_text)


def stop_statement(trace: Trace) -> Statement | None:
    """Say where and why the run was cut short, if it was."""
    error = abridge(" ".join(trace.error.split()), _LONGEST)
    if step := trace.failed:
        shapes = " and ".join(str(value.shape) for value in step.inputs[:4])
        more = " and more" * (len(step.inputs) > 4)
        given = f", which was given {'shapes' if len(step.inputs) > 1 else 'shape'} {shapes}{more}"
        where = f"in `{step.source or step.op}` ({step.location.title}){given if shapes else ''}"
        return Statement(_brief(f"The run stopped {where}.", step.source), error)
    if not error:
        return None
    if not len(trace.steps):
        return Statement("The run stopped before its first step.", error)
    step = trace.steps[-1]
    where = f"after `{step.source or step.op}` ({step.location.title})"
    return Statement(_brief(f"The run stopped {where}.", step.source), error)


def _brief(sentence: str, source: str) -> str:
    return sentence.replace(source, abridge(source, 100)) if source else sentence
