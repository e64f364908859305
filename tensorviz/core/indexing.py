"""Basic indices: checking, parsing and writing them."""

import operator
import re
from collections.abc import Iterable
from typing import Any

from tensorviz.core.errors import BadIndexError, BadTypeError, BadValueError

__all__ = ["Index", "as_slice", "check_axis", "format_index", "full_index", "parse_index"]

type Index = tuple[int | slice, ...]

_LONGEST_TEXT = 2000
_ENTRY = re.compile(r"\s*([+-]?[0-9]+)?\s*")


def check_axis(axis: Any, shape: tuple[int, ...]) -> int:
    """Give an axis as a number from 0, or refuse it."""
    rank = len(shape)
    axis = _integer(axis, "an axis")
    if not -rank <= axis < rank:
        advice = f"Choose an axis from {-rank} to {rank - 1}." if rank else "It has no axes."
        raise BadIndexError(f"Cannot use axis {axis}: the tensor has shape {shape}. {advice}")
    return int(axis % rank)


def full_index(index: Any, shape: tuple[int, ...]) -> Index:
    """Give one entry for each axis, with `...` filled in and integers counted from 0."""
    entries = list(index) if isinstance(index, tuple | list) else [index]
    gaps = [place for place, entry in enumerate(entries) if entry is ...]
    given = len(entries) - len(gaps)
    if len(gaps) > 1:
        raise BadIndexError("Cannot use an index with more than one `...`.")
    if given > len(shape):
        raise BadIndexError(
            f"Cannot index {given} axes: the tensor has shape {shape}. "
            f"Give at most {len(shape)} entries."
        )
    gap = gaps[0] if gaps else len(entries)
    entries[gap : gap + 1] = [slice(None)] * (len(shape) - given)
    return tuple(_checked(entry, axis, shape) for axis, entry in enumerate(entries))


def _checked(entry: Any, axis: int, shape: tuple[int, ...]) -> int | slice:
    if isinstance(entry, slice):
        if entry.step == 0:
            raise BadValueError(f"Cannot slice axis {axis} with a step of 0.")
        parts = (entry.start, entry.stop, entry.step)
        return slice(*(None if part is None else _integer(part, "a bound") for part in parts))
    position, length = _integer(entry, "an index"), shape[axis]
    if not -length <= position < length:
        advice = f"Choose from {-length} to {length - 1}." if length else "That axis is empty."
        raise BadIndexError(
            f"Cannot take position {position} on axis {axis}: "
            f"the tensor has shape {shape}. {advice}"
        )
    return position % length


def _integer(value: Any, role: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise BadTypeError(f"Cannot use {value!r:.60} as {role}: it must be an integer.") from None


def parse_index(text: str, shape: tuple[int, ...]) -> Index:
    """Read an index such as `[2, 5, :, ::2]` or `x[..., -1]`. The text is never evaluated."""
    if len(text) > _LONGEST_TEXT:
        raise BadValueError(f"Cannot read an index of more than {_LONGEST_TEXT} characters.")
    inside = text.strip().replace("−", "-").replace("…", "...")
    if "[" in inside and inside.endswith("]"):
        name, _, inside = inside[:-1].rpartition("[")
        if name.count("[") != name.count("]"):
            raise _unreadable(text)
    if inside.strip() in {"", "()"}:
        return full_index((), shape)
    entries = inside.strip().removesuffix(",").split(",")
    return full_index([_parse_entry(entry, text) for entry in entries], shape)


def _parse_entry(entry: str, text: str) -> Any:
    if entry.strip() == "...":
        return ...
    parts = [_ENTRY.fullmatch(part) for part in entry.split(":")]
    if not entry.strip() or len(parts) > 3 or not all(parts):
        raise _unreadable(text)
    numbers = [int(part[1]) if part and part[1] else None for part in parts]
    return numbers[0] if len(numbers) == 1 else slice(*numbers)


def _unreadable(text: str) -> BadValueError:
    return BadValueError(
        f"Cannot read {text!r:.80} as an index. Use integers and slices, as in [2, 5, :, ::2]."
    )


def format_index(index: Iterable[Any]) -> str:
    """Write an index as it would be typed in Python. An entry that is text stays as it is."""
    return f"[{', '.join(map(_format_entry, index)) or '()'}]"


def _format_entry(entry: Any) -> str:
    if not isinstance(entry, slice):
        return str(entry)
    parts = [entry.start, entry.stop] + ([] if entry.step in {None, 1} else [entry.step])
    return ":".join("" if part is None else str(part) for part in parts)


def as_slice(positions: range) -> slice:
    """Give the slice that selects a range of valid positions."""
    if not positions:
        return slice(0, 0)
    stop = positions[-1] + (1 if positions.step > 0 else -1)
    return slice(positions.start, None if stop < 0 else stop, positions.step)
