"""Causes in ops that combine many values: sums, moments, products, softmax and matrices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.ops.call import Diagnosis
from tensorviz.ops.causes.arithmetic import FOLLOW_INF, is_zero
from tensorviz.ops.causes.evidence import Evidence, Scalar, explains
from tensorviz.ops.causes.wording import count, largest, limits, number, widen
from tensorviz.ops.families import Contraction, Windows
from tensorviz.ops.wiring import Feed

__all__ = ["factors"]


def _with_skipping(*meanings: str) -> list[str]:
    return [*meanings, *(f"nan{name}" for name in meanings)]


@explains(*_with_skipping("mean", "var", "std", "median", "quantile", "percentile"), "average")
def _empty(e: Evidence) -> Diagnosis | None:
    if e.wiring is None or e.size:
        return None
    return e.say(
        f"{e.name} of an empty selection is NaN: there are no values, so it divides 0 by 0.",
        "Check the mask, slice or group that left nothing; skip that case or give it a default.",
    )


@explains(*_with_skipping("var", "std"), "cov")
def _spread(e: Evidence) -> Diagnosis | None:
    if infinite := e.first(np.isinf):
        cause = (
            f"{e.name} of values that include {infinite} is NaN: subtracting the mean is inf - inf."
        )
        return e.say(cause, FOLLOW_INF, infinite)
    biggest = e.biggest()
    if biggest is None or abs(biggest.value) > (float(limits(e.dtype).max) / e.size) ** 0.5 / 2:
        return None
    if e.meaning != "cov" and e.size > float(limits(e.dtype).max):
        return None
    return e.say(
        f"{e.name} of {count(e.size, 'value')} is {number(e.result)}: no degrees of freedom are "
        "left, so it divides by n - ddof = 0.",
        "Use more samples, or ddof=0 (correction=0).",
    )


@explains(*_with_skipping("sum", "cumsum", "mean", "median"), "average")
def _opposite_infinities(e: Evidence) -> Diagnosis | None:
    up, down = e.first(lambda x: x == np.inf), e.first(lambda x: x == -np.inf)
    if not (e.nan and up and down):
        return None
    cause = f"{e.name} of {count(e.size, 'value')} adds inf to -inf, and inf - inf is NaN."
    return e.say(cause, FOLLOW_INF, up)


@explains(*_with_skipping("sum", "cumsum", "mean"))
def _total_overflows(e: Evidence) -> Diagnosis | None:
    biggest = e.biggest()
    if biggest is None or e.nan or not np.isfinite(biggest.value):
        return None
    return e.say(
        f"The running total of {count(e.size, 'value')}, as large as {biggest}, overflows "
        f"{largest(e.dtype)}.",
        widen(e.dtype),
        biggest,
    )


@explains(*_with_skipping("prod", "cumprod"))
def _product(e: Evidence) -> Diagnosis | None:
    if not (e.nan and e.first(is_zero)):
        return None
    if infinite := e.first(np.isinf):
        values = count(e.size, "value")
        cause = f"{e.name} of {values} multiplies 0 by {infinite}, and 0 * inf is NaN."
        return e.say(cause, FOLLOW_INF, infinite)
    cause = f"{e.name} overflows {largest(e.dtype)}, and then meets a zero: 0 * inf is NaN."
    return e.say(cause, "Add logarithms instead of multiplying.", e.biggest())


@explains("norm", "hypot", *_with_skipping("var", "std"))
def _squares_overflow(e: Evidence) -> Diagnosis | None:
    biggest = e.biggest()
    if biggest is None or not np.isfinite(biggest.value):
        return None
    return e.say(
        f"{e.name} sums squares of values like {biggest}, which overflows {largest(e.dtype)}.",
        widen(e.dtype),
        biggest,
    )


def factors(e: Evidence) -> list[Feed] | None:
    """Return, for a sum of products, each slot's factors, lined up term by term."""
    if e.wiring is None or not e.wiring.parts:
        return None
    relation = e.wiring.parts[0].relation
    if not isinstance(relation, Contraction | Windows) or len(relation.shapes) < 2:
        return None
    slots = zip(e.wiring.feeds(e.index), relation.terms(e.index), strict=False)
    return [feed._replace(indices=indices) for feed, indices in slots]


