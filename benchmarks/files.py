"""A checkpoint's table, the command line, a Dask array's summary, and what a scan sends."""

import functools
import pickle
import subprocess
import sys
import tempfile
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import dask
import dask.array as da
import lovely_tensors
import numpy as np
import safetensors.torch
import torch

import tensorviz as tv
from benchmarks.harness import Work, heading, measure, race, report
from tensorviz.core.sources.adapters import adapt
from tensorviz.core.stats.hits import FEW, find
from tensorviz.core.stats.summary import measure as measure_block
from tensorviz.widgets.inspector.collection import Collection

WIDTH, LAYERS, VOCABULARY = 768, 6, 50257
PROJECTIONS = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
CHUNK = (32, 1024, 1024)
LOVELY_NUMPY = """
import sys, numpy, lovely_numpy
print(lovely_numpy.lovely(numpy.load(sys.argv[1])))
"""
LOVELY_TENSORS = """
import sys, lovely_tensors, safetensors.torch
for name, tensor in safetensors.torch.load_file(sys.argv[1]).items():
    print(name, lovely_tensors.lovely(tensor))
"""
SCRIPT = """
import numpy as np
x = np.random.default_rng(0).random(({side}, {side}))
for _ in range(20):
    x = np.tanh(x) + 1
x[0, 0] = 0
y = x / x
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _checkpoints(Path(folder))
        _many_tensors(Path(folder))
        _show_command(Path(folder))
        _trace_command(Path(folder))
    _dask()
    _bytes_sent()


def _checkpoints(folder: Path) -> None:
    heading("A table of DistilGPT2's shapes, from the page cache, against loading + lovely-tensors")
    shapes = {"wte": (VOCABULARY, WIDTH), "wpe": (1024, WIDTH)}
    for layer in range(LAYERS):
        for name, (rows, columns) in PROJECTIONS.items():
            shapes[f"{layer}.{name}.weight"] = (rows * WIDTH, columns * WIDTH)
            shapes[f"{layer}.{name}.bias"] = (columns * WIDTH,)
        shapes |= {f"{layer}.norm.{part}": (WIDTH,) for part in range(4)}
    weights = {name: torch.randn(shape) for name, shape in shapes.items()}
    weights["3.up.weight"][5, 7] = torch.nan
    for name, dtype, save, load in [
        (
            "float32.safetensors",
            torch.float32,
            safetensors.torch.save_file,
            safetensors.torch.load_file,
        ),
        (
            "bfloat16.safetensors",
            torch.bfloat16,
            safetensors.torch.save_file,
            safetensors.torch.load_file,
        ),
        ("float32.pt", torch.float32, torch.save, torch.load),
    ]:
        save({key: tensor.to(dtype) for key, tensor in weights.items()}, path := folder / name)
        peer = {"lovely": functools.partial(_lovely, load, path)}
        race(name, functools.partial(_table, path), peer, 5)
        path.unlink()


def _many_tensors(folder: Path) -> None:
    heading("A table of many 64 × 64 tensors, against loading + lovely-tensors")
    for count in (1000, 10_000):
        weights = {f"layer.{number}": torch.randn(64, 64) for number in range(count)}
        safetensors.torch.save_file(weights, path := folder / f"{count}.safetensors")
        table = functools.partial(_table, path)
        lovely = functools.partial(_lovely, safetensors.torch.load_file, path)
        # One turn each: at this size the peer takes too long for more.
        ours, theirs = _once(table), _once(lovely)
        tracemalloc.start()
        table()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        details = f"ours {ours:.3g} s and {peak / 2**20:.3g} MiB, lovely {theirs:.3g} s"
        report(f"{count:,} tensors", f"{theirs / ours:6.2f}x  target 5x  ({details})")


def _show_command(folder: Path) -> None:
    heading("tensorviz show FILE, start-up included, against a script with the lovely libraries")
    for name, size in {"1,000": 1000, "16M": 2**24, "160M": 10 * 2**24}.items():
        np.save(path := folder / "x.npy", np.random.default_rng(0).random(size, np.float32))
        peer = {"lovely": _python("-c", LOVELY_NUMPY, path)}
        race(f".npy, {name} float32", _python("-m", "tensorviz", "show", path), peer)
    path = folder / "1000.safetensors"
    peer = {"lovely": _python("-c", LOVELY_TENSORS, path)}
    race("1,000 tensors", _python("-m", "tensorviz", "show", path), peer)
    took = _once(_python("-m", "tensorviz", "show", folder / "10000.safetensors"))
    report("10,000 tensors", f"{took:.3g} s")


def _trace_command(folder: Path) -> None:
    heading("tensorviz trace SCRIPT.py, start-up and verdict included, against python SCRIPT.py")
    for side in (10, 2000):
        (path := folder / "script.py").write_text(SCRIPT.format(side=side))
        traced = _python("-m", "tensorviz", "trace", path, status=1)
        ours, plain = measure({"ours": traced, "plain": _python(path)}).values()
        details = f"ours {ours:.3g} s, plain {plain:.3g} s"
        report(f"40 ops on {side} × {side}", f"{ours / plain:6.2f}x the cost  ({details})")


def _table(path: Path) -> str:
    return Collection(tv.load(path)).describe(every=True)


def _lovely(load: Callable[[Path], dict[str, torch.Tensor]], path: Path) -> list[str]:
    return [str(lovely_tensors.lovely(tensor)) for tensor in load(path).values()]


def _python(*arguments: object, status: int = 0) -> Work:
    def run() -> None:
        done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True)
        assert done.returncode == status and b"Traceback" not in done.stderr, done.stderr

    return run


def _once(work: Work) -> float:
    return timeit.timeit(work, "gc.enable()", number=1)


def _dask() -> None:
    heading("summary of a Dask array in memory, against Dask's reductions in one compute")
    values = np.random.default_rng(0).standard_normal((2, *CHUNK), np.float32)
    values[0, 1, 2, 3] = np.nan
    x = da.from_array(values, (1, *CHUNK), name=False).persist()

    def reductions() -> object:
        finite = da.where(da.isfinite(x), x, np.nan)
        counts = [test.sum() for test in (da.isnan(x), x == np.inf, x == -np.inf, x == 0)]
        return dask.compute(
            *counts, *(f(finite) for f in (da.nanmin, da.nanmax, da.nanmean, da.nanstd))
        )

    race("2 chunks of 128 MiB, threads", lambda: tv.summary(x), {"dask": reductions}, 3)
    small = x.rechunk((1, 2, 1024, 1024)).persist()
    took = measure({"large": lambda: tv.summary(x), "small": lambda: tv.summary(small)})
    report("throughput, 128 MiB chunks", f"{x.nbytes / took['large'] / 1e9:.3g} GB/s")
    x = small
    race("32 chunks of 8 MiB, threads", lambda: tv.summary(x), {"dask": reductions}, 3)


def _bytes_sent() -> None:
    heading("Pickled partial of one 128 MiB chunk of a 10 TB float32 array")
    shape = (2_384_192, *CHUNK[1:])
    chunk = np.ones(CHUNK, np.float32)
    share = 2048 / adapt(np.broadcast_to(0, shape)).size
    report("summary", f"{len(pickle.dumps(measure_block((0, 0, 0), chunk, share, True)))} B")
    for name, index in {"none": np.s_[:0], "10": np.s_[0, 0, :10], "all": ...}.items():
        chunk[index] = np.nan
        hits = find((0, 0, 0), chunk, shape, "nan", FEW, True)
        report(f"locate, {name} NaN", f"{len(pickle.dumps(hits))} B")
