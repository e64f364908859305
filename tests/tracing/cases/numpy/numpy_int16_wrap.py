"""Root-mean-square loudness of 16-bit audio blocks."""

import numpy as np


def run():
    blocks = np.array(
        [[10, -20, 30, -15], [200, -210, 190, -220], [50, 60, -40, 20]], dtype=np.int16
    )
    squares = blocks * blocks
    power = squares.mean(axis=1)
    rms = np.sqrt(power)
    return rms / 32768.0


EXPECT = {
    "line": 12,
    "op": ["sqrt"],
    "kind": "nan",
    "root_line": None,
    "phase": "forward",
    "decoy": False,
}