@explains("matmul", "convolve")
def _sum_of_products(e: Evidence) -> Diagnosis | None:
    feeds = factors(e)
    if feeds is None or e.dtype.kind == "c" or not len(feeds[0].indices):
        return None
    columns = np.array([feed.values for feed in feeds], np.float64)
    terms, infinite = columns.prod(axis=0), np.isinf(columns).any(axis=0)

    def blame(row: Any) -> tuple[str, Scalar]:
        slot = int(np.abs(columns[:, row]).argmax())
        position, index = feeds[slot].position, tuple(feeds[slot].indices[row].tolist())
        suspect = Scalar(columns[slot, row], None if position is None else (position, index))
        return " * ".join(map(number, columns[:, row])), suspect

    start = f"In this sum of {count(len(terms), 'product')}" if len(terms) > 1 else "Here"
    if (undefined := np.isnan(terms) & infinite).any():
        term, suspect = blame(undefined.argmax())
        hint = "A zero weight does not remove an Inf: prevent the Inf, or select with where first."
        return e.say(f"{start}, the term {term} is NaN: zero times infinity.", hint, suspect)
    if e.nan and infinite.any():
        term, suspect = blame(infinite.argmax())
        cause = f"{start}, {term} meets an infinity of the other sign, and inf - inf is NaN."
        return e.say(cause, FOLLOW_INF, suspect)
    if e.first(np.isinf):
        return None
    term, suspect = blame(np.abs(terms).argmax())
    both = ", in both directions, and inf - inf is NaN" if e.nan else ""
    what = f"{start}, as large as {term}, the total" if len(terms) > 1 else f"The product {term}"
    cause = f"{what} overflows {largest(e.dtype)}{both}."
    return e.say(cause, widen(e.dtype), suspect)


@explains("softmax", "log_softmax", "logsumexp")
def _softmax(e: Evidence) -> Diagnosis | None:
    if not e.columns:
        return None
    if (e.columns[0] == -np.inf).all() and e.nan:
        return e.say(
            f"Every one of the {count(e.size, 'value')} in this {e.meaning} is -inf, so "
            "subtracting their maximum is inf - inf.",
            "The whole row is masked: leave one position open, or mask with a large finite number.",
            e.scalar(0, 0),
        )
    top = e.first(lambda x: x == np.inf)
    if top is None or not e.nan:
        return None
    cause = f"A value in this {e.meaning} is inf, so subtracting the maximum is inf - inf."
    return e.say(cause, FOLLOW_INF, top)


@explains("corrcoef")
def _correlation(e: Evidence) -> Diagnosis | None:
    slot = next((s for s, values in enumerate(e.columns) if (values == values[0]).all()), None)
    if slot is None:
        return None
    value = e.scalar(slot, 0)
    return e.say(
        f"One variable is constant (always {value}), so its standard deviation is 0 and the "
        "correlation is 0 / 0.",
        "Drop constant variables before correlating.",
        value,
    )


@explains("normalize")
def _normalisation(e: Evidence) -> Diagnosis | None:
    if infinite := e.first(np.isinf):
        cause = f"Normalising values that include {infinite} gives inf - inf or inf / inf."
        return e.say(cause, FOLLOW_INF, infinite)
    if not e.columns or (e.columns[0] != e.columns[0][0]).any():
        return None
    value = e.scalar(0, 0)
    return e.say(
        f"The values being normalised are all {value}, so their spread is 0 and this is 0 / 0.",
        f"Use an epsilon that is not zero in {e.dtype.name}.",
        value,
    )


def _matrix(e: Evidence) -> NDArray[Any] | None:
    """Return the matrix, out of a stack, that this element was computed from."""
    if not e.feeds or e.feeds[0].indices.shape[1] < 2:
        return None
    matrix = e.feeds[0].tensor.load()[tuple(e.feeds[0].indices[0, :-2])]
    wide = matrix.astype(np.complex128 if matrix.dtype.kind == "c" else np.float64)
    return wide if np.isfinite(wide).all() else None


@explains("cholesky")
def _not_positive_definite(e: Evidence) -> Diagnosis | None:
    matrix = _matrix(e)
    if matrix is None:
        return None
    return e.say(
        "The matrix is not positive definite in this precision: its smallest eigenvalue is "
        f"{np.linalg.eigvalsh(matrix)[0]:.3g}.",
        "Add a small multiple of the identity (jitter), or use a wider dtype.",
    )


@explains("inv", "solve", "slogdet", "cond")
def _singular(e: Evidence) -> Diagnosis | None:
    matrix = _matrix(e)
    if matrix is None:
        return None
    condition = float(np.linalg.cond(matrix))
    if condition * float(limits(e.dtype).eps) < 0.01:
        return None
    return e.say(
        f"The matrix is singular, or nearly so: its condition number is {condition:.3g}.",
        "Remove dependent rows or columns, add a small multiple of the identity, or use lstsq.",
    )
