"""An array with axis names, that NumPy treats as its own and a notebook displays."""

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from tensorviz.core.errors import BadIndexError, BadValueError
from tensorviz.core.indexing import check_axis
from tensorviz.core.sources import adapt
from tensorviz.core.tensor import integers, writing
from tensorviz.core.tensor.apply import apply
from tensorviz.core.tensor.axis_names import Names, follow
from tensorviz.core.upcalls import UPCALLS

__all__ = ["Tensor"]

Shape = int | Sequence[int]
GivenNames = str | Sequence[str | None] | None

_FACTS = frozenset({"shape", "dtype", "ndim", "size", "itemsize", "nbytes"})
_VIEWS = frozenset({"T", "mT", "real", "imag"})


def _mask(compare: Callable[[Any, Any], Any], words: str) -> Callable[["Tensor", Any], "Tensor"]:
    def mask(self: "Tensor", other: Any) -> "Tensor":
        result: Tensor = compare(self, other).astype(self.dtype, copy=False)
        return result

    mask.__name__ = f"{words.replace(' ', '_')}_mask"
    mask.__qualname__ = f"Tensor.{mask.__name__}"
    mask.__doc__ = f"Give 1 where this is {words} `other` and 0 elsewhere, in this tensor's dtype."
    return mask


def _in_place(method: Callable[..., "Tensor"]) -> Callable[..., "Tensor"]:
    @functools.wraps(method)
    def in_place(self: "Tensor", /, *args: Any, **kwargs: Any) -> "Tensor":
        return method(self, *args, **kwargs).copy_to(self)

    in_place.__name__ += "_"
    in_place.__qualname__ += "_"
    in_place.__doc__ = f"Do `{method.__name__}` in place, or raise and leave the tensor unchanged."
    return in_place


