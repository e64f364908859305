"""A checkpoint's table, a Dask array's summary, and what a scan sends over the network."""

import pickle
import tempfile
from pathlib import Path

import dask
import dask.array as da
import lovely_tensors
import numpy as np
import safetensors.torch
import torch

import tensorviz as tv
from benchmarks.harness import heading, measure, race, report
from tensorviz.core.adapters import adapt
from tensorviz.core.hits import FEW, find
from tensorviz.core.summary import measure as measure_block
from tensorviz.widgets.collection import Collection

WIDTH, LAYERS, VOCABULARY = 768, 6, 50257
PROJECTIONS = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
CHUNK = (32, 1024, 1024)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _checkpoints(Path(folder))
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
        race(
            name,
            lambda path=path: Collection(tv.load(path)).text(),
            {
                "lovely": lambda p=path, load=load: [
                    str(lovely_tensors.lovely(t)) for t in load(p).values()
                ]
            },
            5,
        )
        path.unlink()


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
