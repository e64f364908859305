"""One Adam step on half-precision weights, one of which sees a zero input."""

import torch


def run():
    weight = torch.nn.Parameter(torch.tensor([0.5, -0.25, 1.0], dtype=torch.float16))
    optimiser = torch.optim.Adam([weight], lr=0.01)
    x = torch.tensor([1.0, 0.0, 2.0], dtype=torch.float16)
    error = (weight * x).sum() - 1.0
    loss = error * error
    loss.backward()
    optimiser.step()
    return weight.detach()


EXPECT = {
    "line": 13,
    "op": ["addcdiv_", "addcdiv", "_foreach_addcdiv_", "step"],
    "kind": "nan",
    "root_line": None,
    "phase": "forward",
    "decoy": False,
}