class Tensor(NDArrayOperatorsMixin):
    """An array with axis names. Operators, NumPy's functions and ndarray's methods all work.

    Parameters
    ----------
    data
        An ndarray, which is wrapped without a copy, or any other tensor, list or number.
    names
        One per axis, as a sequence or as one string. They follow through ops.

    Examples
    --------
    >>> t = Tensor([[7, -7, 1], [2, 4, 6]], names="batch feature")
    >>> t.div(2).sum(axis=0)
    Tensor([ 4, -1,  3], names=('feature',))
    """

    __slots__ = ("__weakref__", "_array", "_is_placeholder", "_names")

    def __init__(self, data: Any, names: GivenNames = None) -> None:
        source = adapt(data, names)
        array = data.array if isinstance(data, Tensor) else data
        if not isinstance(array, np.ndarray):
            array = source.read().copy()
        if np.ma.is_masked(array):
            raise BadValueError("Cannot make a Tensor with missing entries. Fill them first.")
        self._array: NDArray[Any] = np.asarray(array)
        self._names = source.names if any(source.names) else None
        self._is_placeholder = False

    @classmethod
    def zeros(cls, shape: Shape, dtype: DTypeLike = float, names: GivenNames = None) -> Self:
        """Make a tensor of zeros."""
        return cls(np.zeros(shape, dtype), names)

    @classmethod
    def ones(cls, shape: Shape, dtype: DTypeLike = float, names: GivenNames = None) -> Self:
        """Make a tensor of ones."""
        return cls(np.ones(shape, dtype), names)

    @classmethod
    def eye(cls, n: int, dtype: DTypeLike = float, names: GivenNames = None) -> Self:
        """Make the n by n identity matrix."""
        return cls(np.eye(n, dtype=dtype), names)

    @classmethod
    def full(
        cls, shape: Shape, fill_value: Any, dtype: DTypeLike | None = None, names: GivenNames = None
    ) -> Self:
        """Make a tensor that repeats one value."""
        value = fill_value if dtype is None else writing.fit(fill_value, np.dtype(dtype))
        return cls(np.full(shape, value), names)

    @classmethod
    def scalar(cls, value: Any, dtype: DTypeLike | None = None) -> Self:
        """Make a tensor of shape `()`."""
        if np.ndim(value):
            raise BadValueError(
                f"Cannot make a scalar from shape {np.shape(value)}: give a number."
            )
        return cls.full((), value, dtype)

    @classmethod
    def placeholder(cls, shape: Shape, dtype: DTypeLike = float, names: GivenNames = None) -> Self:
        """Make a tensor that has a shape, a dtype and names, but no values and no memory."""
        tensor = cls(np.broadcast_to(np.zeros((), dtype), shape), names)
        tensor._is_placeholder = True
        return tensor

    @property
    def array(self) -> NDArray[Any]:
        """The ndarray that holds the values; not a copy."""
        if self._is_placeholder:
            raise BadValueError(
                f"This placeholder has the shape {self.shape} but no values. "
                "Make a tensor with Tensor(data) or Tensor.zeros(shape)."
            )
        return self._array

    @property
    def names(self) -> Names | None:
        """A name or `None` for each axis; or `None`, if no axis has one."""
        return self._names

    @property
    def is_placeholder(self) -> bool:
        """Whether this has only a shape, and no values."""
        return self._is_placeholder

    def div(self, other: Any) -> "Tensor":
        """Divide. Integers round toward zero, exactly; a zero divisor is an error in any dtype.

        >>> Tensor([7, -7]).div(2)
        Tensor([ 3, -3])
        """
        return _like(integers.divide(self.array, _unwrap(other)), self, other)

    def apply(self, function: Callable[[Any], Any]) -> "Tensor":
        """Call `function` on each element, as a Python number. It is compiled where possible.

        The result keeps this tensor's dtype if that holds it; truth values are bool.

        >>> Tensor([3, 4]).apply(lambda n: 3 * n + 1 if n % 2 else n // 2)
        Tensor([10,  2])
        """
        return _like(apply(function, self.array), self)

    def set_with_mask(self, mask: Any, value: Any) -> "Tensor":
        """Give a copy that has `value` wherever `mask` is not zero. Both broadcast to this shape.

        >>> Tensor([1.0, np.nan]).set_with_mask([0, 1], 5)
        Tensor([1., 5.])
        """
        chosen, value = writing.selection(self.array, mask, value)
        return _like(np.where(chosen, value, self.array), self)

    def set_with_mask_(self, mask: Any, value: Any) -> Self:
        """Do `set_with_mask` in place, or raise and leave the tensor unchanged."""
        chosen, value = writing.selection(self.array, mask, value)
        with writing.writing(self, "set") as array:
            np.copyto(array, value, where=chosen)
        return self

    greater_than_mask = _mask(operator.gt, "greater than")
    greater_than_or_equal_mask = _mask(operator.ge, "greater than or equal")
    less_than_mask = _mask(operator.lt, "less than")
    less_than_or_equal_mask = _mask(operator.le, "less than or equal")

    div_ = _in_place(div)
    apply_ = _in_place(apply)
    greater_than_mask_ = _in_place(greater_than_mask)
    greater_than_or_equal_mask_ = _in_place(greater_than_or_equal_mask)
    less_than_mask_ = _in_place(less_than_mask)
    less_than_or_equal_mask_ = _in_place(less_than_or_equal_mask)

    def slice(self, axis: int, index: int) -> "Tensor":
        """Copy the part at one index of an axis, and drop that axis."""
        axis, index = check_axis(axis, self.shape), operator.index(index)
        if not -self.shape[axis] <= index < self.shape[axis]:
            raise BadIndexError(f"Cannot slice at {index}: axis {axis} has {self.shape[axis]}.")
        part: Tensor = self[(*(np.s_[:],) * axis, index, ...)].copy()
        return part

    def diag(self) -> "Tensor":
        """Give a vector's diagonal matrix, or a copy of a matrix's diagonal."""
        if self.ndim not in (1, 2):
            raise BadValueError(f"Cannot take diag of shape {self.shape}: give 1 or 2 axes.")
        result: Any = np.diag(self)
        return result if self.ndim == 1 else result.copy()  # type: ignore[no-any-return]

    def copy_to[Target](self, target: Target) -> Target:
        """Copy into a tensor of exactly this shape, and return that."""
        writing.copy_into(target, self.array)
        return target

    def read_to[Target](self, buffer: Target) -> Target:
        """Copy, in C order, into the leading elements of an array or buffer, and return that."""
        writing.read_to(buffer, self.array)
        return buffer

    def write_from(self, buffer: Any) -> Self:
        """Overwrite this tensor, in C order, with the leading elements of an array or buffer."""
        writing.write_from(Tensor(writing.exposed(buffer)).array, self.array)
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'Tensor' object has no attribute {name!r}", name=name, obj=self)
        if name in _FACTS:
            return getattr(self._array, name)
        if name in _VIEWS:
            return _call(name, operator.attrgetter(name), self)
        if name == "dot":
            return functools.partial(np.dot, self)
        method = getattr(np.ndarray, name)
        if not callable(method):
            return getattr(self.array, name)
        return functools.wraps(method)(functools.partial(_call, name, method, self))

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for name in dir(np.ndarray) if name[0] != "_")]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.array, dtype, copy=copy)

    def __array_function__(
        self, func: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if func in (np.shape, np.ndim, np.size):  # a placeholder has these too
            return func(self._array, *args[1:], **{k: v for k, v in kwargs.items() if k != "a"})
        faster = {np.dot: integers.dot, np.tensordot: integers.tensordot}
        plain = "out" not in kwargs and (func is not np.dot or len(args) == 2)
        op = "linalg.diagonal" if func is np.linalg.diagonal else func.__name__
        return _call(op, faster.get(func, func) if plain else func, *args, **kwargs)

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            return _call(method, getattr(ufunc, method), *inputs, **kwargs)
        if "out" in kwargs and _may_fail_midway(ufunc, inputs[-1]):
            rehearsal = tuple(np.array(out) if out is not None else None for out in kwargs["out"])
            ufunc(*_unwrap(inputs), **_unwrap_values(kwargs | {"out": rehearsal}))
        if ufunc.signature:
            function = integers.matmul if ufunc is np.matmul and not kwargs else ufunc
            return _call(ufunc.__name__, function, *inputs, **kwargs)
        return _call("elementwise", ufunc, *inputs, **kwargs)

    # ndarray's operator has shortcuts for some exponents, which `np.power` lacks.
    def __pow__(self, other: Any) -> Any:
        return _call("elementwise", operator.pow, self, other)

    def __ipow__(self, other: Any) -> Self:
        if _may_fail_midway(np.power, other):
            self.__array_ufunc__(np.power, "__call__", self, other, out=(self,))
        else:
            _call("elementwise", operator.ipow, self, other)
        return self

    def __imatmul__(self, other: Any) -> Self:
        writing.copy_into(self, np.asarray(self @ other))
        return self

    def __getitem__(self, key: Any) -> Any:
        return _call("index", operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.array[_unwrap(key)] = _unwrap(value)

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self.array)))

    def __contains__(self, value: Any) -> bool:
        return _unwrap(value) in self.array

    def __bool__(self) -> bool:
        return bool(self.array)

    def __int__(self) -> int:
        return int(self.array)

    def __float__(self) -> float:
        return float(self.array)

    def __complex__(self) -> complex:
        return complex(self.array)

    def __index__(self) -> int:
        return operator.index(self.array)

    def __format__(self, spec: str) -> str:
        return format(self.array, spec) if spec else str(self)

    def __copy__(self) -> "Tensor":
        return self if self._is_placeholder else _like(self._array.copy("K"), self)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._is_placeholder:
            return Tensor.placeholder, (self.shape, self.dtype, self._names)
        return Tensor, (self._array, self._names)

    def __repr__(self) -> str:
        names = f", names={self._names}" if self._names else ""
        if self._is_placeholder:
            return f"Tensor.placeholder({self.shape}, dtype={self.dtype}{names})  # no values"
        body = repr(self._array).removeprefix("array").replace("\n ", "\n  ")
        return f"Tensor{body[:-1]}{names})"

    def _ipython_display_(self) -> None:
        if self._is_placeholder:
            print(self)
        else:
            UPCALLS.show(self)


