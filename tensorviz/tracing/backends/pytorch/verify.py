"""Run a recorded op again, to check that it really made a NaN or Inf in its result.

A result borrows the user's memory, where a C++ or Triton kernel can write without any op.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tensorviz.core.warnings import quietly
from tensorviz.ops.arguments import map_leaves
from tensorviz.ops.call import Mask, Operand
from tensorviz.tracing.backends.pytorch.compat import signature_of, unobserved
from tensorviz.tracing.backends.pytorch.schemas import Schema
from tensorviz.tracing.backends.pytorch.values import TorchValue
from tensorviz.tracing.model import Bits, Step, Value

__all__ = ["Verifier"]


class Verifier:
    def __init__(self) -> None:
        self.ops: dict[int, tuple[Schema, Any]] = {}  # by serial, each step's op and device

    def __call__(self, step: Step) -> list[Bits] | None:
        """Mark, in each output, the NaNs and Infs that the op does not give when it runs again."""
        if step.serial not in self.ops:  # It only takes in outside data.
            return []
        try:
            return _unexplained(step, *self.ops[step.serial])
        except Exception:  # A kernel may raise anything, and the user's code must go on.
            return None


def _unexplained(step: Step, schema: Schema, device: Any) -> list[Bits]:
    random = torch.Tag.nondeterministic_seeded in schema.func.tags
    devices = [] if device.type == "cpu" else [device]
    with unobserved(), torch.no_grad(), torch.random.fork_rng(devices, device_type=device.type):
        finite: list[Mask] = []
        with quietly():  # The user has had the op's warnings already.
            _Caught.apply(lambda: finite.extend(map(_finite, _run(step, schema, device))))
    marks = []
    for value, again in zip(step.outputs, finite, strict=True):
        bad = value.where("nan") | value.where("inf")
        marks.append(
            Bits.of(np.asarray(bad & (again.all() if random else again.reshape(value.shape))))
        )
    return marks


class _Caught(torch.autograd.Function):  # type: ignore[misc]
    """Under `apply`, a kernel's warnings become Python's. Under a bare op, they go to stderr."""

    @staticmethod
    def forward(context: Any, work: Callable[[], None]) -> None:
        work()


def _finite(tensor: Any) -> Mask:
    return np.asarray(tensor.isfinite().cpu())


def _run(step: Step, schema: Schema, device: Any) -> list[Any]:
    def blank(value: Any) -> Any:
        return torch.zeros(value.shape, dtype=value.key[3], device=device)

    def operand(x: Any) -> Any:
        if not isinstance(x, Operand):
            return x
        unread = x.position == 0 and schema.role == "replaces"
        return blank(step.inputs[0]) if unread else _as_tensor(step.inputs[x.position], device)

    args = map_leaves(operand, list(step.args))
    kwargs = {key: map_leaves(operand, x) for key, x in step.kwargs.items() if key != "generator"}
    kwargs |= zip(schema.outs, map(blank, step.outputs), strict=False)
    if schema.role == "creates":
        args[0] = blank(step.outputs[0])
    if schema.each:  # The step is one position of the op's lists.
        for i, argument in enumerate(signature_of(schema.func).arguments[: len(args)]):
            if isinstance(argument.type, torch.ListType):
                args[i] = [] if args[i] is None else [args[i]]
    return schema.results(schema.func(*args, **kwargs), schema.written(args, kwargs))


def _as_tensor(value: Value, device: Any) -> Any:
    numbers = np.array(value.load())
    if not isinstance(value, TorchValue):  # It is a Python number, or a sparse tensor in full.
        return torch.tensor(numbers, device=device) if numbers.ndim else numbers.item()
    if numbers.dtype.isbuiltin != 1:  # PyTorch takes no bfloat16 or float8 from NumPy.
        numbers = numbers.view(f"i{numbers.itemsize}")
    tensor = torch.from_numpy(numbers).view(value.key[3])
    # A device's kernel may read an operand on the host, as attention does its random seed.
    on_host = value.unscanned is None
    return tensor if on_host else tensor.to(device)
