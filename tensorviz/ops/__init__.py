"""What each op means: its shape rule, its element sources, and why it gives NaN or Inf."""

from tensorviz.ops.call import Call, Diagnosis, Operand, Recorded, Relation
from tensorviz.ops.causes import diagnose, remark
from tensorviz.ops.dependencies import (
    everything,
    has_rule,
    is_generous,
    needs_values,
    picks,
    relate,
)
from tensorviz.ops.held import Held
from tensorviz.ops.op import Node, Op, identify
from tensorviz.ops.registry import UnknownOpError, lookup, meaning, register, registered, rule
from tensorviz.ops.rules import numpy as _numpy_rules  # noqa: F401 (registers the built-in rules)
from tensorviz.ops.rules import tensor as _tensor_rules  # noqa: F401
from tensorviz.ops.site import Site, Unsure
from tensorviz.ops.wiring import Feed, Wiring

__all__ = [
    "Call",
    "Diagnosis",
    "Feed",
    "Held",
    "Node",
    "Op",
    "Operand",
    "Recorded",
    "Relation",
    "Site",
    "UnknownOpError",
    "Unsure",
    "Wiring",
    "diagnose",
    "everything",
    "has_rule",
    "identify",
    "is_generous",
    "lookup",
    "meaning",
    "needs_values",
    "picks",
    "register",
    "registered",
    "relate",
    "remark",
    "rule",
]
