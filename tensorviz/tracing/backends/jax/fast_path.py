"""Let a small eager op take JAX's fast path, once we know which primitive it runs.

Reaching the evaluator costs a trip through `jit`'s Python, which is most of such an op's time.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tensorviz.ops import Operand
from tensorviz.tracing.backends.jax.arrays import JaxArrays
from tensorviz.tracing.backends.jax.compat import ARRAY
from tensorviz.tracing.model import Location
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["Shortcut", "Shortcuts"]

Key = tuple[Any, ...]

_MOST = 2**12
# These are `jit`s of JAX's own, so the same types of operand always give the same primitive.
_JITTED = ("PjitFunction", "ufunc")
_BY_VALUE = ("numpy.getitem", "numpy.setitem", "numpy.not_equal")


class Shortcut(NamedTuple):
    """The one primitive that a call ran, on the call's own arguments in their order."""

    name: str
    params: Mapping[str, Any]
    held: tuple[Any, ...]  # the objects whose ids are in its key


class Shortcuts:
    def __init__(self, recorder: Recorder, arrays: JaxArrays) -> None:
        self.known: dict[Key, Shortcut | None] = {}
        self._recorder = recorder
        self._arrays = arrays

    def key(self, location: Location, op: Any, args: Sequence[Any]) -> Key | None:
        """Give a key for all that decides which primitive a call runs, if that is known."""
        if op in _BY_VALUE if type(op) is str else type(op).__name__ not in _JITTED:
            return None
        ids = [*map(id, args)]
        key: list[Any] = [
            location,
            id(op),
            *map(ids.index, ids),
        ]  # `x * x` tells nothing of `x * y`.
        for x in args:
            if type(x) is ARRAY:
                key.append(id(x.aval))
            elif type(x) is int or (type(x) is float and x - x == 0):
                # A very large or small number may not fit the dtype, so its value is part of the
                # key.
                key.append(type(x) if 2**-9 <= abs(x) <= 2**7 else (type(x), x))
            else:
                return None
        return tuple(key)

    def learn(self, key: Key, op: Any, args: Sequence[Any], first: int, result: Any) -> None:
        """Note which primitive a call ran. `first` is the number of steps before the call."""
        if len(self.known) > _MOST:
            self.known.clear()
        history, current = self._recorder.history, self._arrays.current
        step = history.maker(value) if (value := current(result)) else None
        self.known[key] = None
        if (
            step is not None
            and step.context.framework == "jax"
            and (step.number, len(history), step.module) == (first, first + 1, "")
            and (step.file, step.line, step.phase) == (key[0].file, key[0].line, "forward")
            and step.name != "jax.ne"
            and len(step.args) == len(args)
            and all(
                step.inputs[given.position] is current(x)
                if isinstance(given, Operand)
                else type(x) is not ARRAY and given == x
                for given, x in zip(step.args, args, strict=True)
            )
        ):
            avals = (getattr(x, "aval", None) for x in args)
            self.known[key] = Shortcut(step.name, step.kwargs, (op, *avals))
