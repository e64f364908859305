"""Ufuncs, with `out=` and `where=`, and their methods."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tensorviz.core.errors import NotKeptError
from tensorviz.ops.call import Mask, Operand
from tensorviz.ops.families import Composed, Contraction, Elementwise, Scan, Scatter, Spans
from tensorviz.ops.families.base import axes_of
from tensorviz.ops.registry import meaning, rule
from tensorviz.ops.rules.numpy.helpers import name_of
from tensorviz.ops.rules.numpy.reductions import fold, skips_nan, wire_chosen
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring

__all__ = ["apply"]

# What `reduce` and `accumulate` of a ufunc are called elsewhere.
_REDUCED = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


def apply(
    site: Site,
    operands: tuple[Any, ...],
    out: Any = None,
    where: Any = True,
    gates: list[Mask | None] | None = None,
) -> Wiring:
    """Wire an elementwise op. What `out` held before survives only where `where` is false."""
    if where is True:
        return site.elementwise(*operands, gates=gates)
    on = site.mask(where)
    gates = [on if gate is None else on & gate for gate in gates or [None] * len(operands)]
    written = site.elementwise(*operands, gates=gates)
    old = out[site.output] if isinstance(out, tuple) else out
    return written if old is None else written | site.elementwise(old, gates=[np.asarray(~on)])


def _call(
    count: int | None, site: Site, *args: Any, out: Any = None, where: Any = True, **options: Any
) -> Wiring | None:
    if "axes" in options or "axis" in options:
        return None
    name = name_of(site)
    # Only `nin` tells whether another package's ufunc was given its `out` by position.
    special = getattr(sys.modules.get("scipy.special"), name, None)
    operands = args[: count or getattr(special, "nin", None)]
    gates = _GATES[name](site, *operands) if name in _GATES else None
    return apply(site, operands, args[len(operands) :] or out, where, gates)


def _skip_nan(site: Site, a: Any, b: Any) -> list[Mask | None]:
    first, second = site.where(a, "nan"), site.where(b, "nan")
    return [np.asarray(~first | second), np.asarray(~second | first)]


def _power(site: Site, base: Any, exponent: Any) -> list[Mask | None]:
    # x ** 0 and 1 ** x are 1 even for NaN.
    return [_differs(site, exponent, 0), _differs(site, base, 1)]


def _differs(site: Site, argument: Any, value: int) -> Mask | None:
    """Compare a constant or an integer tensor. The walk from a NaN is right without this gate."""
    if isinstance(argument, int | float):
        return None if argument != value else np.asarray(False)
    if isinstance(argument, Operand) and site.call.inputs[argument.position].dtype.kind not in "iu":
        return None
    with suppress(NotKeptError):
        gate = np.asarray(site.array(argument) != value)
        return None if gate.all() else gate
    return None


_GATES: dict[str, Callable[..., list[Mask | None]]] = {
    "fmax": _skip_nan,
    "fmin": _skip_nan,
    "power": _power,
    "pow": _power,
    "float_power": _power,
    "copysign": lambda site, size, sign: [None, np.asarray(False)],
    "heaviside": lambda site, x, at_zero: [None, np.asarray(site.array(x) == 0)],
}


def _reduce(site: Site, array: Any, axis: Any = 0, *rest: Any, **options: Any) -> Wiring:
    return fold(site, array, axis, *rest, **options)


def _accumulate(
    site: Site, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Wiring:
    return wire_chosen(
        site, Scan(site.shape_of(array), site.value(axis)), array, True, skips_nan(site)
    )


def _reduceat(
    site: Site, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Wiring:
    shape, starts = site.shape_of(array), site.array(indices).astype(np.int64)
    (along,) = axes_of(site.value(axis), len(shape))
    stops = np.maximum(np.append(starts[1:], shape[along]), starts + 1)
    return wire_chosen(site, Spans(shape, along, starts, stops), array, True, skips_nan(site))


def _outer(site: Site, a: Any, b: Any, *, out: Any = None, dtype: Any = None) -> Wiring:
    return site.wire(Contraction.tensordot(site.shape_of(a), site.shape_of(b), (), ()), a, b)


def _at(site: Site, a: Any, indices: Any, b: Any = None) -> Wiring:
    if b is None:
        return site.elementwise(a)
    targets = np.arange(prod(site.shape)).reshape(site.shape)[site.value(indices)]
    added = Composed(Scatter(targets, site.shape), [Elementwise([site.shape_of(b)], targets.shape)])
    old, given = site.elementwise(a), site.wire(added, b)
    # Causes read the slots in order, which matters for `a[i] / b` but not for a sum.
    return given | old if meaning(site.call.op) in _REDUCED.values() else old | given


def _register(op: str, name: str, count: int | None) -> None:
    """Register a ufunc of `count` inputs and its methods. `name` is the one that it goes by."""
    skips = name in ("fmax", "fmin")
    means = None if name == "*" else name
    rule(op, meaning=means, reads=name == "heaviside")(partial(_call, count))
    if name not in _GATES:
        rule(f"{op}.at", meaning=_REDUCED.get(name, means))(_at)
    if count == 1 or (name in _GATES and not skips):
        return
    reduced = _REDUCED.get(name, means)
    rule(f"{op}.reduce", meaning=reduced)(_reduce)
    rule(f"{op}.reduceat", meaning=reduced)(_reduceat)
    scanned = f"cum{reduced}" if name in _REDUCED else means
    rule(f"{op}.accumulate", meaning=scanned)(_accumulate)
    if not skips:
        rule(f"{op}.outer", meaning=means)(_outer)


for _alias, _ufunc in vars(np).items():
    if isinstance(_ufunc, np.ufunc) and _ufunc.signature is None:
        _register(f"numpy.{_alias}", _ufunc.__name__, _ufunc.nin)
_register("ufunc.*", "*", None)
