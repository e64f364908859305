"""Run one primitive, and record it as a step."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params

from tensorviz.ops import has_rule
from tensorviz.tracing.backends.jax.arrays import JaxArrays
from tensorviz.tracing.backends.jax.comparisons import NanComparisons
from tensorviz.tracing.backends.jax.compat import ARRAY
from tensorviz.tracing.backends.jax.selections import Selections
from tensorviz.tracing.backends.jax.source_info import SourceInfo
from tensorviz.tracing.model import OPERAND, Doubt, Iteration, Step, Value
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["Primitives"]

_STAGING = ("jax.stage", "jax.convert_element_type")


class Primitives:
    def __init__(self, recorder: Recorder, arrays: JaxArrays) -> None:
        self.iterations: tuple[Iteration, ...] = ()
        self._recorder = recorder
        self._arrays = arrays
        self._comparisons = NanComparisons()
        self._selections = Selections(self._comparisons, recorder.tables.handled)

    def run(
        self,
        primitive: Any,
        args: Sequence[Any],
        params: Mapping[str, Any],
        site: SourceInfo,
        literals: bool = False,
    ) -> Sequence[Any]:
        """Give the primitive's results. With `literals`, its scalars are constants of a jaxpr."""
        step = self.begin(f"jax.{primitive.name}", args, params, site, literals)
        if primitive.name == "shard_map":  # Only compiled code can run it.
            bound = primitive.get_bind_params(params)
            results = jax.jit(lambda *args: list(primitive.bind(*args, **bound)))(*args)
        else:
            results = primitive.impl(*args, **params)
        results = results if primitive.multiple_results else (results,)
        self.finish(step, results)
        return results

    def begin(
        self,
        name: str,
        args: Sequence[Any],
        params: Mapping[str, Any],
        site: SourceInfo,
        literals: bool = False,
    ) -> Step:
        """Read the operands, which the primitive may be about to donate."""
        location, operand = site.location, self._arrays.operand
        if name == "jax.ne" and args[0] is args[1]:
            name, args = "jax.isnan", args[:1]
        operands = [operand(x, location, literals) for x in args]
        tests = self._selections.simplify(operands, location) if name == "jax.select_n" else ()
        inputs: list[Value] = []
        doubt = None
        for number, x in enumerate(operands):
            if isinstance(x, Value):
                operands[number] = OPERAND(len(inputs))
                inputs.append(x)
            elif x is None and isinstance(args[number], jax.Ref):
                doubt = Doubt.IN_REF
        if tests:
            params = {"tested": [(OPERAND(n), *t[1:]) for n, t in enumerate(tests, len(inputs))]}
            inputs += [test[0] for test in tests]
        if not has_rule(name) and any(jaxprs_in_params(params)):
            doubt = Doubt.INSIDE_CALL
        if name == "jax.bitcast_convert_type":
            doubt = Doubt.BITCAST
        step = Step(location, name, tuple(operands), params, inputs, doubt=doubt)
        step.context, step.iterations = site.context, self.iterations
        # Prefer to blame the user's own call, if there is one.
        if not callable(self._recorder.running):
            self._recorder.running = step
        return step

    def finish(self, step: Step, results: Sequence[Any]) -> None:
        """Record a step. One that gives only keys or tokens is left out."""
        arrays = self._arrays
        made = [x for x in results if type(x) is ARRAY or isinstance(x, np.ndarray)]
        if len(made) == len(results) == 1 and arrays.current(made[0]):
            made = []  # It gave its operand back.
        if made:
            step.outputs = tuple([arrays.capture(x) for x in made])
            if len(made) < len(results):  # With outputs missing, the rule would misnumber them.
                step.name = f"jax.partial.{step.op}"
            elif not step.inputs and step.name in _STAGING and not step.outputs[0].shape:
                step.hidden = True
            self.add(step, made)
        else:
            self._recorder.settle(step)

    def add(self, step: Step, results: Sequence[Any]) -> None:
        """Record a step whose outputs are already the values of these arrays."""
        self._comparisons.note(step)
        self._recorder.emit(step, *step.outputs)
        for x, value in zip(results, step.outputs, strict=True):
            self._arrays.bind(x, value)
        self._selections.note(step)
        self._recorder.settle(step)
