"""A call to JAX that may fail on its shapes before it gets as far as any primitive."""

from typing import Any

from jax.core import Tracer

from tensorviz.ops.arguments import map_leaves
from tensorviz.tracing.instrument.callees import name_of, unbind
from tensorviz.tracing.model import OPERAND, Location, Step, Value
from tensorviz.tracing.record.backend import Arguments, Keywords
from tensorviz.tracing.record.operands import Operands
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["failed_call"]


def failed_call(
    recorder: Recorder, location: Location, op: Any, args: Arguments, kwargs: Keywords
) -> Step:
    """Make the step of a call that raised. Nearly all succeed, so this is not done beforehand."""
    callee, bound, preset = unbind(op)
    operands = Operands(recorder, location)

    def encode(x: Any) -> Any:
        if isinstance(x, Tracer):  # Inside a transformation, only the shape is known.
            operands.inputs.append(Value(x.shape, x.dtype))
            return OPERAND(len(operands.inputs) - 1)
        if type(x) in (list, tuple) and any(isinstance(item, Tracer) for item in x):
            return map_leaves(encode, x)
        return operands.encode(x)

    args = tuple(map(encode, bound + args))
    kwargs = {key: encode(x) for key, x in {**preset, **kwargs}.items()}
    name = op if type(op) is str else f"numpy.{getattr(callee, '__name__', name_of(callee))}"
    return Step(location, name.replace("._", "."), args, kwargs, operands.inputs)
