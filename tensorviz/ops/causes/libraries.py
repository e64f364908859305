"""What can be noticed about a call whose insides were not seen."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.errors import NotKeptError
from tensorviz.ops.call import Diagnosis, Index, Mask
from tensorviz.ops.causes.arithmetic import FOLLOW_INF
from tensorviz.ops.causes.evidence import Evidence
from tensorviz.ops.causes.gaps import gap
from tensorviz.ops.causes.wording import count, is_float, limits, number, place

__all__ = ["opaque"]

# Its rank (lower comes first), what was noticed, the hint, and the element to look at.
_Clue = tuple[int, str, str, Index | None]


def opaque(e: Evidence) -> Diagnosis:
    """Point out the most suspicious thing about the inputs, as a likely cause and no more."""
    clues: list[tuple[_Clue, int, NDArray[Any]]] = []
    kept: dict[int, NDArray[Any]] = {}
    for position, tensor in enumerate(e.call.inputs):
        with suppress(NotKeptError):
            kept[position] = tensor.load()
    for position, values in kept.items():
        clues += [(clue, position, values) for clue in _clues(e, values)]
    start = f"{e.name} returned {e.bad}"
    # Only an empty input or an Inf is a better explanation than a known gap.
    if (why := gap(e)) and all(clue[0] > 1 for clue, _, _ in clues):
        return Diagnosis(f"{start}, probably because {why[0]}.", why[1])
    if not clues and len(kept) < len(e.call.inputs):
        raise NotKeptError(f"The inputs of {e.name} were not kept.")
    if not clues:
        return Diagnosis(
            f"{start}, for a reason that cannot be seen from outside the call.",
            "Check the inputs that it accepts, or trace into it with include=.",
        )
    (_, noticed, hint, at), position, values = min(clues, key=lambda found: found[0][0])
    which = "its input" if len(e.call.inputs) == 1 else f"input {position + 1}"
    cause = f"{start}, probably because {noticed.format(which)}."
    if at is None:
        return Diagnosis(cause, hint)
    return Diagnosis(cause, hint, (values[at].item(),), (position, at))


def _clues(e: Evidence, values: NDArray[Any]) -> Iterator[_Clue]:
    if not (values.dtype.kind in "iub" or is_float(values.dtype)):
        return
    if values.size == 0:
        yield 0, "{} is empty", "Check the mask or slice that left nothing.", None
        return
    own = e.index if values.shape == tuple(e.tensor.shape) else None
    if e.nan and (at := _first(np.isnan(values), own)) is not None:
        yield 4, f"{{}} holds NaN{_at(at)}", "Follow that NaN back.", at
    if (at := _first(np.isinf(values), own)) is not None:
        yield 1, f"{{}} holds {number(values[at])}{_at(at)}", FOLLOW_INF, at
    yield from _constant_lanes(e, values)
    if values.dtype.kind == "c":
        return
    if values.size == 1 and values.ndim:
        yield 5, "{} has only one value, which has no spread", "Use more samples.", None
    if own is not None and values[own] <= 0:
        noticed = f"{{}} is {number(values[own])} there, which may be outside its domain"
        yield 3, noticed, "Check the range that it accepts, and clip or mask the input.", own
    at = _first(np.abs(values) == np.abs(values).max(), own)
    if at is not None and is_float(e.dtype) and abs(values[at]) > float(limits(e.dtype).max) ** 0.5:
        noticed = f"{{}} is as large as {number(values[at])}, and something overflowed"
        yield 3, noticed, "Rescale the input, or use a wider dtype.", at
    if own is None and (at := _first(values <= 0, None)) is not None and e.nan == (values[at] < 0):
        noticed = f"{{}} holds {number(values[at])}{_at(at)}, which may be outside its domain"
        yield 6, noticed, "Check the range that it accepts, or trace into it with include=.", at


def _constant_lanes(e: Evidence, values: NDArray[Any]) -> Iterator[_Clue]:
    """Find a constant row or column that lines up with the bad element."""
    for axis, size in enumerate(values.shape):
        flat = (values == values.take([0], axis)).all(axis, keepdims=True)
        if size < 2 or not flat.any():
            continue
        lined_up = _line_up(e, values.shape, axis)
        if lined_up is not None and not flat[lined_up]:
            continue
        at = _first(flat, lined_up)
        assert at is not None
        lane = place([":" if i == axis else n for i, n in enumerate(at)])
        name = ("column", "row")[axis] if values.ndim == 2 else "lane"
        what = "{}" if values.ndim == 1 else f"{name} {lane} of {{}}"
        measure = "length, sum and spread are" if values[at] == 0 else "standard deviation is"
        yield (
            2 if _spoils_lane(e, values.shape, axis) else 3,
            f"{what} is constant ({count(size, 'value')}, all {number(values[at])}), so its "
            f"{measure} 0, and dividing by that is 0 / 0",
            f"Drop constant {name}s first, or handle them apart.",
            at,
        )


def _spoils_lane(e: Evidence, shape: tuple[int, ...], axis: int) -> bool:
    """Tell whether the lane's whole output is bad, as it would be for a deviation of 0."""
    if tuple(e.tensor.shape) != shape:
        return len(shape) == 1 or _line_up(e, shape, axis) is not None
    lane: Any = (*e.index[:axis], slice(None), *e.index[axis + 1 :])
    return bool(e.tensor.where("nan" if e.nan else "inf")[lane].all())


def _line_up(e: Evidence, shape: tuple[int, ...], axis: int) -> Index | None:
    """Return the start of the input lane that lies under the element, if the shapes tell."""
    rest = shape[:axis] + shape[axis + 1 :]
    if tuple(e.tensor.shape) == rest:
        return (*e.index[:axis], 0, *e.index[axis:])
    if tuple(e.tensor.shape) in (shape, (*rest[:axis], 1, *rest[axis:])):
        return (*e.index[:axis], 0, *e.index[axis + 1 :])
    return None


def _first(mask: Mask, preferred: Index | None) -> Index | None:
    if preferred is not None and mask[preferred]:
        return preferred
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape))) if mask.any() else None


def _at(index: Index) -> str:
    return f" at {place(index)}" if index else ""
