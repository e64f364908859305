"""Gradient of the mean distance between predicted and true corners."""

import torch


def run():
    pred = torch.tensor([[0.5, 1.0], [2.0, 3.0], [4.0, 4.5]], requires_grad=True)
    true = torch.tensor([[0.0, 1.5], [2.0, 3.0], [4.5, 4.0]])
    offset = pred - true
    squares = offset**2
    total = squares.sum(dim=1)
    dist = torch.sqrt(total)
    dist.mean().backward()
    return pred.grad


EXPECT = {
    "line": 10,
    "op": ["pow", "PowBackward0", "mul"],
    "kind": "nan",
    "root_line": 12,
    "phase": "backward",
    "decoy": False,
}
