"""Gradient through ordinary causal self-attention."""

import torch


def run():
    torch.manual_seed(0)
    x = torch.randn(4, 3, requires_grad=True)
    future = torch.ones(4, 4, dtype=torch.bool).triu(1)
    scores = (x @ x.T).masked_fill(future, float("-inf"))
    weights = torch.softmax(scores, dim=1)
    (weights @ x).square().mean().backward()
    return x.grad


EXPECT = None
