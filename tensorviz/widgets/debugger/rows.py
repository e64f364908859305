"""What each row of the debugger's list says, as `static/debugger/steps.js` takes it."""

import re
from collections.abc import Container

from tensorviz.core.sources.text import count_text
from tensorviz.tracing.analysis.trace import Trace
from tensorviz.tracing.model import Step
from tensorviz.widgets.code.notation import abridge, notation_of
from tensorviz.widgets.debugger.folding import module_path, module_text
from tensorviz.widgets.debugger.health import Health, Level, tally
from tensorviz.widgets.debugger.step_list import StepList
from tensorviz.widgets.render.wire import Json

__all__ = ["Rows"]

_MOST_ROWS = 256
_MOST_COUNTED = 2**21  # elements a row, so that a page of rows comes quickly
_LONGEST_SOURCE = 120


class Rows:
    """The rows of a listing, and after them the op that raised, if one did."""

    def __init__(self, trace: Trace, listing: StepList, health: Health) -> None:
        self._trace, self._listing, self._health = trace, listing, health
        self._tallies: dict[int, str] = {}

    def page(self, first: int, count: int, on_path: Container[int]) -> Json:
        """Give the rows nearest to those asked for."""
        total = len(self._listing) + (self._trace.failed is not None)
        count = min(count, _MOST_ROWS, total)
        first = max(0, min(first, total - count))
        rows = [self._row(position, on_path) for position in range(first, first + count)]
        return {"version": self._listing.version, "total": total, "first": first, "rows": rows}

    def _row(self, position: int, on_path: Container[int]) -> Json:
        if position == len(self._listing):
            return self.of_step(len(self._trace.steps))
        row = self._listing[position]
        if row.fold is None:
            number = row.steps.start
            return self.of_step(number) | {"depth": row.depth, "onPath": number in on_path}
        level = self._health.level(row.steps)
        return {
            "depth": row.depth,
            "level": level,
            "text": row.label,
            "shape": count_text(len(row.steps), "step"),
            "status": ("finite", "handled", "Inf", "NaN")[level],
            "open": row.fold in self._listing.opened,
        }

    def of_step(self, number: int) -> Json:
        steps, failed = self._trace.steps, self._trace.failed
        if failed and number == len(steps):
            return {**_step_row(failed), "step": number, "status": "raised"}
        level = self._health.level(range(number, number + 1))
        if level > Level.HANDLED and number not in self._tallies:
            self._tallies[number] = tally(steps[number].outputs, _MOST_COUNTED)
        status = "handled" if level == Level.HANDLED else self._tallies.get(number, "")
        return {**_step_row(steps[number]), "level": level, "step": number, "status": status}


def _step_row(step: Step) -> Json:
    """In a model or a gradient, one expression stands for many ops, so the op is named too."""
    text = abridge(step.source, _LONGEST_SOURCE) or step.op
    op = step.op.strip("_")
    if step.phase == "backward":
        op = f"∇ {op}"
    elif step.name.startswith("numpy.") or _is_spelt(step, op, text):
        op = ""
    elif step.module:
        op = f"{module_text(module_path(step.module)[-1])} {op}"
    return {
        "line": step.line,
        "text": text,
        "op": op,
        "title": " · ".join(filter(None, [step.location.title, module_text(step.module), text])),
        "shape": "×".join(map(str, step.outputs[0].shape)) if step.outputs else "",
    }


def _is_spelt(step: Step, op: str, text: str) -> bool:
    symbol = notation_of(step).symbol
    return op in re.findall(r"\w+", text) or bool(symbol and symbol in text and not step.module)
