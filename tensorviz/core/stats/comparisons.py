"""How two tensors differ, and how two collections do, tensor by tensor."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tensorviz.core.blocks import Shape
from tensorviz.core.dtypes import Array
from tensorviz.core.errors import BadTypeError, TensorvizError
from tensorviz.core.indexing import format_index
from tensorviz.core.progress import each
from tensorviz.core.sources import Source, adapt
from tensorviz.core.sources.text import count_text, short_text, total_text
from tensorviz.core.sources.tree import leaves
from tensorviz.core.stats.patterns import Finding

__all__ = ["Comparison", "Comparisons", "compare_leaves"]

_LINES = 200


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """How two tensors differ. It is true if they are equal.

    Attributes
    ----------
    count, indices
        How many elements differ, and the first of them in C order as a `(k, ndim)` int64 array.
    max_abs, max_rel
        The largest `|a - b|` and `|a - b| / |b|` where both are finite, within tolerance or not.
    worst
        The index of the largest mismatch, or None. One with a NaN, an Inf or a gap comes first.
    """

    a: Source
    b: Source
    rtol: float
    atol: float
    count: int
    indices: Array
    max_abs: float
    max_rel: float
    worst: Shape | None
    findings: tuple[Finding, ...]

    @property
    def equal(self) -> bool:
        """Whether every element is within tolerance."""
        return not self.count

    @property
    def shape(self) -> Shape:
        """The shape of both tensors."""
        return self.a.shape

    def __bool__(self) -> bool:
        return self.equal

    def __repr__(self) -> str:
        errors = f"max abs {short_text(self.max_abs)} · max rel {short_text(self.max_rel)}"
        if self.worst is None:
            within = f"equal within rtol={self.rtol:g}, atol={self.atol:g} · {errors}"
            return within if self.max_abs else "equal"
        return (
            f"{total_text(self.count)} of {count_text(self.a.size, 'element')} differ · {errors} · "
            f"worst at {format_index(self.worst)} · {'; '.join(map(str, self.findings))}"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Comparisons(Mapping[str, Comparison]):
    """The `Comparison` of each tensor that two collections share, by path. True if all is equal.

    Attributes
    ----------
    unmatched
        Why each other tensor was not compared: it is in one collection only, the shapes differ, or
        it cannot be read. Any such tensor makes the collections unequal.
    """

    compared: Mapping[str, Comparison]
    unmatched: Mapping[str, str]

    @property
    def equal(self) -> bool:
        """Whether both hold the same tensors, within tolerance."""
        return not self.unmatched and not self.count

    @property
    def count(self) -> int:
        """How many elements differ in all."""
        return sum(found.count for found in self.values())

    @property
    def indices(self) -> dict[str, Any]:
        """The first mismatches of each tensor that has any."""
        return {path: found.indices for path, found in self.items() if found.count}

    @property
    def max_abs(self) -> float:
        """The largest absolute error of any tensor."""
        return max((found.max_abs for found in self.values()), default=0.0)

    @property
    def max_rel(self) -> float:
        """The largest relative error of any tensor."""
        return max((found.max_rel for found in self.values()), default=0.0)

    def __getitem__(self, path: str) -> Comparison:
        return self.compared[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self.compared)

    def __len__(self) -> int:
        return len(self.compared)

    def __bool__(self) -> bool:
        return self.equal

    def verdict(self) -> str:
        """Say how many tensors differ."""
        tensors = count_text(len(self), "tensor")
        text = f"{len(self.indices)} of {tensors} differ" if self.count else f"{tensors} equal"
        return text + f" · {len(self.unmatched)} not compared" * bool(self.unmatched)

    def __repr__(self) -> str:
        rows = [*((path, self[path]) for path in self.indices), *self.unmatched.items()]
        width = min(max((len(path) for path, _ in rows), default=0), 48)
        lines = [f"! {path:<{width}}  {found}" for path, found in rows[:_LINES]]
        more = [f"  and {len(rows) - _LINES} more"] * (len(rows) > _LINES)
        return "\n".join([self.verdict(), *lines, *more])


def compare_leaves(a: object, b: object, compare: Callable[[Any, Any], Comparison]) -> Comparisons:
    """Compare the tensors that have the same path. Gradients and other members are left out."""
    first, second = _by_path(a), _by_path(b)
    if not first and not second:
        raise BadTypeError("Cannot compare two collections that hold no tensor.")
    unmatched = {path: "only in the first" for path in first if path not in second}
    unmatched |= {path: "only in the second" for path in second if path not in first}
    pairs = {}
    for path in filter(second.__contains__, first):
        try:
            x, y = adapt(first[path]), adapt(second[path])
        except TensorvizError as error:
            unmatched[path] = str(error)
            continue
        if x.shape == y.shape:
            pairs[path] = x, y
        else:
            unmatched[path] = f"shape {x.shape} against {y.shape}"
    sizes = [x.nbytes for x, _ in pairs.values()]
    results = each(lambda pair: compare(*pair), list(pairs.values()), sizes)
    return Comparisons(dict(zip(pairs, results, strict=True)), unmatched)


def _by_path(collection: object) -> dict[str, Any]:
    """Two tensors can have one path, as in `{"a.b": x, "a": {"b": y}}`, and neither may be lost."""
    found: dict[str, Any] = {}
    for path, tensor in leaves(collection, gradients=False):
        while path in found:
            path += "'"
        found[path] = tensor
    return found
