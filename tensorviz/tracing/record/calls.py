"""Begin a call to anything but the user's own traced code: by its rule, or as one opaque step."""

from typing import Any

from tensorviz.ops import Node, Op, has_rule, identify
from tensorviz.tracing.instrument.callees import is_lasting
from tensorviz.tracing.instrument.type_kinds import KIND, TENSORS, Kind, is_stateless
from tensorviz.tracing.model import Location
from tensorviz.tracing.record.backend import Arguments, Finish, Keywords
from tensorviz.tracing.record.numpy_ops import NumpyOps
from tensorviz.tracing.record.opaque_calls import OpaqueCall
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["begin_call"]


def begin_call(
    recorder: Recorder,
    location: Location,
    name: str,
    callee: Any,
    args: Arguments,
    kwargs: Keywords,
) -> Finish | None:
    """Record a call's operands, and give what records its result, unless it is no step."""
    kinds = [KIND[type(x)] for x in args]
    if isinstance(callee, Op | Node) and (identity := identify(callee)):
        return NumpyOps(recorder).begin(location, identity[0], args, {**identity[1], **kwargs})
    if name == "numpy.ndarray.resize":  # It refuses an array that has weak references.
        recorder.arrays.known.forget(args[0])
        recorder.instrumenter.forget(args[0])
        return None
    if _passes_through(name, kinds):
        return None
    if name.startswith("copy.") and args and kinds[0] in (Kind.MAPPING, Kind.SEQUENCE):
        return OpaqueCall(recorder, location, name, args, kwargs)
    if has_rule(name) and all(
        kind is not Kind.OTHER or is_stateless(x) for kind, x in zip(kinds, args, strict=True)
    ):
        return NumpyOps(recorder).begin(location, name, args, kwargs)
    return OpaqueCall(
        recorder, location, name, args if is_lasting(callee) else (callee, *args), kwargs
    )


def _passes_through(name: str, kinds: list[str]) -> bool:
    """Tell whether a built-in gives back one of the very objects that it was given."""
    if name in ("builtins.min", "builtins.max"):
        return len(kinds) != 1 or kinds[0] not in TENSORS
    return name == "builtins.float" and kinds == [Kind.FLOAT]
