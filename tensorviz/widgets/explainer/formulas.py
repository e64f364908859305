"""Write how one element was computed, with the real numbers.

A formula is guessed from the op's meaning. Each is evaluated and compared with the real element, so
an argument that it ignores (`alpha=`, `ddof=`) gives a plainer formula, never a false one.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.sources.text import short_text
from tensorviz.ops.call import Indices
from tensorviz.widgets.explainer.spans import Line, Span, joined

__all__ = ["Formula", "Picked", "number_text"]

_MOST_TERMS = 10
_OPERATORS: dict[str, tuple[str, Callable[..., Any]]] = {
    "add": (" + ", operator.add),
    "subtract": (" − ", operator.sub),
    "multiply": ("·", operator.mul),
    "divide": (" / ", operator.truediv),
    "floor_divide": (" // ", operator.floordiv),
    "remainder": (" % ", operator.mod),
    "power": (" ** ", operator.pow),
    "less": (" < ", operator.lt),
    "less_equal": (" ≤ ", operator.le),
    "greater": (" > ", operator.gt),
    "greater_equal": (" ≥ ", operator.ge),
    "equal": (" == ", operator.eq),
    "not_equal": (" != ", operator.ne),
}
_COMPARISONS = frozenset(list(_OPERATORS)[-6:])
_SUMS = frozenset({"sum", "nansum", "cumsum", "nancumsum", "add"})
_MEANS = frozenset({"mean", "nanmean", "average", "avg_pool"})
_PRODUCTS = frozenset({"prod", "nanprod", "cumprod", "nancumprod"})
_CALLED = {"cummax": "max", "cummin": "min", "max_pool": "max"}
_NORM_EPSILONS = (0, 1e-5, 1e-6)

Guess = tuple[Line, Any]


class Picked(NamedTuple):
    """The elements of one panel that go into a formula, in the order of its terms."""

    panel: int
    style: str
    flats: Indices
    values: NDArray[Any]


def number_text(value: Any) -> str:
    """Write one element briefly."""
    if isinstance(value, bool | np.bool_):
        return str(value)
    if isinstance(value, complex | np.complexfloating):
        imaginary = short_text(float(value.imag))
        return f"({short_text(float(value.real))}{'' if imaginary[0] == '-' else '+'}{imaginary}j)"
    if isinstance(value, int | np.integer):
        return str(value)
    # A number that is nearly as short when exact is not rounded.
    exact = short_text(float(value), 5)
    return exact if float(exact) == float(value) else short_text(float(value))


class Formula:
    """The right-hand side for one element, whose value is `result`.

    Attributes
    ----------
    totals
        For a sum of products, the total after each of the terms that are written out.
    """

    def __init__(self, means: str, op: str, result: Any) -> None:
        self._means, self._op, self._result = means, _CALLED.get(means, op), result
        self._rounded = False
        self.totals: list[str] = []

    def ending(self) -> Line:
        """Give `=`, or `≈` if anything was rounded, and the result."""
        text = self._text(self._result)
        return [" ≈ " if self._rounded else " = ", Span(text, "bold")]

    def pointwise(self, slots: Sequence[Picked]) -> Line:
        """Write an op that takes one element of each operand."""
        if self._means in _OPERATORS and len(slots) == 2:
            symbol, apply = _OPERATORS[self._means]
            for a, b in (slots, slots[::-1]):
                x, y = _wide(a.values)[0], _wide(b.values)[0]
                if self._agrees(apply(x, y), abs(x) + abs(y) if symbol in " + − " else 0):
                    first = self._number(a, 0, self._means in ("power", "multiply"))
                    line: Line = [first, symbol, self._number(b, 0, True)]
                    return ["(", *line, ")"] if self._means in _COMPARISONS else line
        return self.call(slots)

    def products(self, factors: Sequence[Picked], added: Sequence[Picked]) -> Line:
        """Write a sum of products, and then what is added to it, such as a bias."""
        count = len(factors[0].values)
        if count and all(len(factor.values) == count for factor in factors):
            terms = reduce(operator.mul, [_wide(factor.values) for factor in factors])
            extra = [(slot, t) for slot in added for t in range(len(slot.values))]
            rest = sum(_wide(slot.values).sum() for slot in added)
            if self._agrees(terms.sum() + rest, np.abs(terms).sum() + abs(rest)):
                line = self._series(count, partial(self._product, factors))
                shown = count if count <= _MOST_TERMS else _MOST_TERMS - 2
                self.totals = [number_text(total) for total in terms[:shown].cumsum().tolist()]
                biases: list[Line] = [
                    [self._number(slot, t, True, term=count)] for slot, t in extra
                ]
                return joined(" + ", [line, *biases])
        return self.call([*factors, *added])

    def fold(self, slots: Sequence[Picked], size: int = 0) -> Line:
        """Write an op that makes one number of many. A window's `size` counts its padding."""
        guesses = self._folds(slots[0], size) if len(slots) == 1 and len(slots[0].values) else ()
        scale = np.abs(_wide(slots[0].values)).mean() if guesses else 0
        return self._first(guesses, scale) or self.call(slots)

    def lane(self, slots: Sequence[Picked], own: int) -> Line:
        """Write an op that rescales element `own` of a lane by the whole of that lane."""
        return self._first(self._lanes(slots[0], slots[1:], own), 1e-3) or self.call(slots)

    def call(self, slots: Sequence[Picked]) -> Line:
        """Write the op as a function of whatever went in."""
        used = [slot for slot in slots if len(slot.values)]
        used, omitted = used[:_MOST_TERMS], used[_MOST_TERMS:]
        lists = [self._each(slot, "{}", ", ") for slot in used]
        if len(used) > 1:
            pairs = zip(lists, used, strict=True)
            lists = [["[", *line, "]"] if len(slot.values) > 1 else line for line, slot in pairs]
        return [f"{self._op}(", *joined(", ", lists), ", …)" if omitted else ")"]

    def _folds(self, slot: Picked, size: int) -> Iterator[Guess]:
        x, means = _wide(slot.values), self._means
        if means in _PRODUCTS:
            yield self._each(slot, "{}", "·"), x.prod()
        elif means in _MEANS:
            for count in (len(x), size or len(x)):
                yield ["(", *self._each(slot, "{}", " + "), f") / {count}"], x.sum() / count
        elif means == "norm":
            yield ["√(", *self._each(slot, "{}²", " + "), ")"], np.sqrt((x * x).sum())
            yield self._each(slot, "|{}|", " + "), np.abs(x).sum()
        elif means == "logsumexp":
            yield ["log(", *self._each(slot, "exp({})", " + "), ")"], _log_sum_exp(x)
        elif means in ("var", "std", "nanvar", "nanstd"):
            squares = self._each(slot, f"({{}} − {self._text(x.mean(), True)})²", " + ")
            for count in (len(x), len(x) - 1):
                line: Line = ["(", *squares, f") / {count}"]
                variance = np.square(x - x.mean()).sum() / count
                yield (line, variance) if "var" in means else (["√(", *line, ")"], variance**0.5)
        elif means == "diff" and len(x) == 2:
            yield [self._number(slot, 1), " − ", self._number(slot, 0, True)], x[1] - x[0]
        elif means in _SUMS:
            yield self._each(slot, "{}", " + "), x.sum()

    def _lanes(self, lane: Picked, others: Sequence[Picked], own: int) -> Iterator[Guess]:
        x, number = _wide(lane.values), self._number(lane, own)
        if self._means in ("softmax", "log_softmax"):
            total, logged = self._each(lane, "exp({})", " + "), x[own] - _log_sum_exp(x)
            yield ["exp(", number, ") / (", *total, ")"], np.exp(logged)
            yield [number, " − log(", *total, ")"], logged
        elif "softmax" in self._means and len(others) == 1 and len(others[0].values) == len(x):
            y = _wide(others[0].values)
            terms = self._series(len(x), partial(self._product, [lane, *others]))
            yield (
                [self._number(others[0], own), "·(", number, " − (", *terms, "))"],
                y[own] * (x[own] - x @ y),
            )
        elif "norm" in self._means and all(len(slot.values) == 1 for slot in others):
            for centre in (x.mean(), None):
                top: Line = [number]
                if centre is not None:
                    top = ["(", number, f" − mean {self._text(centre)})"]
                for epsilon in _NORM_EPSILONS:
                    spread = np.sqrt(np.square(x - (centre or 0)).mean() + epsilon)
                    line = [*top, f" / {'rms' if centre is None else 'std'} {self._text(spread)}"]
                    value = (x[own] - (centre or 0)) / spread
                    for slot, means in zip(others, ("multiply", "add"), strict=False):
                        symbol, apply = _OPERATORS[means]
                        line += [f" {symbol.strip()} ", self._number(slot, 0, True)]
                        value = apply(value, _wide(slot.values)[0])
                    yield line, value

    def _first(self, guesses: Any, scale: Any) -> Line | None:
        return next((line for line, value in guesses if self._agrees(value, scale)), None)

    def _agrees(self, value: Any, scale: Any) -> bool:
        """Allow for the op's own rounding, which grows with the `scale` of what it summed."""
        dtype = self._result.dtype
        if dtype.kind in "biu":
            return bool(value == self._result)
        if dtype.kind != "c" and np.iscomplexobj(value):
            return False
        wanted, got = complex(np.asarray(value).astype(dtype)), complex(self._result)
        if not np.isfinite(got):
            return wanted == got or (wanted != wanted and got != got)
        tolerance = 1e-4 if dtype.itemsize >= 4 else 2e-2
        return bool(
            np.isfinite(wanted) and np.abs(wanted - got) <= tolerance * (np.abs(got) + scale)
        )

    def _each(self, slot: Picked, pattern: str, separator: str) -> Line:
        before, after = pattern.split("{}")
        guarded = not before and separator != ", "

        def term(t: int) -> Line:
            number = self._number(slot, t, guarded and bool(t or after))
            return [part for part in (before, number, after) if part]

        return self._series(len(slot.values), term, separator)

    def _product(self, factors: Sequence[Picked], t: int) -> Line:
        line: Line = ["·"] * (2 * len(factors) - 1)
        line[::2] = [self._number(factor, t, True) for factor in factors]
        return line

    def _series(self, count: int, term: Callable[[int], Line], separator: str = " + ") -> Line:
        if count <= _MOST_TERMS:
            return joined(separator, map(term, range(count)))
        gap: Line = [Span(f"… {count - _MOST_TERMS + 1} more …", "muted")]
        return joined(separator, [*map(term, range(_MOST_TERMS - 2)), gap, term(count - 1)])

    def _number(self, slot: Picked, t: int, guarded: bool = False, term: int | None = None) -> Span:
        source = t if term is None else term, slot.panel, int(slot.flats[t])
        return Span(self._text(slot.values[t], guarded), slot.style, source)

    def _text(self, value: Any, guarded: bool = False) -> str:
        """A `guarded` number follows an operator, so a minus sign needs brackets."""
        text, rounded = _written(value)
        self._rounded |= rounded
        return f"({text})" if guarded and text[0] == "-" else text


@lru_cache(maxsize=2048, typed=True)
def _written(value: Any) -> tuple[str, bool]:
    """Give an element's text, and whether that is rounded. Most appear in many formulas."""
    text = number_text(value)
    real = text[-1].isdigit() and not isinstance(value, np.integer)
    return text, real and abs(float(text) - float(value)) > 1e-7 * abs(float(value))


def _wide(values: NDArray[Any]) -> NDArray[Any]:
    kind = values.dtype.kind
    return values.astype(
        np.int64 if kind in "biu" else np.complex128 if kind == "c" else np.float64
    )


def _log_sum_exp(x: NDArray[Any]) -> Any:
    return np.logaddexp.reduce(x.real)
