"""Mean intersection-over-union, weighted by recall, from a confusion matrix."""

import numpy as np


def run():
    confusion = np.array([[8.0, 1.0, 0.0], [2.0, 6.0, 0.0], [0.0, 0.0, 0.0]])
    hits = np.diag(confusion)
    support = confusion.sum(axis=1)
    ratio = hits / support
    recall = np.where(support > 0, ratio, 0.0)
    union = support + confusion.sum(axis=0) - hits
    scores = []
    for k in range(len(hits)):
        iou = hits[k] / union[k]
        scores.append(float(iou))
    per_class = np.asarray(scores)
    weighted = np.array(per_class, dtype=np.float32) * recall
    return weighted.mean()


EXPECT = {
    "line": 15,
    "op": ["divide", "true_divide", "scalar divide"],
    "kind": "nan",
    "root_line": None,
    "phase": "forward",
    "decoy": True,
}
