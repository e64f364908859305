"""What a rule sees of a call, and how it gives its answer."""

from collections.abc import Callable, Iterator, Sequence
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.ops.arguments import leaves, loaded
from tensorviz.ops.call import Call, Mask, Operand
from tensorviz.ops.families import Composed, Elementwise, Family, Movement, Shape
from tensorviz.ops.held import Held
from tensorviz.ops.wiring import Part, Wiring

__all__ = ["Site", "Unsure"]


class Unsure(ValueError):
    """A rule cannot be sure about these arguments."""


class Site:
    """One output of one call.

    An argument is an `Operand`, a constant, or a nested list of them that stands for one array.
    """

    def __init__(self, call: Call, output: int = 0) -> None:
        self.call = call
        self.output = output
        self.shape = tuple(call.outputs[output].shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the output."""
        return self.call.outputs[self.output].dtype

    def shape_of(self, argument: Any) -> Shape:
        """Return the shape of an argument, which needs no values."""
        if isinstance(argument, Operand):
            return tuple(self.call.inputs[argument.position].shape)
        if isinstance(argument, list | tuple) and argument:
            return (len(argument), *self.shape_of(argument[0]))
        if argument is None or isinstance(argument, int | float | str | Number):
            return ()
        if isinstance(argument, list | tuple | range | np.ndarray | np.generic):
            return np.shape(argument)
        # An iterator or a foreign container may have held tensors that were not recorded.
        raise Unsure(f"Cannot see into a {type(argument).__name__}.")

    def value(self, argument: Any) -> Any:
        """Return an argument as it was passed, with every operand in it loaded."""
        return loaded(argument, self.call.inputs)

    def array(self, argument: Any) -> NDArray[Any]:
        """Return the values of an argument as an array."""
        return np.asarray(self.value(argument))

    def mask(self, argument: Any) -> Mask:
        """Return the truth of each element of an argument."""
        return self.array(argument).astype(bool, copy=False)

    def where(self, argument: Any, kind: str) -> Mask:
        """Mark an argument's `"nan"` or `"inf"` elements, which needs no other values."""
        if isinstance(argument, Operand):
            return self.call.inputs[argument.position].where(kind)
        if _holds_operands(argument):
            return np.array([self.where(item, kind) for item in argument])
        return Held(argument).where(kind)

    def wire(self, relation: Family, *arguments: Any) -> Wiring:
        """Fill each slot of a family with an argument."""
        if relation.shape != self.shape:
            raise Unsure(f"The rule gives shape {relation.shape}, but the op gave {self.shape}.")
        if any(map(_holds_operands, arguments)):
            makers = [
                self._movement(np.array, [a]) if _holds_operands(a) else None for a in arguments
            ]
            relation = Composed(relation, makers)
            arguments = tuple(_arrays(arguments))
        return Wiring(self.call, self.shape, [Part(relation, arguments)])

    def elementwise(self, *arguments: Any, gates: Sequence[Mask | None] | None = None) -> Wiring:
        """Wire arguments that broadcast to the output."""
        shapes = [self.shape_of(argument) for argument in arguments]
        for shape in shapes:
            if (
                shape
                and shape != self.shape
                and np.broadcast_shapes(shape, self.shape) != self.shape
            ):
                raise Unsure(f"Shape {shape} does not broadcast to {self.shape}.")
        return self.wire(Elementwise(shapes, self.shape, gates), *arguments)

    def move(self, move: Callable[..., Any], *arguments: Any) -> Wiring:
        """Wire an op that only moves data. `move` gets the arguments, filled with positions."""
        return self.wire(self._movement(move, arguments), *_arrays(arguments))

    def nothing(self) -> Wiring:
        """Say that no input feeds the output."""
        return Wiring(self.call, self.shape, [])

    def _movement(self, move: Callable[..., Any], arguments: Sequence[Any]) -> Movement:
        shapes = [self.shape_of(array) for array in _arrays(arguments)]
        return Movement(shapes, lambda *positions: move(*_refill(arguments, iter(positions))))


def _holds_operands(argument: Any) -> bool:
    return isinstance(argument, list | tuple) and any(
        isinstance(leaf, Operand) for leaf in leaves(argument)
    )


def _arrays(arguments: Sequence[Any]) -> Iterator[Any]:
    """Yield the operands, and the constants with each list of plain numbers kept whole."""
    for argument in arguments:
        if _holds_operands(argument):
            yield from _arrays(argument)
        else:
            yield argument


def _refill(arguments: Sequence[Any], arrays: Iterator[Any]) -> list[Any]:
    return [_refill(a, arrays) if _holds_operands(a) else next(arrays) for a in arguments]
