"""Find where an interpolating op carries NaNs, by running it. Only these rules need PyTorch."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorviz.core.errors import MissingRuleError
from tensorviz.ops import Unsure
from tensorviz.ops.call import Mask
from tensorviz.ops.families import Family, Shape

__all__ = ["Probed", "aten_op"]

Linear = Callable[[NDArray[Any]], NDArray[Any]]


def aten_op(name: str) -> Callable[..., NDArray[Any]]:
    """Give a function that runs an ATen op on arrays, and gives its first result."""
    try:
        import torch
    except ImportError:
        raise MissingRuleError(f"aten.{name}", "PyTorch") from None

    def run(*args: Any) -> NDArray[Any]:
        given = [torch.from_numpy(x.copy()) if isinstance(x, np.ndarray) else x for x in args]
        try:
            result = getattr(torch.ops.aten, name)(*given)
        except RuntimeError as error:
            raise Unsure(f"Cannot run {name} again.") from error
        return np.asarray(result[0] if isinstance(result, tuple) else result)

    def unobserved(*args: Any) -> NDArray[Any]:
        # Modes, transforms and autocast are per thread, so none of the user's sees a new one.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(run, *args).result()

    return unobserved


class Probed(Family):
    """A linear op, known by where it and its transpose carry planted NaNs."""

    def __init__(self, shape: Shape, result: Shape, op: Linear, transpose: Linear) -> None:
        self.shapes, self.shape = (shape,), result
        self._op, self._transpose = op, transpose

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        return np.zeros(self.shape, bool) if marked[0] is None else _carry(self._op, marked[0])

    def backward(self, marked: Mask) -> list[Mask | None]:
        return [_carry(self._transpose, marked)]


def _carry(op: Linear, marked: Mask) -> Mask:
    return np.asarray(np.isnan(op(np.where(marked, np.float32("nan"), np.float32(0)))))
