"""Attention pooling over a padded batch that holds an empty sequence."""

import torch


def run():
    torch.manual_seed(0)
    tokens = torch.randn(3, 4, 5)
    query = torch.randn(5, requires_grad=True)
    lengths = torch.tensor([4, 2, 0])
    padding = torch.arange(4) >= lengths[:, None]
    scores = tokens @ query
    masked = scores.masked_fill(padding, float("-inf"))
    weights = torch.softmax(masked, dim=1)
    return (weights[:, :, None] * tokens).sum(dim=1)


EXPECT = {
    "line": 14,
    "op": ["softmax", "_softmax"],
    "kind": "nan",
    "root_line": 13,
    "phase": "forward",
    "decoy": False,
}
