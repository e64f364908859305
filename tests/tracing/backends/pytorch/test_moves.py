"""The NumPy forms of ATen's data movement, against PyTorch itself on seeded random arguments."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import tensorviz as tv


def programs(rng):
    def n(low, high):
        return int(rng.integers(low, high + 1))

    axis, other = (int(a) - 4 * n(0, 1) for a in rng.permutation(4)[:2])
    pads, size, scale = (
        [n(-1, 2) for _ in range(4)],
        [n(1, 13), n(1, 13)],
        float(rng.uniform(0.4, 3)),
    )
    index = torch.tensor(rng.permuted(np.broadcast_to(np.arange(3), (2, 3, 2, 3)), axis=3))
    mask, offset, two = torch.tensor(rng.random((4, 6)) < 0.5), n(-2, 2), [n(1, 2), n(1, 2)]
    return [
        lambda x: functional.pad(x, pads),
        lambda x: functional.pad(x, pads, "reflect"),
        lambda x: functional.pad(x, pads, "replicate"),
        lambda x: functional.interpolate(x, size),
        lambda x: functional.interpolate(x, size, mode="nearest-exact"),
        lambda x: functional.interpolate(x, scale_factor=scale),
        lambda x: functional.interpolate(x, scale_factor=scale, mode="nearest-exact"),
        lambda x: functional.unfold(x, (2, 3), two, abs(offset), two[::-1]),
        lambda x: functional.pixel_shuffle(x, 2),
        lambda x: functional.pixel_unshuffle(x, 2),
        lambda x: functional.channel_shuffle(x, 2),
        lambda x: x.unfold(axis, 2, two[0]),
        lambda x: x.roll((offset, 1), (axis, other)),
        lambda x: x.roll(offset),
        lambda x: x.rot90(offset, (axis, other)),
        lambda x: x.diagonal(offset, axis, other),
        lambda x: x[0].diag_embed(offset, axis, other),
        lambda x: x.diagonal_scatter(x.flip(0).diagonal(offset, axis, other), offset, axis, other),
        lambda x: x.narrow_copy(axis, -2, 2),
        lambda x: x.repeat(2, 1, 1, 1, two[0]),
        lambda x: x.gather(axis, index),
        lambda x: x.scatter(3, index, x.flip(1)),
        lambda x: x.index_copy(axis, torch.tensor([2, 0]), x.narrow(axis, 0, 2)),
        lambda x: x.masked_select(mask),
        lambda x: x.masked_scatter(mask, x.flip(2)),
        lambda x: torch.block_diag(x[0, 0], x[1, 1, 1], x[2, 2, :2]),
        lambda x: torch.cat([x, torch.zeros(0), x.flip(0)], axis),
    ]


@pytest.mark.parametrize("seed", range(8))
def test_each_element_comes_from_the_one_with_its_number(seed):
    rng = np.random.default_rng(seed)
    x = torch.arange(1.0, 3 * 4 * 4 * 6 + 1).reshape(3, 4, 4, 6)
    for program in programs(rng):
        step = tv.trace(program, x).steps[-1]
        (result,), relation = map(np.asarray, step.outputs), step.relation()
        if relation is None:
            # A scale just above 1 or 2 is applied by some kernels and ignored by others.
            assert step.op == "upsample_nearest2d"
            assert result.shape[2] in (4, 8)
            continue
        for flat in rng.permutation(result.size)[:60]:
            index = np.unravel_index(flat, result.shape)
            sources = zip(step.inputs, relation.sources(index), strict=True)
            found = [number for value, at in sources for number in value.take(at)]
            assert found == ([result[index]] if result[index] else []), (step, index)
