"""The core library against the faster of NumPy and PyTorch."""

import numpy as np
import torch

import tensorviz as tv
from benchmarks.harness import bare_read, heading, race
from tensorviz.core.jit import start_numba

SIZE = 2**25


def main() -> None:
    start_numba()
    validators_and_fillers()
    matmul()
    apply()
    other_ops()


def validators_and_fillers() -> None:
    heading("32M float32")
    x, rng = np.ones(SIZE, np.float32), np.random.default_rng(0)
    t = torch.from_numpy(x)
    race(
        "NAN_CATCHER.validate",
        lambda: tv.validators.NAN_CATCHER.validate(x),
        {"NumPy": lambda: np.isnan(x).any(), "PyTorch": lambda: t.isnan().any()},
        bare=bare_read(x),
        target=2,
    )
    race(
        "Gaussian fill",
        lambda: tv.fillers.Gaussian().fill(x, seed=0),
        {"NumPy": lambda: rng.standard_normal(out=x, dtype=x.dtype), "PyTorch": t.normal_},
        target=5,
        seconds=2,
    )
    race(
        "Uniform fill",
        lambda: tv.fillers.Uniform().fill(x, seed=0),
        {"NumPy": lambda: rng.random(out=x, dtype=x.dtype), "PyTorch": t.uniform_},
        target=4,
        seconds=1,
    )


def matmul() -> None:
    heading("int32 matmul, 512 x 512, over the whole range")
    a, b = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 512, 512), np.int32)
    ours, theirs = tv.Tensor(a), (torch.from_numpy(a), torch.from_numpy(b))
    np.testing.assert_array_equal(ours @ b, a @ b)
    race("against NumPy", lambda: ours @ b, {"NumPy": lambda: a @ b}, target=20)
    race("against PyTorch", lambda: ours @ b, {"PyTorch": lambda: torch.mm(*theirs)}, target=1)


def apply() -> None:
    heading("apply on 10M elements")
    x = np.random.default_rng(0).random(10**7)

    def against_vectorize(name, function, values) -> None:
        peers = {"np.vectorize": lambda: np.vectorize(function)(values)}
        race(name, lambda: tv.Tensor(values).apply(function), peers, target=50)

    against_vectorize("v * v + 1, float64", lambda v: v * v + 1, x)
    against_vectorize("a Collatz step, int32", collatz_step, (x * 1000).astype(np.int32))


def collatz_step(n: int) -> int:
    return 3 * n + 1 if n % 2 else n // 2


def truncated(a: np.ndarray, b: np.ndarray | int) -> np.ndarray:
    """NumPy's quickest division toward zero. It is exact only up to 2**53."""
    return np.divide(a, b, out=np.empty_like(a), casting="unsafe")


def other_ops() -> None:
    heading("Other ops on 2048 x 4096, against NumPy. Those that NumPy runs should be 1x.")
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 2048, 4096), np.float32)
    n, m = rng.integers(-500, 500, (2, *x.shape), np.int32) | 1
    mask = x > 0.5

    def against_numpy(name, op, array, numpy_op=None) -> None:
        tensor = tv.Tensor(array, "row column")
        race(name, lambda: op(tensor), {"NumPy": lambda: (numpy_op or op)(array)}, seconds=0.3)

    against_numpy("a + b", lambda a: a + y, x)
    against_numpy("a * 2 + b - 1", lambda a: a * 2 + y - 1, x)
    against_numpy("a ** 2", lambda a: a**2, x)
    against_numpy("a ** 2, int32", lambda a: a**2, n)
    against_numpy("a ** 0.5", lambda a: a**0.5, x)
    against_numpy("a > b", lambda a: a > y, x)
    against_numpy("a += b", lambda a: a.__iadd__(y), x.copy())
    against_numpy("a **= 1.0", lambda a: a.__ipow__(1.0), x.copy())
    against_numpy("sum(axis=0)", lambda a: a.sum(axis=0), x)
    against_numpy("argmax", lambda a: a.argmax(), x)
    against_numpy("concatenate", lambda a: np.concatenate([a, y]), x)
    against_numpy("div by a tensor, int32", lambda a: a.div(m), n, lambda a: truncated(a, m))
    against_numpy("div by a number, int32", lambda a: a.div(7), n, lambda a: truncated(a, 7))
    against_numpy(
        "div by a number, int64", lambda a: a.div(7), n.astype(int), lambda a: truncated(a, 7)
    )
    against_numpy("div by a tensor, float32", lambda a: a.div(y + 1), x, lambda a: a / (y + 1))
    against_numpy(
        "greater_than_mask", lambda a: a.greater_than_mask(y), x, lambda a: (a > y).astype(a.dtype)
    )
    against_numpy(
        "set_with_mask", lambda a: a.set_with_mask(mask, 0), x, lambda a: np.where(mask, 0, a)
    )
    against_numpy(
        "set_with_mask_",
        lambda a: a.set_with_mask_(mask, 0),
        x.copy(),
        lambda a: a.__setitem__(mask, 0),
    )
    target = np.empty_like(x)
    against_numpy("copy_to", lambda a: a.copy_to(target), x, lambda a: np.copyto(target, a))
