"""How axis names follow through NumPy's ops.

Names are labels only: they never change what an op does. An axis loses its name when the op
merges or splits it, when operands disagree about it, or when the op has no rule here.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided

__all__ = ["Names", "agreed", "follow", "paired_axes"]

Names = tuple[str | None, ...]
Array = np.ndarray[Any, Any]


def follow(op: str, out: Array, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Names | None:
    """Name the axes of `out`, which a function or method gave for these arguments."""
    if op not in _RULES or not args:
        return None
    names = tuple(_RULES[op](out, *args, **kwargs))
    return names if len(names) == out.ndim and any(names) else None


def paired_axes(left: int, right: int, axes: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """List the axes that `tensordot` contracts, on operands of these ranks."""
    pairs: Any = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    return normalize_axis_tuple(pairs[0], left), normalize_axis_tuple(pairs[1], right)


def _names(x: Any) -> Names:
    names = getattr(x, "names", None)
    return names if isinstance(names, tuple) else (None,) * np.ndim(x)


def _without(names: Names, axes: Any) -> Names:
    dropped = normalize_axis_tuple(axes, len(names)) if names else ()
    return tuple(name for axis, name in enumerate(names) if axis not in dropped)


def _with_new(names: Names, axes: Any, ndim: int) -> Names:
    new, old = normalize_axis_tuple(axes, ndim), iter(names)
    return tuple(None if axis in new else next(old, None) for axis in range(ndim))


def agreed(ndim: int, operands: Sequence[Names]) -> Names:
    """Give each axis the name that the operands agree on, aligned as broadcasting does."""
    found = [{n[axis] for n in operands if len(n) >= -axis} - {None} for axis in range(-ndim, 0)]
    return tuple(names.pop() if len(names) == 1 else None for names in found)


def _elementwise(out: Array, /, *operands: Any, **_: Any) -> Names:
    return agreed(out.ndim, [_names(x) for x in operands if getattr(x, "names", None)])


def _same(out: Array, a: Any, /, *_: Any, **__: Any) -> Names:
    return _names(a)


def _leading_axes_added(out: Array, a: Any, /, *_: Any, **__: Any) -> Names:
    return agreed(out.ndim, [_names(a)])


def _reduction(out: Array, a: Any, /, axis: Any = None, *_: Any, **__: Any) -> Names:
    names = _names(a)
    return names if out.ndim == len(names) or axis is None else _without(names, axis)


def _reduction_after_one(out: Array, a: Any, /, *args: Any, **kwargs: Any) -> Names:
    """The axis is the third parameter. Several quantiles add a leading axis."""
    axis = args[1] if len(args) > 1 else kwargs.get("axis")
    if kwargs.get("keepdims"):
        return _leading_axes_added(out, a)
    return () if axis is None else agreed(out.ndim, [_without(_names(a), axis)])


def _permutation(op: str) -> Callable[..., Names]:
    def rule(out: Array, a: Any, /, *args: Any, **kwargs: Any) -> Names:
        # One element, whose strides number its axes, shows where the op puts each.
        probe = as_strided(np.zeros(1), (1,) * out.ndim, range(out.ndim))
        method = getattr(probe, op, None)
        moved = method(*args) if method and not kwargs else getattr(np, op)(probe, *args, **kwargs)
        return tuple(_names(a)[axis] for axis in moved.strides)

    return rule


def _reshape(out: Array, a: Any, /, *_: Any, **__: Any) -> Names:
    """An axis survives if it keeps its length and the number of elements before it."""
    before, after = (
        [(math.prod(shape[:axis]), n) for axis, n in enumerate(shape)]
        for shape in (np.shape(a), out.shape)
    )
    return tuple(
        _names(a)[before.index(axis)] if before.count(axis) == after.count(axis) == 1 else None
        for axis in after
    )


def _squeeze(out: Array, a: Any, /, axis: Any = None) -> Names:
    ones = [i for i, n in enumerate(a.shape) if n == 1]
    return _without(_names(a), ones if axis is None else axis)


def _concatenate(out: Array, arrays: Any, /, *_: Any, **__: Any) -> Names:
    return agreed(out.ndim, [names for x in arrays if len(names := _names(x)) == out.ndim])


def _stack(out: Array, arrays: Any, /, axis: int = 0, *_: Any, **__: Any) -> Names:
    return _with_new(agreed(out.ndim - 1, [_names(x) for x in arrays]), axis, out.ndim)


def _take(out: Array, a: Any, /, indices: Any, axis: Any = None, *_: Any, **__: Any) -> Names:
    if axis is None:
        return _names(indices)
    return _index(out, a, (slice(None),) * (axis % len(_names(a))) + (indices,))


def _matmul(out: Array, a: Any, b: Any, /, **kwargs: Any) -> Names:
    if "axes" in kwargs:
        return ()
    left, right = _names(a), _names(b)
    own = left[-2:-1] + (right[-1:] if len(right) > 1 else ())
    return agreed(out.ndim - len(own), [left[:-2], right[:-2]]) + own


def _tensordot(out: Array, a: Any, /, b: Any, axes: Any = 2) -> Names:
    left, right = paired_axes(len(_names(a)), len(_names(b)), axes)
    return _without(_names(a), left) + _without(_names(b), right)


def _dot(result: Array, a: Any, /, b: Any, out: Any = None) -> Names:
    left, right = _names(a), _names(b)
    return left[:-1] + _without(right, -min(2, len(right))) if left and right else left + right


def _outer(result: Array, a: Any, /, b: Any, **_: Any) -> Names:
    return _names(a) + _names(b)


def _diagonal(out: Array, a: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Names:
    names = _names(a)
    return _without(names, (axis1, axis2)) + agreed(1, [(names[axis1],), (names[axis2],)])


def _diag(out: Array, a: Any, /, k: int = 0) -> Names:
    return _names(a) * 2 if out.ndim == 2 else _diagonal(out, a)


def _einsum(out: Array, spec: Any, /, *operands: Any, **_: Any) -> Names:
    if not isinstance(spec, str) or "." in spec:
        return ()
    inputs, arrow, output = spec.replace(" ", "").partition("->")
    letters = inputs.replace(",", "")
    named = list(zip(letters, [name for x in operands for name in _names(x)], strict=True))
    kept = output if arrow else sorted(c for c in letters if letters.count(c) == 1)
    return tuple(agreed(1, [(name,) for c, name in named if c == letter])[0] for letter in kept)


def _index(out: Array, a: Any, key: Any, /) -> Names:
    parts = [_as_index(part) for part in (key if isinstance(key, tuple) else (key,))]
    if not any(part is ... for part in parts):
        parts.append(...)
    names = _names(a)
    rest = len(names) - sum(map(_axes_used, parts))
    kept: list[str | None] = []
    picked: list[tuple[int, int, Names]] = []  # position in the key, in `kept`, and names
    for position, part in enumerate(parts):
        used = rest if part is ... else _axes_used(part)
        taken, names = names[:used], names[used:]
        if isinstance(part, np.ndarray):
            picked.append((position, len(kept), taken if part.ndim == used == 1 else ()))
            if part.ndim and not picked[-1][2]:
                picked.append((position, len(kept), ("",)))
        else:
            kept += taken if part is not None else (None,)
    if picked:
        # NumPy puts the picked axes in place if they were adjacent, and otherwise first.
        positions = {position for position, _, _ in picked}
        together = max(positions) - min(positions) < len(positions)
        labels = [name for _, _, taken in picked for name in taken]
        count = out.ndim - len(kept)
        at = picked[0][1] if together else 0
        kept[at:at] = [labels[0] or None] if count == len(labels) == 1 else [None] * count
    return tuple(kept)


def _as_index(part: Any) -> Any:
    return part if part is None or part is ... or isinstance(part, slice) else np.asarray(part)


def _axes_used(part: Any) -> int:
    if isinstance(part, np.ndarray):
        return part.ndim if part.dtype == bool else 1
    return int(isinstance(part, slice))


_FAMILIES: list[tuple[str, Callable[..., Sequence[str | None]]]] = [
    ("elementwise clip isclose", _elementwise),
    ("where", lambda out, *operands: _elementwise(out, *operands) if operands[1:] else ()),
    ("linalg.diagonal", lambda out, a, offset=0: _diagonal(out, a, offset, -2, -1)),
    (
        """copy astype view byteswap conj conjugate real imag round around nan_to_num angle
        zeros_like ones_like empty_like full_like sort argsort partition argpartition flip fliplr
        flipud roll pad diff repeat delete insert append compress tril triu take_along_axis split
        array_split cumsum cumprod nancumsum nancumprod cumulative_sum cumulative_prod accumulate
        reduceat isin isposinf isneginf gradient""",
        _same,
    ),
    ("broadcast_to tile", _leading_axes_added),
    (
        """sum prod mean std var min max amin amax ptp median average any all argmin argmax
        count_nonzero nansum nanprod nanmean nanstd nanvar nanmin nanmax nanmedian nanargmin
        nanargmax""",
        _reduction,
    ),
    ("reduce", lambda out, a, /, axis=0, **_: _reduction(out, a, axis)),
    ("norm percentile quantile nanpercentile nanquantile", _reduction_after_one),
    ("reshape ravel flatten atleast_1d atleast_2d atleast_3d", _reshape),
    ("T", lambda out, a: _names(a)[::-1]),
    ("mT matrix_transpose", lambda out, a: _names(a)[:-2] + _names(a)[:-3:-1]),
    ("expand_dims", lambda out, a, /, axis: _with_new(_names(a), axis, out.ndim)),
    ("concatenate hstack vstack", _concatenate),
    *((op, _permutation(op)) for op in ("transpose", "swapaxes", "moveaxis", "rollaxis")),
    *(
        (rule.__name__[1:], rule)
        for rule in (_squeeze, _stack, _take, _matmul, _tensordot, _dot, _outer, _einsum, _index)
    ),
    ("diag", _diag),
    ("diagonal", _diagonal),
]
_RULES = {op: rule for ops, rule in _FAMILIES for op in ops.split()}
