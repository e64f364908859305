"""Run a recorded op again, to learn whether a NaN or Inf in its result is its own work.

A result borrows the user's memory, where a C++ or Triton kernel can write without any op.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tensorviz.core.warnings import quietly
from tensorviz.ops.call import Mask, Operand
from tensorviz.ops.rules.aten.replay import unobserved
from tensorviz.tracing.backends.pytorch.schemas import Schema
from tensorviz.tracing.backends.pytorch.values import TorchValue
from tensorviz.tracing.model.steps import Step
from tensorviz.tracing.model.values import Value

__all__ = ["unexplained"]


def unexplained(step: Step, schema: Schema, device: Any) -> list[Mask]:
    """Mark, in each output, the NaNs and Infs that the op does not give when it runs again."""
    random = torch.Tag.nondeterministic_seeded in schema.func.tags
    devices = [] if device.type == "cpu" else [device]
    with unobserved(), torch.no_grad(), torch.random.fork_rng(devices, device_type=device.type):
        finite: list[Mask] = []
        with quietly():  # The user has had them already.
            _Caught.apply(lambda: finite.extend(map(_finite, _run(step, schema, device))))
    marks = []
    for value, again in zip(step.outputs, finite, strict=True):
        bad = value.where("nan") | value.where("inf")
        marks.append(bad & (again.all() if random else again.reshape(value.shape)))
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

    def operand(position: int) -> Any:
        unread = position == 0 and schema.role == "replaces"
        return blank(step.inputs[0]) if unread else _thawed(step.inputs[position], device)

    args = _decode(step.args, operand)
    kwargs = {key: _decode(x, operand) for key, x in step.kwargs.items() if key != "generator"}
    kwargs |= zip(schema.outs, map(blank, step.outputs), strict=False)
    if schema.role == "creates":
        args[0] = blank(step.outputs[0])
    if schema.each:  # The step is one position of the op's lists.
        for i, argument in enumerate(schema.func._schema.arguments[: len(args)]):
            if isinstance(argument.type, torch.ListType):
                args[i] = [] if args[i] is None else [args[i]]
    return schema.results(schema.func(*args, **kwargs), schema.written(args, kwargs))


def _decode(x: Any, operand: Callable[[int], Any]) -> Any:
    if isinstance(x, list | tuple):
        return [_decode(item, operand) for item in x]
    return operand(x.position) if isinstance(x, Operand) else x


def _thawed(value: Value, device: Any) -> Any:
    numbers = np.array(value.load())
    if not isinstance(value, TorchValue):  # It is a Python number, or a sparse tensor in full.
        return torch.tensor(numbers, device=device) if numbers.ndim else numbers.item()
    if numbers.dtype.isbuiltin != 1:  # PyTorch takes no bfloat16 or float8 from NumPy.
        numbers = numbers.view(f"i{numbers.itemsize}")
    return torch.from_numpy(numbers).view(value.key[3]).to(device)
