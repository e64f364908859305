"""The steps of a JAX program."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tensorviz.ops.call import Diagnosis, Index, Operand, Relation
from tensorviz.ops.causes import Evidence
from tensorviz.ops.rules.jax.wording import reword
from tensorviz.tracing.backends.jax.source_info import Mode, SourceInfo
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.steps import NO_KEYWORDS, HiddenStep, Step
from tensorviz.tracing.model.values import Value, first_marked

__all__ = ["CompiledStep", "PrimitiveStep", "Turn"]

# A loop's kind, the turns done before this one, its length, the index scanned, the turn around it.
Turn = tuple[str, int, int | None, int | None, "Turn | None"]


class PrimitiveStep(Step):
    """One primitive, run eagerly or as an equation of a jaxpr."""

    _guessing = False

    def __init__(
        self,
        site: SourceInfo,
        turn: Turn | None,
        name: str,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        inputs: Sequence[Value],
    ) -> None:
        super().__init__(site.location, name, args, kwargs, inputs)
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

    def suspect(self, compared: Sequence[Value]) -> None:
        """Lead the walk on, as a guess, to NaNs that the same call has compared before."""
        self.doubt = "the call had met a NaN, which may be the cause"
        if all(x.peak == x.peak for x in self.inputs):  # A NaN that passes through needs the rule.
            self.inputs, self._guessing = [*self.inputs, *compared], True

    def relation(self, output: int = 0) -> Relation | None:
        return None if self._guessing else super().relation(output)

    def diagnose(self, index: Index, output: int = 0) -> Diagnosis:
        if known := (self.diagnoses or {}).get((output, index)):
            return known
        evidence = Evidence(self.call, index, output)
        found = reword(super().diagnose(index, output), evidence, self._site)
        if self._guessing and (at := first_marked(self.inputs[-1].where("nan"))) is not None:
            return replace(found, suspect=(len(self.inputs) - 1, at))  # It is an Inf's root.
        return found


class CompiledStep(HiddenStep):
    """From a result worked out op by op to the one that compiled code gave the user."""

    doubt = "the NaN or Inf appears only in compiled code, and not when its ops run one by one"

    def __init__(self, location: Location, traced: Value) -> None:
        super().__init__(location, "jax.copy", (Operand(0),), NO_KEYWORDS, (traced,))

    @property
    def op(self) -> str:
        return "jit"

    def diagnose(self, index: Index, output: int = 0) -> Diagnosis:
        return Diagnosis(
            "XLA fuses and reorders ops when it compiles them, and here that changed the result.",
            "Look for a value at the edge of its domain or of its dtype, and give it a margin.",
        )
