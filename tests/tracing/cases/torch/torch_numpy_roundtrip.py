"""Prediction entropy, partly computed in NumPy and handed back to torch."""

import numpy as np
import torch


def run():
    logits = torch.tensor([[1.0, 2.0, 0.0], [150.0, 0.0, 149.0]])
    probs = torch.softmax(logits, dim=1)
    logs = torch.log(probs)
    p = np.asarray(probs)
    log_p = logs.numpy()
    terms = p * log_p
    entropy = torch.from_numpy(-terms.sum(axis=1))
    return entropy / 1.0986


EXPECT = {
    "line": 13,
    "op": ["multiply"],
    "kind": "nan",
    "root_line": 10,
    "phase": "forward",
    "decoy": False,
}
