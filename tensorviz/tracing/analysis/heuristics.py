"""Which NaN or Inf most likely got through an op that has no rule.

Such ops mostly work on tables, and keep their rows or columns aligned.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from tensorviz.ops.call import Index, Mask, Operand
from tensorviz.tracing.model import Hop, Step, StepKind, Value, first_marked

__all__ = ["OUTPUT_KEYWORDS", "guess_sources"]

OUTPUT_KEYWORDS = ("out", "output", "dst")


class _Fit(IntEnum):
    ANYWHERE = 0
    SAME_AXES = 1
    SAME_COLUMN = 2
    SAME_ROW = 3
    LEFT_OVER = 4  # in the same place of an array that was written to
    SAME_PLACE = 5
    SAME_GAPS = 6  # its column is bad in just the same rows
    COPY = 7  # its column has the same numbers


def guess_sources(hop: Hop, kind: str) -> list[tuple[Value, Index]]:
    """Give at most one element of the kind per input, the likeliest first."""
    guesses = []
    pointwise, targets = _is_pointwise(hop.step), _targets(hop.step)
    for position, tensor in enumerate(hop.step.inputs):
        if tensor.lazy or tensor.finite or not (bad := tensor.where(kind)).any():
            continue
        if pointwise and tensor.shape == hop.tensor.shape:
            guesses += [(_Fit.SAME_PLACE, tensor, hop.index)] if bad[hop.index] else []
            continue
        fit, index = _best_element(hop, kind, tensor, bad)
        if position not in targets:
            guesses.append((fit, tensor, index))
        elif fit >= _Fit.SAME_PLACE:
            guesses.append((_Fit.LEFT_OVER, tensor, index))
    guesses.sort(key=lambda guess: -guess[0])
    sure = guesses and guesses[0][0] is _Fit.COPY
    return [guess[1:] for guess in (guesses[:1] if sure else guesses)]


def _is_pointwise(step: Step) -> bool:
    ufunc = getattr(np, step.op, None) if step.name.startswith("numpy.") else None
    return isinstance(ufunc, np.ufunc) and not ufunc.signature


def _targets(step: Step) -> list[int]:
    """Give the positions of the inputs that the step wrote to."""
    given = [step.kwargs.get(key) for key in OUTPUT_KEYWORDS]
    given += step.args[:1] if step.name == "numpy.setitem" else ()
    given += step.args[:-1] if step.kind is StepKind.ALIAS else ()
    return [x.position for x in given if isinstance(x, Operand)]


def _best_element(hop: Hop, kind: str, tensor: Value, bad: Mask) -> tuple[_Fit, Index]:
    output, first = hop.tensor, first_marked(bad) or ()
    in_place = bad.shape == output.shape and bad[hop.index]
    if 0 < bad.ndim <= 2 and 0 < output.ndim <= 2 and not output.lazy:
        row, column = (*hop.index, 0)[:2]
        table = bad.reshape(len(bad), -1)
        if len(bad) == output.shape[0] and table[row].any():
            fits = _column_fits(hop, kind, tensor, table)
            best = column if in_place and fits[column] == fits.max() else int(fits.argmax())
            return _Fit(fits[best]), (row, best)[: bad.ndim]
        if bad.ndim == 2 and bad.shape[1:] == output.shape[1:] and table[:, column].any():
            return _Fit.SAME_COLUMN, (int(table[:, column].argmax()), column)
    if in_place:
        return _Fit.SAME_PLACE, hop.index
    return _Fit.SAME_AXES if bad.ndim == output.ndim else _Fit.ANYWHERE, first


def _column_fits(hop: Hop, kind: str, tensor: Value, bad: Mask) -> NDArray[np.int64]:
    """Rate each column of a table that has as many rows as the output."""
    output, (row, column) = hop.tensor, (*hop.index, 0)[:2]
    fits = np.full(bad.shape[1], _Fit.SAME_ROW)
    if tensor.shape == output.shape:
        fits[column] = _Fit.SAME_PLACE
    gaps = output.where(kind).reshape(len(bad), -1)[:, [column]]
    same_gaps = (bad == gaps).all(axis=0)
    fits[same_gaps] = _Fit.SAME_GAPS
    if tensor.whole and output.whole:
        numbers = output.load().reshape(len(bad), -1)[:, [column]]
        fits[same_gaps & ((tensor.load().reshape(bad.shape) == numbers) | gaps).all(0)] = _Fit.COPY
    return np.where(bad[row], fits, _Fit.ANYWHERE)
