"""Half-precision causal attention with one very large token."""

import torch


def run():
    x = torch.tensor(
        [[1.0, 2.0], [200.0, 190.0], [0.5, -1.0]], dtype=torch.float16, requires_grad=True
    )
    mask = torch.full((3, 3), float("-inf"), dtype=torch.float16).triu(1)
    scores = x @ x.T
    scaled = scores * 0.7
    masked = scaled + mask
    weights = torch.softmax(masked, dim=1)
    return weights @ x


EXPECT = {
    "line": 14,
    "op": ["softmax", "_softmax"],
    "kind": "nan",
    "root_line": 11,
    "phase": "forward",
    "decoy": True,
}
