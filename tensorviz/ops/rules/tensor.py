"""The rules for the methods that `Tensor` adds to NumPy's. Importing registers them."""

from typing import Any

import numpy as np

from tensorviz.ops.registry import rule
from tensorviz.ops.rules.numpy.helpers import functions
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring


def _named(methods: str) -> list[str]:
    return functions(methods, "tensorviz.Tensor")


def _with_in_place(method: str) -> list[str]:
    return _named(f"{method} {method}_")


@rule(*_with_in_place("div"), meaning="divide")
@rule(*_with_in_place("greater_than_mask"), meaning="greater")
@rule(*_with_in_place("greater_than_or_equal_mask"), meaning="greater_equal")
@rule(*_with_in_place("less_than_mask"), meaning="less")
@rule(*_with_in_place("less_than_or_equal_mask"), meaning="less_equal")
def _binary(site: Site, tensor: Any, other: Any) -> Wiring:
    return site.elementwise(tensor, other)


@rule(*_with_in_place("apply"), meaning="apply")
def _apply(site: Site, tensor: Any, function: Any) -> Wiring:
    return site.elementwise(tensor)


@rule(*_with_in_place("set_with_mask"), meaning="where")
def _set_with_mask(site: Site, tensor: Any, mask: Any, value: Any) -> Wiring:
    chosen = site.mask(mask)
    return site.elementwise(value, tensor, gates=[chosen, np.asarray(~chosen)])


@rule(*_named("slice"), meaning="take")
def _slice(site: Site, tensor: Any, axis: Any, index: Any) -> Wiring:
    axis, index = site.value((axis, index))
    return site.move(lambda positions: np.take(positions, index, axis), tensor)


@rule(*_named("diag"))
def _diag(site: Site, tensor: Any) -> Wiring:
    return site.move(np.diag, tensor)


@rule(*_named("copy_to"), meaning="cast")
def _copy_to(site: Site, tensor: Any, target: Any) -> Wiring:
    return site.elementwise(tensor)


@rule(*_named("read_to"), meaning="cast")
def _read_to(site: Site, tensor: Any, buffer: Any) -> Wiring:
    def overwrite(values: Any, old: Any) -> Any:
        return np.concatenate([values.ravel(), old.ravel()[values.size :]]).reshape(old.shape)

    return site.move(overwrite, tensor, buffer)


@rule(*_named("write_from"), meaning="cast")
def _write_from(site: Site, tensor: Any, buffer: Any) -> Wiring:
    return site.move(lambda elements: np.resize(elements, site.shape), buffer)
