"""Python's built-ins and the `math` module."""

import math
from typing import Any

import numpy as np

from tensorviz.ops.families import Everything, Indexing, Reduction
from tensorviz.ops.registry import rule
from tensorviz.ops.rules.numpy.helpers import functions, name_of
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring

_NUMPY_NAMES = {
    "acos": "arccos",
    "acosh": "arccosh",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "atan": "arctan",
    "atan2": "arctan2",
    "atanh": "arctanh",
    "dist": "norm",
    "fsum": "sum",
    "pow": "power",
    "sumprod": "matmul",
}


def _all_arguments(site: Site, *args: Any, **options: Any) -> Wiring:
    numbers = (*args, *options.values())
    if name_of(site) == "copysign":
        numbers = numbers[:1]
    if not any(site.shape_of(number) for number in numbers):
        return site.elementwise(*numbers)
    return site.wire(Everything([site.shape_of(n) for n in numbers], site.shape), *numbers)


for _name, _function in vars(math).items():
    if callable(_function) and not _name.startswith("_"):
        rule(f"math.{_name}", meaning=_NUMPY_NAMES.get(_name))(_all_arguments)


@rule("builtins.abs", meaning="absolute")
@rule("builtins.pow", meaning="power")
@rule("builtins.divmod")
def _elementwise(site: Site, *numbers: Any) -> Wiring:
    return site.elementwise(*numbers)


@rule("builtins.round")
def _round(site: Site, number: Any, ndigits: Any = None) -> Wiring:
    return site.elementwise(number)


@rule("builtins.sum")
def _sum(site: Site, iterable: Any, start: Any = 0) -> Wiring:
    if isinstance(iterable, list | tuple):
        return site.elementwise(*iterable, start)
    return site.wire(Reduction(site.shape_of(iterable), 0), iterable) | site.elementwise(start)


@rule(*functions("any all", "builtins"))
def _truth(site: Site, iterable: Any) -> Wiring:
    return site.wire(Reduction(site.shape_of(iterable)), iterable)


@rule(*functions("min max", "builtins"), reads=True)
def _extreme(site: Site, *args: Any, default: Any = None) -> Wiring:
    # These compare in order and return one of the items, so only a NaN in first place survives.
    items = args[0] if len(args) == 1 else args
    values = site.array(items).reshape(site.shape_of(items)[0]).tolist()
    if not values:
        return site.elementwise(default)
    pick = min if name_of(site) == "min" else max
    chosen = pick(range(len(values)), key=values.__getitem__)
    if isinstance(items, list | tuple):
        return site.elementwise(items[chosen])
    return site.wire(Indexing(site.shape_of(items), chosen), items)


@rule("builtins.sorted", meaning="sort", reads=True)
def _sorted(site: Site, iterable: Any, *, reverse: Any = False) -> Wiring:
    values = site.array(iterable).tolist()
    order = sorted(range(len(values)), key=values.__getitem__, reverse=reverse)
    return site.wire(Indexing(site.shape_of(iterable), np.array(order, np.int64)), iterable)
