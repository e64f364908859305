"""Gradient of a hand-written ELU-like activation."""

import torch


def run():
    x = torch.tensor([-2.0, 0.5, 120.0, -0.1], requires_grad=True)
    curved = torch.exp(x)
    straight = x + 1.0
    y = torch.where(x < 0, curved, straight)
    y.sum().backward()
    return x.grad


EXPECT = {
    "line": 8,
    "op": ["exp", "ExpBackward0", "mul"],
    "kind": "nan",
    "root_line": 8,
    "phase": "backward",
    "decoy": False,
}
