"""`np.pad` in each of its modes."""

from typing import Any

import numpy as np

from tensorviz.ops.families import Composed, Elementwise, Family, Indexing, Scatter, Shape, Spans
from tensorviz.ops.registry import rule
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring

_STATISTICS = ("maximum", "minimum", "mean", "median")


@rule("numpy.pad")
def _pad(
    site: Site, array: Any, pad_width: Any, mode: Any = "constant", **options: Any
) -> Wiring | None:
    widths = site.value(pad_width)
    if mode == "constant":
        fill = options.get("constant_values", 0)
        return site.move(lambda a, c: np.pad(a, widths, constant_values=c), array, fill)
    if mode == "empty":
        return site.move(lambda a: np.pad(a, widths), array)
    if mode in ("edge", "wrap", "reflect", "symmetric") and options.get("reflect_type") != "odd":
        return site.move(lambda a: np.pad(a, widths, mode), array)
    options = site.value(options)
    if callable(mode) or not np.isfinite(options.get("end_values", 0)).all():
        return None
    # The other modes compute the padding, one axis after another.
    shape = site.shape_of(array)
    relation: Family = Elementwise([shape], shape)
    for axis, (before, after) in enumerate(_pairs(widths, len(shape))):
        if mode in ("reflect", "symmetric"):
            step = _odd(relation.shape, axis, before, after, mode)
        else:
            length = options.get("stat_length") if mode in _STATISTICS else 1
            reach = _pairs(shape[axis] if length is None else length, len(shape))[axis]
            step = _from_the_ends(relation.shape, axis, before, after, reach)
        relation = Composed(step, [relation])
    return site.wire(relation, array)


def _pairs(setting: Any, ndim: int) -> list[list[int]]:
    pairs: list[list[int]] = np.broadcast_to(setting, (ndim, 2)).astype(int).tolist()
    return pairs


def _from_the_ends(shape: Shape, axis: int, before: int, after: int, reach: list[int]) -> Family:
    """Pad each side with something computed from the `reach` elements nearest to it."""
    size, inner = shape[axis], np.arange(shape[axis])
    starts = np.pad(inner, (before, after), constant_values=(0, size - reach[1]))
    stops = np.pad(inner + 1, (before, after), constant_values=(reach[0], size))
    return Spans(shape, axis, starts, stops)


def _odd(shape: Shape, axis: int, before: int, after: int, mode: Any) -> Family:
    """Pad with `2 * edge - mirrored`, again and again if the padding is the wider."""
    size = shape[axis]
    # Only elements this near to an end reach the padding, so only they need a probe.
    reach = max(before, after) + 1
    probed = np.flatnonzero((np.arange(size) < reach) | (np.arange(size) >= size - reach))
    probes = np.where(np.arange(size)[:, None] == probed, np.nan, 0.0)
    reached = np.isnan(np.pad(probes, ((before, after), (0, 0)), mode, reflect_type="odd"))
    outputs, probe = reached.nonzero()
    inputs = np.concatenate([probed[probe], np.arange(size)])
    outputs = np.concatenate([outputs, before + np.arange(size)])
    padded = (*shape[:axis], before + size + after, *shape[axis + 1 :])
    lead = (slice(None),) * axis
    targets = np.arange(np.prod(padded)).reshape(padded).take(outputs, axis)
    return Composed(Scatter(targets, padded), [Indexing(shape, (*lead, inputs))])
