"""Check a tensor's values or shape, and raise or fix. They take every kind of tensor.

Masked and missing entries are always valid.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.blocks import PIECE
from tensorviz.core.errors import BadTypeError, BadValueError
from tensorviz.core.kinds import WORDS, Kind, mask_of, unmask
from tensorviz.core.sources import Source, adapt
from tensorviz.core.stats.checks import any_of
from tensorviz.core.stats.locate import Locations, locate
from tensorviz.core.tensor.apply import holds
from tensorviz.core.tensor.replacing import replace, replace_lazily
from tensorviz.core.tensor.shape_spec import ShapeSpec
from tensorviz.core.tensor.tensor import Tensor
from tensorviz.core.tensor.writing import fit

__all__ = [
    "INF_CATCHER",
    "NAN_CATCHER",
    "NAN_FIXER",
    "ZERO_CATCHER",
    "ChangeTo",
    "Raise",
    "TensorValueError",
    "Validator",
    "expects",
    "expects_elementwise",
    "expects_not_to_find",
    "expects_shape",
    "fixes_elementwise",
    "replaces",
]

Mask = NDArray[np.bool_]


class TensorValueError(BadValueError):
    """A tensor failed a validator. `tv.show(error)` opens it on the offending cells.

    Attributes
    ----------
    tensor
        What was checked; not a copy.
    validator
        The name of the validator that it failed.
    count, indices
        How many elements are invalid, and the first 1000 in C order, as a `(k, ndim)` array.
        A wrong shape blames no element.
    """

    tensor: Any
    validator: str
    count: int
    indices: NDArray[np.int64]
    _valid: Mask | Source

    @property
    def mask(self) -> Mask:
        """True where the tensor is valid."""
        if isinstance(self._valid, Source):
            self._valid = self._valid.gather()
        return self._valid


@dataclass(frozen=True)
class Raise:
    """The policy of raising a `TensorValueError` that begins with `message`."""

    message: str = "Invalid value found"

    def __post_init__(self) -> None:
        if not isinstance(self.message, str):
            raise BadTypeError(f"Cannot raise with the message {self.message!r}: give a string.")


@dataclass(frozen=True)
class ChangeTo:
    """The policy of giving a copy in which each invalid element is `value`."""

    value: Any

    def __post_init__(self) -> None:
        _number(self.value)


class Validator(ABC):
    """A test with a policy for failures. `a & b` runs one, then the other.

    Examples
    --------
    >>> (NAN_FIXER & INF_CATCHER).validate(np.array([1.0, np.nan]))
    array([1., 0.])
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self.enabled = True

    def enable(self) -> Self:
        """Undo `disable`."""
        self.enabled = True
        return self

    def disable(self) -> Self:
        """Let every tensor pass, in all threads and in every combination that holds this."""
        self.enabled = False
        return self

    def check(self, x: Any) -> Mask:
        """Give a NumPy mask of the shape of `x`, true where it is valid."""
        return self._check(x) if self.enabled else np.ones(_shape(x), bool)

    def validate[Checked](self, x: Checked) -> Checked:
        """Give `x` if it is valid. Otherwise give a fixed copy, or raise `TensorValueError`."""
        return self._fix(x) if self.enabled else x

    def require(self, x: Any) -> None:
        """Raise `TensorValueError` unless `x` is valid, even if the policy is to fix it."""
        if self.enabled:
            self._require(x)

    def __and__(self, other: "Validator") -> "Validator":
        return _Both(self, other) if isinstance(other, Validator) else NotImplemented

    def __repr__(self) -> str:
        return self._name if self.enabled else f"{self._name} (disabled)"

    @abstractmethod
    def _check(self, x: Any) -> Mask: ...

    @abstractmethod
    def _require(self, x: Any) -> None: ...

    def _fix(self, x: Any) -> Any:
        self._require(x)
        return x

    def _error(self, message: str, x: Any, mask: Any, count: int, indices: Any) -> TensorValueError:
        error = TensorValueError(message)
        error.tensor, error.validator = x, self._name
        error._valid, error.count, error.indices = mask, count, indices
        return error


class _Both(Validator):
    def __init__(self, first: Validator, second: Validator) -> None:
        super().__init__(f"{first._name} & {second._name}")
        self._first, self._second = first, second

    def _check(self, x: Any) -> Mask:
        return np.asarray(self._first.check(x) & self._second.check(x))

    def _require(self, x: Any) -> None:
        self._first.require(x)
        self._second.require(x)

    def _fix(self, x: Any) -> Any:
        return self._second.validate(self._first.validate(x))


