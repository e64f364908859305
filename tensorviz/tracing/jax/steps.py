"""The steps of a JAX program, and what they add to the shared causes."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from tensorviz.ops.call import Diagnosis, Index, Operand
from tensorviz.tracing.jax.sites import Mode, Site
from tensorviz.tracing.places import Place
from tensorviz.tracing.steps import NO_KEYWORDS, HiddenStep, Step
from tensorviz.tracing.values import Value

__all__ = ["CompiledStep", "PrimitiveStep", "Turn"]

# A loop's kind, the turns done before this one, its length, the index scanned, the turn around it.
Turn = tuple[str, int, int | None, int | None, "Turn | None"]

_GUARD_INPUT = (
    "If where discards this element, that is too late for the gradient: give the op a safe input "
    "too, as in where(ok, f(where(ok, x, 1)), 0)."
)
_SLOPES = {
    "sqrt": "The slope of sqrt at 0 is infinite",
    "cbrt": "The slope of cbrt at 0 is infinite",
    "rsqrt": "The slope of rsqrt at 0 is infinite",
    "asin": "The slope of arcsin at -1 and 1 is infinite",
    "acos": "The slope of arccos at -1 and 1 is infinite",
    "acosh": "The slope of arccosh at 1 is infinite",
    "atan2": "arctan2 has no slope at (0, 0)",
}
_GIVING_UP = {
    "var": "ddof leaves no degrees of freedom, or there are no values",
    "std": "ddof leaves no degrees of freedom, or there are no values",
}


class PrimitiveStep(Step):
    """One primitive, run eagerly or as an equation of a jaxpr."""

    def __init__(
        self,
        site: Site,
        turn: Turn | None,
        name: str,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        inputs: Sequence[Value],
    ) -> None:
        super().__init__(site.place, name, args, kwargs, inputs)
        self._site, self._turn = site, turn
        self.module = site.module
        self.phase = "backward" if site.mode is Mode.DERIVATIVE else "forward"

    @property
    def turn(self) -> str:  # type: ignore[override]
        parts, turn = [], self._turn
        while turn:
            loop, done, length, index, turn = turn
            parts.append(
                f"turn {done + 1} of the {loop}"
                if length is None
                else f"turn {done + 1} of {length} of the {loop} (index {index})"
            )
        return ", within ".join(parts)

    def diagnose(self, index: Index, output: int = 0) -> Diagnosis:
        if known := (self.diagnoses or {}).get((output, index)):
            return known
        found = super().diagnose(index, output)
        cause, hint = self._in_context(found) or (found.cause, found.hint)
        return dataclasses.replace(found, cause=cause, hint=hint)

    def _in_context(self, found: Diagnosis) -> tuple[str, str] | None:
        """Speak of the function that the user called, where the primitive alone would puzzle."""
        within, slope_of = self._site.within.strip("_"), self._site.slope_of
        if self.phase == "backward":
            pole = 0 in found.operands
            lead = _SLOPES.get(slope_of) if pole else None
            lead = lead or (slope_of and f"The derivative of {slope_of} is not finite here")
            cause = f"{lead}: {found.cause}" if lead else found.cause
            keep_away = "Keep the op's input away from that point, with a small epsilon. "
            return cause, f"{keep_away * bool(lead)}{_GUARD_INPUT}" if pole else found.hint
        if "softmax" in within and found.operands == (-math.inf, -math.inf):
            return (
                f"Every value in this {within} is -inf, so subtracting their maximum is inf - inf.",
                "The whole row is masked: leave one position open, or mask with a finite number.",
            )
        written = self.op == "select_n" and found.suspect is None and found.operands
        if written and within and within not in ("where", "select", "select_n"):
            why = _GIVING_UP.get(within, "it has no finite answer for these arguments")
            return (
                f"{within} returns {found.operands[0]} on purpose here: {why}.",
                f"Check the arguments of {within} against the range that it accepts.",
            )
        return None


class CompiledStep(HiddenStep):
    """From a result worked out op by op to the one that compiled code gave the user."""

    doubt = "the NaN or Inf appears only in compiled code, and not when its ops run one by one"

    def __init__(self, place: Place, traced: Value) -> None:
        super().__init__(place, "jax.copy", (Operand(0),), NO_KEYWORDS, (traced,))

    @property
    def op(self) -> str:
        return "jit"

    def diagnose(self, index: Index, output: int = 0) -> Diagnosis:
        return Diagnosis(
            "XLA fuses and reorders ops when it compiles them, and here that changed the result.",
            "Look for a value at the edge of its domain or of its dtype, and give it a margin.",
        )
