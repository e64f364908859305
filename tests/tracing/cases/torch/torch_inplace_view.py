"""Fill a scratch buffer row by row and rescale each row in place."""

import torch


def run():
    signals = torch.tensor([[1.0, 3.0, 2.0], [4.0, 4.0, 4.0], [0.0, 5.0, 1.0]])
    buffer = torch.empty(3, 3).fill_(float("nan"))
    for i in range(3):
        row = buffer[i]
        row.copy_(signals[i] - signals[i].min())
        peak = row.max()
        row.div_(peak)
    return buffer.sum(dim=0)


EXPECT = {
    "line": 13,
    "op": ["div_", "div"],
    "kind": "nan",
    "root_line": None,
    "phase": "forward",
    "decoy": True,
}
