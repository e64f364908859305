"""`summary`, `locate` and `compare`, beside the tools that people use for the same jobs."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import torch
from lovely_numpy import lo
from lovely_tensors import lovely

import tensorviz as tv
from benchmarks.harness import bare_read, heading, race, report
from tensorviz.core.jit import start_numba
from tensorviz.core.sources.adapters import adapt

SIDE = 4096


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def with_nans(x: np.ndarray, share: float) -> np.ndarray:
    return np.where(np.random.default_rng(1).random(x.shape) < share, np.float32(np.nan), x)


def race_summary(name: str, x: np.ndarray | torch.Tensor, target: float) -> None:
    tensor = torch.as_tensor(x)
    peers = {"lovely-tensors": lambda: str(lovely(tensor))}
    if isinstance(x, np.ndarray):
        peers["lovely-numpy"] = lambda: str(lo(x))
    race(name, lambda: str(tv.summary(x)), peers, target, bare=bare_read(adapt(x).read()))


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
    peers = {"lovely-numpy": lambda: str(lo(small))}
    race("float32", lambda: str(tv.summary(small)), peers, 2, bare=small.max)


def locations() -> None:
    heading("locate, 16M elements, float32 unless named")
    for shape in [(SIDE, SIDE), (SIDE * SIDE,), (16, 16, 256, 256)]:
        for hits, share in {"sparse": 1e-6, "1%": 0.01, "dense": 0.5}.items():
            x = with_nans(noise(*shape), share)
            peers = {"argwhere": lambda x=x: np.argwhere(np.isnan(x))}
            name = f"{hits}, {len(shape)}-D"
            race(name, partial(tv.locate, x, "nan"), peers, 3, bare=bare_read(x))
    for dtype in (np.float16, np.float64):
        x = with_nans(noise(SIDE, SIDE), 1e-6).astype(dtype)
        peers = {"argwhere": lambda x=x: np.argwhere(np.isnan(x))}
        race(f"sparse, {x.dtype}", partial(tv.locate, x, "nan"), peers, 3, bare=bare_read(x))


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
    whole = (a * 1000).astype(np.int64)
    pairs = {
        "float32, all different": (a, a + 1),
        "float32, half NaN in both": (holed, holed.copy()),
        "float32, C against Fortran": (a, np.asfortranarray(a)),
        "float16 against float32": (a.astype(np.float16), a),
        "int64, equal": (whole, whole.copy()),
    }
    for name, pair in pairs.items():
        peers = {"allclose": partial(np.allclose, *pair, equal_nan=True)}
        race(name, partial(tv.compare, *pair), peers, 5, bare=bare_read(*pair))


COLD_START = """
import time
def lap(work):
    start = time.perf_counter()
    work()
    print(time.perf_counter() - start)
lap(lambda: __import__("numpy"))
lap(lambda: __import__("tensorviz"))
import numpy as np, tensorviz as tv
x = np.random.default_rng(0).standard_normal((4096, 4096), np.float32)
for _ in range(3):
    lap(lambda: str(tv.summary(x)))
"""


def cold_start() -> None:
    heading("A new process: importing NumPy, then tensorviz, then three summaries of 16M float32")
    with tempfile.TemporaryDirectory() as cache:
        # An installed package has its bytecode, whatever this environment says.
        settings = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}

        def laps(numba_cache: str) -> list[float]:
            environment = os.environ | settings | {"NUMBA_CACHE_DIR": f"{cache}/{numba_cache}"}
            output = subprocess.check_output([sys.executable, "-c", COLD_START], env=environment)
            return [float(lap) for lap in output.split()]

        laps("kept")
        for name, caches in {"no numba cache": "abc", "cached": ["kept"] * 3}.items():
            times = np.median([laps(folder) for folder in caches], axis=0)
            report(name, ", ".join(f"{seconds * 1e3:.0f} ms" for seconds in times))


def main() -> None:
    cold_start()
    start_numba()
    summaries()
    locations()
    comparisons()
