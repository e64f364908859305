"""Which value each of the program's live objects holds."""

from collections.abc import Iterator
from typing import Any
from weakref import ref

from tensorviz.tracing.model import Value

__all__ = ["ValueTable"]


class ValueTable(dict[int, tuple[ref[Any], Value, int]]):
    """By an object's id: a weak reference to it, its value, and a number for the caller's use."""

    def current(self, x: object) -> Value | None:
        """Give the value last bound to this very object."""
        entry = self.get(id(x))
        return entry[1] if entry is not None and entry[0]() is x else None

    def bind(self, x: object, value: Value) -> None:
        self[id(x)] = (ref(x), value, -1)

    def forget(self, x: object) -> None:
        self.pop(id(x), None)

    def live(self) -> Iterator[tuple[Any, Value]]:
        """Give the objects that still exist, each with its value."""
        return ((x, value) for held, value, _ in list(self.values()) if (x := held()) is not None)

    def prune(self) -> list[Value]:
        """Forget the objects that are gone, and give the values of the rest."""
        for key in [key for key, entry in self.items() if entry[0]() is None]:
            del self[key]
        return [entry[1] for entry in self.values()]
