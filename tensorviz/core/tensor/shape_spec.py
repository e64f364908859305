"""Patterns for shapes, such as `"batch 3 h w"`."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorviz.core.errors import BadTypeError, BadValueError

__all__ = ["ShapeSpec"]


@dataclass(frozen=True)
class ShapeSpec:
    """Lengths, names that stand for one length each, `_` for any axis and `...` for any axes."""

    words: tuple[str, ...]

    @classmethod
    def parse(cls, spec: str | Sequence[int | str | None]) -> "ShapeSpec":
        """Read a string, or a sequence in which `None` is any axis."""
        if isinstance(spec, str):
            words = spec.replace(",", " ").split()
        elif isinstance(spec, tuple | list):
            words = ["_" if w is None else "..." if w is ... else str(w) for w in spec]
        else:
            raise BadTypeError(f"Cannot expect the shape {spec!r}: write it as 'batch 3 h w'.")
        known = all(word.isdecimal() or word.isidentifier() or word == "..." for word in words)
        if not known or words.count("...") > 1:
            raise BadValueError(
                f"Cannot expect the shape {spec!r}: give lengths, names, '_' and at most one '...'."
            )
        return cls(tuple(words))

    def __str__(self) -> str:
        return repr(" ".join(self.words))

    def mismatch(self, shape: tuple[int, ...]) -> str | None:
        """Say how `shape` differs, if it does."""
        words = list(self.words)
        if "..." in words:
            gap = words.index("...")
            words[gap : gap + 1] = "_" * (len(shape) - len(words) + 1)
        if len(words) != len(shape):
            least = "at least " if "..." in self.words else ""
            return f"its rank is {len(shape)}, not {least}{len(words)}"
        bound: dict[str, int] = {}
        for axis, (word, length) in enumerate(zip(words, shape, strict=True)):
            if word.isdecimal() and length != int(word):
                return f"axis {axis} has length {length}, not {word}"
            first = bound.setdefault(word, axis)
            if word != "_" and shape[first] != length:
                binding = f"axis {first} made {word} = {shape[first]}"
                return f"axis {axis} has length {length}, but {binding}"
        return None
