"""The one registry, for built-in rules and users' ops alike."""

from collections.abc import Callable
from difflib import get_close_matches

from tensorviz.core.errors import BadTypeError, BadValueError, TensorvizError
from tensorviz.ops.op import Hook, Op

__all__ = ["UnknownOpError", "find", "lookup", "meaning", "register", "registered", "rule"]

_OPS: dict[str, Op] = {}
_BUILT_IN: set[str] = set()


class UnknownOpError(TensorvizError, KeyError, ValueError):
    """No op is registered under that name and version."""

    __str__ = Exception.__str__  # KeyError would quote the sentence


def register(op: Op) -> Op:
    """Add an op to the registry, so that traces follow values through it, and return it.

    Registering a name and version again replaces the op, as re-running a cell should. A built-in
    rule cannot be replaced.

    Examples
    --------
    >>> register(Op("halve", invoke=lambda state, x: x / 2))
    Op('halve', version=1)
    """
    if not isinstance(op, Op):
        raise BadTypeError(
            f"Cannot register a {type(op).__name__}. Pass an Op, as in Op('name', invoke=...)."
        )
    if op.key in _BUILT_IN:
        raise BadValueError(f"Cannot replace the built-in op {op.key}. Choose another name.")
    _OPS[op.key] = op
    return op


def lookup(name: str, version: int | None = None) -> Op:
    """Return a registered op, in its highest version unless one is given.

    NumPy's ops may be named without their prefix.

    Examples
    --------
    >>> lookup("matmul")
    Op('numpy.matmul', version=1)
    """
    if not isinstance(name, str):
        raise BadTypeError(f"Cannot look up {name!r}. Pass the op's name as a string.")
    versions = _versions(name) or _versions(f"numpy.{name}")
    if not versions:
        close = get_close_matches(name, {op.name for op in _OPS.values()}, n=1)
        advice = f"Did you mean {close[0]!r}?" if close else "Add it with tv.ops.register(Op(...))."
        raise UnknownOpError(f"No op is registered as {name!r}. {advice}")
    if version is not None and version not in versions:
        raise UnknownOpError(
            f"Op {name!r} has no version {version!r}. Choose from {sorted(versions)}."
        )
    return versions[max(versions) if version is None else version]


def registered() -> list[Op]:
    """Return every registered op."""
    return list(_OPS.values())


def find(key: str) -> Op | None:
    """Return the op that a trace calls `key`. Ufuncs without an entry share one."""
    return _OPS.get(key) or (_OPS.get(_family_key(key)) if key.startswith("ufunc.") else None)


def meaning(key: str) -> str:
    """Return what an op does, in a word that is the same for every framework."""
    op = _OPS.get(key)
    return (op and op.meaning) or key.rpartition(".")[2]


def rule[R: Hook](*names: str, meaning: str | None = None, reads: bool = False) -> Callable[[R], R]:
    """Register the decorated function as the built-in rule of each named op."""

    def add(relate: R) -> R:
        for name in names:
            _OPS[name] = Op(name, relate=relate, meaning=meaning, reads=reads)
            _BUILT_IN.add(name)
        return relate

    return add


def _versions(name: str) -> dict[int, Op]:
    return {op.version: op for op in _OPS.values() if op.name == name}


def _family_key(key: str) -> str:
    """Turn `ufunc.NAME` and `ufunc.NAME.METHOD` into `ufunc.*` and `ufunc.*.METHOD`."""
    return ".".join(["ufunc", "*", *key.split(".")[2:]])
