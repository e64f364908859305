"""Library calls that write NaN to mark a gap, and compute nothing wrong."""

import math
import re

from tensorviz.ops.arguments import leaves
from tensorviz.ops.causes.arithmetic import SIGNS
from tensorviz.ops.causes.evidence import Evidence

__all__ = ["gap"]

_FILL = "Fill or drop the gaps (fillna, dropna) before computing with them."
_NO_MATCH = "a key or label has no match on the other side", f"Check that the keys agree. {_FILL}"
_NO_NEIGHBOUR = "this element lacks the neighbours that it needs, as those at an end do", _FILL
_ALONE = "its group has only one value, which has no spread", "Drop such groups, or use ddof=0."
# By the end of a call's name in pandas or xarray.
_MARKERS = {
    r"\.(merge\w*|join|concat|reindex\w*|align|unstack|pivot\w*|crosstab)": _NO_MATCH,
    r"\.(shift|diff)|(Rolling|Expanding)\.\w+": _NO_NEIGHBOUR,
    r"\.(where|mask)": ("that is what it puts in the places that it leaves out", _FILL),
    r"Series\.map": ("the mapping has no entry for this value, or gives NaN for it", _FILL),
    r"GroupBy\.(std|var|sem)": _ALONE,
}


def gap(e: Evidence) -> tuple[str, str] | None:
    """Give the likely reason for a NaN that marks a gap, and a hint."""
    if not e.nan:
        return None
    if any(
        isinstance(x, float) and math.isnan(x) for x in leaves([e.call.args, {**e.call.kwargs}])
    ):
        return "NaN is among its arguments, as the value to write", _FILL
    shapes = {tuple(tensor.shape) for tensor in (*e.call.inputs, e.tensor)}
    if e.meaning in SIGNS and e.name == e.meaning and e.wiring is None and len(shapes) > 1:
        return _NO_MATCH  # Arithmetic that does not broadcast has aligned its operands by label.
    if not e.call.op.startswith(("pandas.", "xarray.")):
        return None
    if e.meaning == "pct_change":  # Further on, it is 0 / 0.
        return None if any(e.index[:1]) else _NO_NEIGHBOUR
    name = e.call.op
    if e.meaning in ("transform", "agg", "aggregate"):
        name = name.removesuffix(e.meaning) + "".join(a for a in e.call.args if isinstance(a, str))
    return next((why for end, why in _MARKERS.items() if re.search(f"({end})$", name)), None)
