"""Masked squared error against sea temperatures that are absent over land."""

import torch


def run():
    target = torch.tensor([[14.0, 15.5], [float("nan"), 13.0]])
    pred = torch.full((2, 2), 14.5, requires_grad=True)
    sea = torch.isfinite(target).float()
    error = (pred - target) ** 2
    kept = error * sea
    return kept.sum() / sea.sum()


EXPECT = {
    "line": 7,
    "op": ["tensor", "input", "lift_fresh"],
    "kind": "nan",
    "root_line": None,
    "phase": "forward",
    "decoy": False,
}