def _may_fail_midway(ufunc: np.ufunc, last: Any) -> bool:
    """NumPy finds a negative integer exponent, or a float error, only after it began to write."""
    exponent = np.asarray(last if ufunc is np.power else 0)
    return (
        exponent.dtype.kind == "i" and exponent.min(initial=0) < 0
    ) or "raise" in np.geterr().values()


def _call(op: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run a NumPy function on the arrays inside its arguments, and wrap what it gives."""
    return _wrap_result(function(*_unwrap(args), **_unwrap_values(kwargs)), op, args, kwargs)


def _wrap_result(result: Any, op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if isinstance(result, list | tuple) and op != "tolist":
        parts = [_wrap_result(part, op, args, kwargs) for part in result]
        return getattr(result, "_make", type(result))(parts)
    if isinstance(result, np.generic) and op == "elementwise":
        result = np.asarray(result)
    if type(result) is not np.ndarray:
        return result
    out = kwargs.get("out")
    for target in out if isinstance(out, tuple) else (out,):
        if _unwrap(target) is result:
            return target
    return _wrap(result, follow(op, result, args, kwargs) if _any_named(args) else None)


def _any_named(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_any_named, value))
    return isinstance(value, Tensor) and value.names is not None


def _unwrap(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.array
    if isinstance(value, list | tuple | deque):
        return (tuple if isinstance(value, tuple) else list)(map(_unwrap, value))
    return value


def _unwrap_values(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: _unwrap(value) for name, value in kwargs.items()}


def _wrap(array: NDArray[Any], names: Names | None) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._array, tensor._names, tensor._is_placeholder = array, names, False
    return tensor


def _like(array: NDArray[Any], *operands: Any) -> Tensor:
    return _wrap(array, follow("elementwise", array, operands, {}))