class _Shape(Validator):
    def __init__(self, spec: ShapeSpec) -> None:
        super().__init__(f"expects_shape({spec})")
        self._spec = spec

    def _check(self, x: Any) -> Mask:
        shape = _shape(x)
        return np.full(shape, self._spec.mismatch(shape) is None)

    def _require(self, x: Any) -> None:
        shape = _shape(x)
        if mismatch := self._spec.mismatch(shape):
            message = f"Expected the shape {self._spec}, but got {shape}: {mismatch}."
            nowhere = np.empty((0, len(shape)), np.int64)
            raise self._error(message, x, np.broadcast_to(False, shape), 0, nowhere)


class _Values(Validator):
    """A test of each element. `test` gives the mask of the valid ones."""

    _blockwise = True

    def __init__(self, name: str, test: Callable[[Any], Mask], policy: Raise | ChangeTo) -> None:
        if not isinstance(policy, Raise | ChangeTo):
            raise BadTypeError(f"{policy!r} is no policy. Give Raise(message) or ChangeTo(value).")
        super().__init__(name)
        self._test, self._policy = test, policy
        self._message = (policy if isinstance(policy, Raise) else Raise()).message

    def _valid(self, x: Any) -> Mask | Source:
        """A tensor that is not in memory may be too large for a mask, so that is left lazy."""
        source = adapt(x)
        if source.views or not self._blockwise or (source.size <= PIECE and not source.remote):
            return self._test(x)
        valid = source.apply(self._test)
        return valid.gather() if source.volatile else valid

    def _check(self, x: Any) -> Mask:
        valid = self._valid(x)
        return valid.gather() if isinstance(valid, Source) else valid

    def _suspects(self, x: Any) -> bool:
        """Tell whether the tensor may be invalid, if that is quicker to rule out than to test."""
        return True

    def _require(self, x: Any) -> None:
        valid = self._valid(x)
        if (isinstance(valid, Source) or not valid.all()) and (
            found := locate(valid, "zero")
        ).count:
            raise self._failure(x, valid, found, str(found).replace(WORDS["zero"], "invalid"))

    def _failure(self, x: Any, mask: Any, found: Locations, where: str) -> TensorValueError:
        if " at [" not in where:
            where += f", starting at {found.indices[0].tolist()}"
        message = f"{self._message}: in shape {found.shape}, {self._name} rejects {where}."
        return self._error(message, x, mask, found.count, found.indices)

    def _fix(self, x: Any) -> Any:
        if isinstance(self._policy, Raise):
            return super()._fix(x)
        if not self._suspects(x):
            return x
        valid, value = self._valid(x), self._policy.value
        if isinstance(valid, Source):
            return replace_lazily(x, valid, value) if any_of(valid, "zero") else x
        return x if valid.all() else replace(x, np.asarray(~valid), value)


class _Whole(_Values):
    """A test that needs the whole tensor at once."""

    _blockwise = False


class _Special(_Values):
    """A test for NaN, Inf or zero, which a scan finds with no mask."""

    def __init__(self, name: str, kind: Kind, policy: Raise | ChangeTo) -> None:
        super().__init__(name, functools.partial(_is_not, kind), policy)
        self._kind = kind

    def _suspects(self, x: Any) -> bool:
        source = adapt(x)
        return source.remote or any_of(source, self._kind)

    def _require(self, x: Any) -> None:
        source = adapt(x)
        if self._suspects(source) and (found := locate(source, self._kind)).count:
            # The program may soon change a writable tensor, so its mask is made now.
            mask = self._valid(source) if source.volatile else source.apply(self._test)
            raise self._failure(x, mask, found, str(found))


def expects(f: Callable[[Any], Any]) -> Validator:
    """Raise unless `f(tensor)`, a mask or one truth value, is true everywhere.

    >>> expects(lambda x: x >= 0).check(np.array([1, -1]))
    array([ True, False])
    """
    return _Whole(f"expects({_name_of(f)})", functools.partial(_whole, f), Raise())


def expects_elementwise(f: Callable[[Any], Any]) -> Validator:
    """Raise unless `f(element)` is true for each element. `f` is compiled where possible."""
    return _Values(f"expects_elementwise({_name_of(f)})", functools.partial(_each, f), Raise())


