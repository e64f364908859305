"""An op, with its hooks, and a node, which is one use of it."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Number
from typing import Any, Self

import numpy as np

from tensorviz.core.errors import BadTypeError, BadValueError

__all__ = ["Node", "Op", "identify"]

Hook = Callable[..., Any]
_HOOKS = ("init", "prepare", "invoke", "free", "sources", "cause", "relate")


@dataclass(frozen=True, repr=False)
class Op:
    """One kind of op: how to run it, and what the debugger should know about it.

    Calling an op runs it once, as `op(*inputs, **options)`. Every hook is optional.

    Parameters
    ----------
    name, version
        Together they identify the op in the registry.
    init : callable(**options) -> state
        Runs once per node. Without it, the state is the dict of options.
    prepare : callable(state, *shapes) -> shape or None
        Checks the inputs' shapes and gives the output's. Runs again only when they change.
    invoke : callable(state, *inputs) -> output
        Does the work.
    free : callable(state)
        Runs exactly once per node whose `init` succeeded, even after an error.
    sources : callable(options, index, *shapes) -> list
        For one output element, the indices of the elements that feed it: a list per input.
    cause : callable(options, *values) -> str, (str, str) or None
        Given each input's source values, why they make NaN or Inf, and optionally a hint.
    relate : callable(site, *args, **kwargs) -> Wiring or None
        A rule made of families, which takes the place of `sources`.
    meaning
        The framework-neutral name under which the built-in causes know the op.
    reads
        Whether `relate` reads the values of the inputs, and not just of selectors.

    Examples
    --------
    >>> double = Op("double", invoke=lambda state, x: 2 * x)
    >>> double(np.arange(3))
    array([0, 2, 4])
    """

    name: str
    version: int = 1
    _: KW_ONLY
    init: Hook | None = None
    prepare: Hook | None = None
    invoke: Hook | None = None
    free: Hook | None = None
    sources: Hook | None = None
    cause: Hook | None = None
    relate: Hook | None = None
    meaning: str | None = None
    reads: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise BadTypeError(f"An op's name must be a string, but got {self.name!r}.")
        if not self.name or "@" in self.name:
            raise BadValueError(f"Cannot name an op {self.name!r}. Use a name without '@'.")
        if type(self.version) is not int or self.version < 1:
            raise BadValueError(
                f"Cannot give {self.name} version {self.version!r}. Use a whole number from 1."
            )
        for name in _HOOKS:
            hook = getattr(self, name)
            if hook is not None and not callable(hook):
                raise BadTypeError(
                    f"The {name} hook of {self.name} must be a function, but got {hook!r}."
                )

    @property
    def key(self) -> str:
        """The op's name in a trace: `name`, or `name@2` from version 2 on."""
        return self.name if self.version == 1 else f"{self.name}@{self.version}"

    def node(self, **options: Any) -> "Node":
        """Return a node, which keeps its state from call to call until it is closed."""
        return Node(self, options)

    def __call__(self, /, *inputs: Any, **options: Any) -> Any:
        with Node(self, options) as node:
            return node(*inputs)

    def __repr__(self) -> str:
        return f"Op({self.name!r}, version={self.version})"


class Node:
    """One use of an op. Call it on inputs; close it, or use it in `with`, to free its state.

    Examples
    --------
    >>> scale = Op("scale", invoke=lambda options, x: options["by"] * x)
    >>> with scale.node(by=3) as node:
    ...     node(np.arange(3))
    array([0, 3, 6])
    """

    _open = False

    def __init__(self, op: Op, options: Mapping[str, Any]) -> None:
        if op.invoke is None:
            raise BadTypeError(
                f"Cannot run {op.key}: it has no invoke hook, and only describes an op to the "
                "debugger. Call the function itself."
            )
        self.op = op
        self.options = dict(options)
        self._invoke = op.invoke
        self._prepared: tuple[Any, ...] | None = None
        self._shape: tuple[int, ...] | None = None
        self.state = op.init(**options) if op.init else dict(options)
        self._open = True

    def prepare(self, *shapes: tuple[int, ...]) -> tuple[int, ...] | None:
        """Get ready for inputs of these shapes, and return the output's shape if it is known."""
        if not self._open:
            raise BadValueError(
                f"Cannot use this {self.op.key} node: it is closed. Make a new one."
            )
        shapes = tuple(map(tuple, shapes))
        if shapes != self._prepared:
            self._prepared = None  # a failed prepare leaves the state fit for no shapes
            shape = self.op.prepare(self.state, *shapes) if self.op.prepare else None
            self._shape = None if shape is None else tuple(shape)
            self._prepared = shapes
        return self._shape

    def __call__(self, *inputs: Any) -> Any:
        promised = self.prepare(*map(_shape_of, inputs))
        output = self._invoke(self.state, *inputs)
        if promised is not None and _shape_of(output) != promised:
            raise BadValueError(
                f"{self.op.key} returned shape {_shape_of(output)}, but its prepare hook promised "
                f"{promised}. Make the two hooks agree."
            )
        return output

    def close(self) -> None:
        """Free the state. Closing again does nothing."""
        if self._open:
            self._open = False
            if self.op.free:
                self.op.free(self.state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()


def identify(function: object) -> tuple[str, Mapping[str, Any]] | None:
    """Return the trace name and the options of an op or a node, and `None` for anything else."""
    if isinstance(function, Node):
        return function.op.key, function.options
    return (function.key, {}) if isinstance(function, Op) else None


def _shape_of(value: Any) -> tuple[int, ...]:
    return () if isinstance(value, Number) else tuple(np.shape(value))
