"""Find what an op does with positions by running it on them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tensorviz.ops.call import Mask, Operand
from tensorviz.ops.families import Family, Shape
from tensorviz.ops.rules.aten.helpers import name_of
from tensorviz.ops.site import Site, Unsure
from tensorviz.ops.wiring import Wiring

__all__ = ["Probed", "replay", "run", "unobserved"]

Linear = Callable[[NDArray[Any]], NDArray[Any]]


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Run our own ops where no mode, transform, autocast or autograd graph of the user's sees."""
    with (
        torch._C._DisableTorchDispatch(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableFuncTorch(),
        torch._C._DisableAutocast(),
    ):
        yield


def run(name: str, *args: Any, output: int = 0, **kwargs: Any) -> NDArray[Any]:
    """Run an ATen op on arrays, and give one of its results."""
    try:
        with unobserved():
            keywords = {key: _to_torch(x) for key, x in kwargs.items()}
            result = getattr(torch.ops.aten, name)(*map(_to_torch, args), **keywords)
            chosen = result[output] if isinstance(result, list | tuple) else result
            return np.asarray(np.from_dlpack(chosen))
    except RuntimeError as error:
        raise Unsure(f"Cannot run {name} again.") from error


def replay(site: Site, *slots: int) -> Wiring:
    """Wire an op that only moves the arguments at these positions. A constant may be one."""
    args = site.call.args
    slots = tuple([slot for slot in slots if slot < len(args)])
    settings = [None if i in slots else _loaded(site, x) for i, x in enumerate(args)]

    def move(*positions: Any) -> NDArray[Any]:
        given = list(settings)
        for slot, numbered in zip(slots, positions, strict=True):
            constant = not isinstance(args[slot], Operand | list)
            given[slot] = float(numbered) if constant else _as_floats(numbered)
        return run(name_of(site), *given, output=site.output, **site.call.kwargs)

    return site.move(move, *(args[slot] for slot in slots))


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


def _loaded(site: Site, x: Any) -> Any:
    if isinstance(x, list):
        return [_loaded(site, item) for item in x]
    return site.array(x) if isinstance(x, Operand) else x


def _as_floats(numbered: Any) -> Any:
    """Some ops take no integers. A float64 holds any position exactly."""
    return [*map(_as_floats, numbered)] if isinstance(numbered, list) else numbered.astype(float)


def _to_torch(x: Any) -> Any:
    if isinstance(x, list):
        return [_to_torch(item) for item in x]
    return torch.from_numpy(np.array(x, order="C")) if isinstance(x, np.ndarray) else x
