"""`summary`, `locate` and `compare`, beside the tools that people use for the same jobs."""

from functools import partial

import numpy as np
import torch
from lovely_numpy import lo
from lovely_tensors import lovely

import tensorviz as tv
from benchmarks.harness import bare_read, heading, race

SIDE = 4096


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def with_nans(x: np.ndarray, share: float) -> np.ndarray:
    return np.where(np.random.default_rng(1).random(x.shape) < share, np.float32(np.nan), x)


def race_summary(name: str, x: np.ndarray | torch.Tensor, target: float) -> None:
    tensor = torch.as_tensor(x)
    peers = {"lovely-tensors": lambda: str(lovely(tensor))}
    bare = None
    if isinstance(x, np.ndarray):
        peers["lovely-numpy"] = lambda: str(lo(x))
        bare = bare_read(x) if x.size > 2**20 else None
    race(name, lambda: str(tv.summary(x)), peers, target, bare=bare)


def summaries() -> None:
    heading("str(summary), 64M elements")
    x = noise(2 * SIDE, 2 * SIDE)
    peers = {"lovely-numpy": lambda: str(lo(x))}
    race("float32", lambda: str(tv.summary(x)), peers, 8, bare=bare_read(x))

    heading("str(summary), 16M elements")
    square = noise(SIDE, SIDE)
    cases = {
        "float32": lambda: square,
        "float64": lambda: square.astype(np.float64),
        "float16": lambda: square.astype(np.float16),
        "bfloat16": lambda: torch.from_numpy(square).bfloat16(),
        "int32": lambda: (square * 1000).astype(np.int32),
        "uint8": lambda: np.abs(square * 40).astype(np.uint8),
        "bool": lambda: square > 0,
        "transposed": lambda: square.T,
        "strided": lambda: x[:SIDE, ::2],
        "N x 3": lambda: noise(SIDE * SIDE // 3, 3),
        "half NaN": lambda: with_nans(square, 0.5),
        "all zero": lambda: square * 0,
    }
    for name, make in cases.items():
        race_summary(name, make(), 5)

    heading("str(summary), 1,000 elements")
    small = noise(1000)
    race("float32", lambda: str(tv.summary(small)), {"lovely-numpy": lambda: str(lo(small))}, 2)


def locations() -> None:
    heading("locate, 16M float32")
    for shape in [(SIDE, SIDE), (SIDE * SIDE,), (16, 16, 256, 256)]:
        for hits, share in {"sparse": 1e-6, "1%": 0.01, "dense": 0.5}.items():
            x = with_nans(noise(*shape), share)
            peers = {"argwhere": lambda x=x: np.argwhere(np.isnan(x))}
            name = f"{hits}, {len(shape)}-D"
            race(name, partial(tv.locate, x, "nan"), peers, 3, bare=bare_read(x))


def comparisons() -> None:
    heading("compare, 16M elements")
    for dtype in (np.float32, np.float64):
        a = noise(SIDE, SIDE).astype(dtype)
        b = a * (1 + 2 * np.finfo(dtype).eps)
        s, t = torch.from_numpy(a), torch.from_numpy(b)
        peers = {
            "allclose": partial(np.allclose, a, b),
            "assert_close": partial(torch.testing.assert_close, s, t),
        }
        race(f"{a.dtype}, close", partial(tv.compare, a, b), peers, 5, bare=bare_read(a, b))
        b[::97, ::89] += 1
        peers = {"allclose": partial(np.allclose, a, b)}
        race(f"{a.dtype}, different", partial(tv.compare, a, b), peers, 5, bare=bare_read(a, b))
    a = noise(SIDE, SIDE)
    holed = with_nans(a, 0.5)
    pairs = {
        "all different": (a, a + 1),
        "half NaN in both": (holed, holed.copy()),
        "C against Fortran": (a, np.asfortranarray(a)),
    }
    for name, pair in pairs.items():
        peers = {"allclose": partial(np.allclose, *pair, equal_nan=True)}
        race(f"float32, {name}", partial(tv.compare, *pair), peers, 5, bare=bare_read(*pair))


def main() -> None:
    summaries()
    locations()
    comparisons()
