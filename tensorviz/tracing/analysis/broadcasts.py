"""Broadcasts that raise no error, but that the author probably did not mean."""

import numpy as np

from tensorviz.ops import meaning
from tensorviz.ops.families import Elementwise, Family, Movement, Reduction
from tensorviz.tracing.model import History, Step, Value

__all__ = ["accidental_broadcast", "accidental_broadcasts", "suspect_broadcasts"]

_PAIRWISE = frozenset({"add", "subtract", "multiply", "divide", "equal", "not_equal", "isclose"})
_MOST_HOPS = 6
_MOST_REPORTED = 5


def accidental_broadcast(steps: History, step: Step) -> str | None:
    """Say in a sentence why a step's broadcast looks like an accident, if it does.

    Two slips are known: a column against a vector of the same length, as in `(5, 1) - (5,)`, and
    a reduction without `keepdims` that lands on the wrong axis of a square tensor.
    """
    if len(step.inputs) != 2 or not step.outputs:
        return None
    name = meaning(step.name)
    if not (name in _PAIRWISE or name.endswith("loss")) or not all(v.shape for v in step.inputs):
        return None
    given = [_unpromoted(steps, step, value) for value in step.inputs]
    low, high = sorted(given, key=lambda value: value.ndim)
    if low.ndim == high.ndim:
        return None
    if not _is_column_against_vector(steps, step, high, low):
        return _wrong_axis(steps, high, low)
    shape = np.broadcast_shapes(low.shape, high.shape)
    return (
        f"Shapes {given[0].shape} and {given[1].shape} broadcast to {shape}: every "
        f"element meets all {low.shape[-1]} of the other's, which is probably an accident. To pair "
        f"them, take `[..., 0]` of the {high.shape}, or `[..., None]` of the {low.shape}."
    )


def suspect_broadcasts(steps: History) -> list[tuple[Step, str]]:
    """Give the first step at each location that seems to broadcast by accident, and why."""
    found = {}
    for step in steps.broadcasting():
        fresh = step.location not in found and step.phase == "forward" and not step.hidden
        if fresh and (sentence := accidental_broadcast(steps, step)):
            found[step.location] = step, sentence
    return list(found.values())


def accidental_broadcasts(steps: History) -> list[str]:
    """Give a note for each of the first few such locations."""
    found = suspect_broadcasts(steps)[:_MOST_REPORTED]
    return [f"`{step.source}` ({step.location.title}): {sentence}" for step, sentence in found]


def _unpromoted(steps: History, step: Step, value: Value) -> Value:
    """Look through the separate step in which JAX or a PyTorch loss broadcasts an operand."""
    maker = steps.maker(value)
    if (
        maker
        and maker.location.span == step.location.span
        and meaning(maker.name) == "broadcast_to"
    ):
        return maker.inputs[0] if maker.inputs and maker.inputs[0].shape else value
    return value


def _is_column_against_vector(steps: History, step: Step, column: Value, vector: Value) -> bool:
    return (
        column.shape == (*vector.shape, 1)
        and vector.shape[-1] > 1
        and max(step.outputs[0].size, step.inputs[0].size) > vector.size
        and not _made_a_column(steps, step, column, vector)
    )


def _made_a_column(steps: History, step: Step, column: Value, vector: Value) -> bool:
    """Tell whether the code asked for the axis of length 1 in order to broadcast along it."""
    for _ in range(_MOST_HOPS):
        maker = steps.maker(column)
        if maker is None or not maker.inputs:
            return False
        family, source = _family(maker), maker.inputs[0]
        if isinstance(family, Reduction):
            return _inside(maker, step)
        if isinstance(family, Movement) and maker.source.endswith(("None]", "newaxis]")):
            return True
        gained_axis = source.shape[-1:] != (1,) and source.size == column.size
        if gained_axis and (isinstance(family, Movement) or meaning(maker.name) == "broadcast_to"):
            # Data is often reshaped to a column long before, for another reason.
            return source is vector or _inside(maker, step) or not _reshapes(maker)
        alike = [value for value in maker.inputs if value.shape == column.shape]
        if len(alike) != 1 or not (maker.hidden or isinstance(family, Elementwise | Movement)):
            return False
        column = alike[0]
    return False


def _wrong_axis(steps: History, whole: Value, reduced: Value) -> str | None:
    if whole.shape[-reduced.ndim :] != reduced.shape or len(set(whole.shape)) == whole.ndim:
        return None
    maker = steps.maker(reduced)
    family = maker and _family(maker)
    if not isinstance(family, Reduction) or family.shapes[0] != whole.shape:
        return None
    if family.axes == tuple(range(len(family.axes))):
        return None
    axes = f"axis {family.axes[0]}" if len(family.axes) == 1 else f"axes {family.axes}"
    return (
        f"The {reduced.shape} operand was reduced along {axes} of a {whole.shape}, but "
        "broadcasting lines it up with the last axes, so each result meets the wrong elements. "
        "This is probably an accident: reduce with `keepdims=True`."
    )


def _family(step: Step) -> Family | None:
    family: Family | None = getattr(step.known_relation(), "family", None)
    return family


def _reshapes(step: Step) -> bool:
    return "reshape" in step.source or ".view(" in step.source


def _inside(inner: Step, outer: Step) -> bool:
    """Tell whether one step is a part of the other's expression."""
    a, b = inner.location.span, outer.location.span
    return inner.file == outer.file and b[:2] <= a[:2] and a[2:] <= b[2:]
