"""A call to JAX that may fail on its shapes before it gets as far as any primitive."""

from collections.abc import Mapping
from typing import Any

from jax.core import Tracer

from tensorviz.tracing.instrument.callees import name_of, unbind
from tensorviz.tracing.model.location import Location
from tensorviz.tracing.model.steps import OPERAND, Step
from tensorviz.tracing.model.values import Value
from tensorviz.tracing.record.operands import Operands
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["PendingCall"]


class PendingCall(Step):
    """Nearly every call succeeds, so its arguments are written down only when asked for."""

    def __init__(
        self,
        recorder: Recorder,
        location: Location,
        op: Any,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> None:
        self.location = location
        self._begun = (recorder, op, args, kwargs)

    def __getattr__(self, attribute: str) -> Any:
        if attribute not in ("name", "args", "kwargs", "inputs"):
            raise AttributeError(attribute)
        recorder, op, args, kwargs = vars(self).pop("_begun")
        callee, bound, preset = unbind(op)
        operands = Operands(recorder, self.location)

        def encode(x: Any) -> Any:
            if isinstance(x, Tracer):  # Inside a transformation, only the shape is known.
                operands.inputs.append(Value(x.shape, x.dtype))
                return OPERAND(len(operands.inputs) - 1)
            if type(x) in (list, tuple) and any(isinstance(item, Tracer) for item in x):
                return type(x)(map(encode, x))
            return operands.encode(x)

        args = tuple(map(encode, bound + args))
        kwargs = {key: encode(x) for key, x in {**preset, **kwargs}.items()}
        name = op if type(op) is str else f"numpy.{getattr(callee, '__name__', name_of(callee))}"
        super().__init__(self.location, name.replace("._", "."), args, kwargs, operands.inputs)
        return vars(self)[attribute]
