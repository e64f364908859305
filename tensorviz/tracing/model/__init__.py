"""A trace as plain data: steps, values, source locations and origins."""

from tensorviz.tracing.model.aliasing import Alias, Layout
from tensorviz.tracing.model.context import Context, Doubt, Iteration, UserCall
from tensorviz.tracing.model.history import History
from tensorviz.tracing.model.location import Location, UserCode
from tensorviz.tracing.model.origin import Hop, Origin, OriginKey, OriginMask, OriginMasks
from tensorviz.tracing.model.steps import NO_KEYWORDS, OPERAND, Step, StepKind
from tensorviz.tracing.model.values import KINDS, Bits, Storage, Value, first_marked, kind_of

__all__ = [
    "KINDS",
    "NO_KEYWORDS",
    "OPERAND",
    "Alias",
    "Bits",
    "Context",
    "Doubt",
    "History",
    "Hop",
    "Iteration",
    "Layout",
    "Location",
    "Origin",
    "OriginKey",
    "OriginMask",
    "OriginMasks",
    "Step",
    "StepKind",
    "Storage",
    "UserCall",
    "UserCode",
    "Value",
    "first_marked",
    "kind_of",
]