def fixes_elementwise(f: Callable[[Any], Any], policy: Raise | ChangeTo) -> Validator:
    """Apply `policy` where `f(element)` is false.

    >>> fixes_elementwise(lambda v: v >= 0, ChangeTo(0)).validate([1, -1])
    [1, 0]
    """
    return _Values(f"fixes_elementwise({_name_of(f)})", functools.partial(_each, f), policy)


def expects_not_to_find(value: Any) -> Validator:
    """Raise if any element is `value`, as the tensor's dtype rounds it. NaN matches NaN."""
    return _without(f"expects_not_to_find({value})", value, Raise())


def replaces(old: Any, new: Any) -> Validator:
    """Give a copy with `new` in place of `old`. NaN matches NaN.

    >>> replaces(np.nan, 1).validate(np.array([np.nan, 2]))
    array([1., 2.])
    """
    return _without(f"replaces({old}, {new})", old, ChangeTo(new))


def expects_shape(spec: str | Sequence[int | str | None]) -> Validator:
    """Raise unless the shape matches a pattern.

    A number is a length. A name is any length, but the same wherever it recurs. `_` is any one
    axis, and `...` any number of them.

    >>> expects_shape("batch n n").require(np.zeros((8, 3, 4)))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tensorviz.core.tensor.validators.TensorValueError: ... 2 has length 4, but axis 1 made n = 3.
    """
    return _Shape(ShapeSpec.parse(spec))


def _without(name: str, value: Any, policy: Raise | ChangeTo) -> Validator:
    number = _number(value)
    special: dict[Any, Kind] = {0: "zero", np.inf: "posinf", -np.inf: "neginf"}
    if kind := "nan" if number != number else special.get(number):
        return _Special(name, kind, policy)
    return _Values(name, functools.partial(_differs, number), policy)


def _is_not(kind: Kind, x: Any) -> Mask:
    return np.asarray(~mask_of(adapt(x).read(), kind))


def _differs(number: Any, x: Any) -> Mask:
    def differs(data: NDArray[Any]) -> Any:
        try:
            rounded = fit(number, data.dtype)
        except BadValueError:
            return np.ones(data.shape, bool)
        return (data != rounded) | (rounded == 0)  # too small for the dtype is not zero

    return _of_present(differs, adapt(x))


def _each(f: Callable[[Any], Any], x: Any) -> Mask:
    return _of_present(functools.partial(holds, f), adapt(x))


def _of_present(test: Callable[[NDArray[Any]], Any], source: Source) -> Mask:
    data, missing = unmask(source.read())
    if missing is None:
        return np.asarray(test(data))
    valid = np.ones(data.shape, bool)
    valid[~missing] = test(data[~missing])
    return valid


def _whole(f: Callable[[Any], Any], x: Any) -> Mask:
    source = adapt(x)
    has_arithmetic = hasattr(type(x), "__sub__")  # lists and datasets on disk do not
    answer = f(x if has_arithmetic else source.read())
    if answer is None:
        raise BadTypeError(f"{_name_of(f)} gave None; it must give a mask or a truth value.")
    verdicts = np.ma.filled(adapt(answer).read(), True).astype(bool)
    if verdicts.shape == source.shape:
        return verdicts
    try:
        return np.broadcast_to(verdicts, source.shape).copy()
    except ValueError:
        raise BadValueError(
            f"{_name_of(f)} gave shape {verdicts.shape} for a tensor of shape {source.shape}. "
            "It must give a mask that broadcasts to that, or one truth value."
        ) from None


def _shape(x: Any) -> tuple[int, ...]:
    return tuple(x.shape) if isinstance(x, Tensor) else adapt(x).shape


def _number(value: Any) -> Any:
    if isinstance(value, int):
        return value
    source = adapt(value)
    if source.ndim:
        raise BadValueError(f"Cannot use a tensor of shape {source.shape} here: give one number.")
    return source.read().item()


def _name_of(f: Any) -> str:
    if not callable(f):
        raise BadTypeError(f"Cannot test with {f!r:.60}: give a function.")
    return getattr(f, "__name__", type(f).__name__)


NAN_CATCHER: Validator = _Special("NAN_CATCHER", "nan", Raise())
INF_CATCHER: Validator = _Special("INF_CATCHER", "inf", Raise())
ZERO_CATCHER: Validator = _Special("ZERO_CATCHER", "zero", Raise())
NAN_FIXER: Validator = _Special("NAN_FIXER", "nan", ChangeTo(0))
