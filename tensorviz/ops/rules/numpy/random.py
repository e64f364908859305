"""Random draws. The generator is not recorded, so a shuffle is read off its result."""

from collections import defaultdict
from typing import Any

import numpy as np

from tensorviz.ops.call import Unsaved
from tensorviz.ops.families import Indexing
from tensorviz.ops.registry import rule
from tensorviz.ops.rules.numpy.helpers import functions, name_of
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring

_OWNERS = ("numpy.random", "numpy.random.Generator", "numpy.random.RandomState")


def _draws(names: str) -> list[str]:
    return [name for owner in _OWNERS for name in functions(names, owner)]


def _without_generator(args: tuple[Any, ...]) -> tuple[Any, ...]:
    generator = np.random.Generator | np.random.RandomState | Unsaved
    return args[1:] if args and isinstance(args[0], generator) else args


@rule(*_draws("random rand randn random_sample standard_normal integers randint"))
def _unparameterised(site: Site, *args: Any, **options: Any) -> Wiring:
    return site.nothing()


@rule(*_draws("normal uniform lognormal laplace logistic gumbel beta gamma binomial"))
def _two_parameters(site: Site, *args: Any, size: Any = None, **parameters: Any) -> Wiring:
    return site.elementwise(*_without_generator(args)[:2], *parameters.values())


@rule(*_draws("exponential poisson rayleigh chisquare standard_t"))
def _one_parameter(site: Site, *args: Any, size: Any = None, **parameters: Any) -> Wiring:
    return site.elementwise(*_without_generator(args)[:1], *parameters.values())


@rule(*_draws("shuffle permutation choice"), reads=True)
def _reorder(site: Site, *args: Any, axis: Any = 0, **options: Any) -> Wiring | None:
    x, *rest = _without_generator(args)
    shape = site.shape_of(x)
    if not shape:
        return site.nothing()
    if axis != 0 or len(rest) > (3 if name_of(site) == "choice" else 0):
        return None
    rows, result = site.array(x), site.call.outputs[0].load()
    places = defaultdict(list)
    for place, row in enumerate(rows):
        places[row.tobytes()].append(place)
    found = [places[row.tobytes()] for row in result.reshape(-1, *shape[1:])]
    # Equal rows cannot be told apart. Either will do, unless a guess could blame the wrong NaN.
    if any(not equal or (equal[1:] and not np.isfinite(rows[equal[0]]).all()) for equal in found):
        return None
    key = np.array([equal[0] for equal in found], np.int64)
    key = key.reshape(result.shape[: result.ndim - len(shape) + 1])
    return site.wire(Indexing(shape, key), x)
