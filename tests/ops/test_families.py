"""The families on their own, as other frameworks use them, and the oracle itself."""

import numpy as np
import pytest

from tensorviz.ops import everything
from tensorviz.ops.families import (
    Composed,
    Contraction,
    Elementwise,
    Reduction,
    Reversed,
    Scan,
    Scatter,
    Transpose,
    Windows,
)
from tests.ops.cases import Draw, called
from tests.ops.oracle import assert_matches


def convolve(x, w, stride, padding, dilation, groups, spread, flipped, transposed, padded_taps):
    """A direct convolution of (N, C, ...) that builds the spread and padded input."""
    rank = x.ndim - 2
    if transposed:
        w = np.concatenate([part.swapaxes(0, 1) for part in np.split(w, groups)])
    if flipped:
        w = np.flip(w, range(2, w.ndim))

    def lay_out(array):
        sizes = [(n - 1) * s + 1 for n, s in zip(array.shape[2:], spread, strict=True)]
        wide = np.zeros((*array.shape[:2], *sizes), array.dtype)
        wide[(..., *(slice(None, None, s) for s in spread))] = array
        return np.pad(wide, [(0, 0), (0, 0), *((p, 4) for p in padding)])

    def windows(array):
        reach = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilation, strict=True)]
        view = np.lib.stride_tricks.sliding_window_view(lay_out(array), reach, range(2, 2 + rank))
        return view[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]

    taps = tuple(range(-rank, 0))
    values, real = windows(x), windows(np.ones(x.shape, bool)) | padded_taps
    planes = []
    for o, kernel in enumerate(w):
        first = o // (len(w) // groups) * len(kernel)
        own = slice(first, first + len(kernel))
        terms = values[:, own] * kernel.reshape(len(kernel), *[1] * rank, *kernel.shape[1:])
        planes.append(np.where(real[:, own], terms, 0).sum((1, *taps)))
    return np.stack(planes, 1)


@pytest.mark.parametrize("seed", range(24))
def test_convolution_windows(seed):
    draw = Draw(seed)
    rank, groups, transposed = draw.int(1, 2), draw.int(1, 2), draw.flag()

    def per_axis(low, high):
        return [draw.int(low, high) for _ in range(rank)]

    inputs, outputs, size = draw.int(1, 2), draw.int(1, 2), per_axis(1, 3)
    x = draw(draw.int(1, 2), groups * inputs, *per_axis(2, 4))
    w = draw(*((groups * inputs, outputs) if transposed else (groups * outputs, inputs)), *size)
    settings = {
        "stride": per_axis(1, 3),
        "padding": per_axis(0, 2),
        "dilation": per_axis(1, 2),
        "groups": groups,
        "spread": per_axis(1, 2),
        "flipped": draw.flag(),
        "transposed": transposed,
        "padded_taps": draw.flag(),
    }
    result = convolve(x, w, **settings)
    windows = Windows(x.shape, result.shape, size, weight=w.shape, **settings)
    assert_matches(windows, lambda arrays: convolve(*arrays, **settings), [x, w])
    for index in np.ndindex(result.shape):
        left, right = windows.terms(index)
        assert (x[tuple(left.T)] * w[tuple(right.T)]).sum() == pytest.approx(result[index])


def test_pooling_windows(draw):
    def pool(arrays):
        padded = np.pad(arrays[0], [(0, 0), (1, 1), (0, 0)])
        view = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (1, 2))
        return view[:, ::2].max((-1, -2))

    x = draw(2, draw.int(2, 5), 3)
    assert_matches(Windows(x.shape, pool([x]).shape, (3, 2), (2, 1), (1, 0)), pool, [x])


def test_a_reversed_scan_and_the_gradient_of_a_scan_agree(draw):
    x = draw(3, 4)
    for relation in (Scan(x.shape, 1, reverse=True), Reversed(Scan(x.shape, 1))):
        assert_matches(relation, lambda arrays: arrays[0][:, ::-1].cumsum(1)[:, ::-1], [x])


def test_batched_tensordot_in_another_layout(draw):
    a, b = draw(3, 2, 4), draw(4, 2, 2)
    product = Contraction.tensordot(a.shape, b.shape, [2], [0], [1], [2])
    turned = Composed(product, after=Transpose(product.shape, (2, 0, 1)))
    assert_matches(turned, lambda arrays: np.einsum("ibk,kjb->jbi", *arrays), [a, b])


def test_scatter_drops_negative_targets(draw):
    targets = np.array([2, -1, 0, 2, -5])

    def add(arrays):
        return np.bincount(targets[targets >= 0], arrays[0][targets >= 0], 4)

    assert_matches(Scatter(targets, (4,)), add, [draw(5)])


def test_everything_feeds_everything(draw):
    def mix(arrays):
        return np.full((2, 2), sum(array.sum() for array in arrays))

    arrays = [draw(2, 2), draw()]
    assert_matches(everything(called("add", *arrays)), mix, arrays)


class ForgetfulForward(Reduction):
    def forward(self, marked):
        return np.zeros(self.shape, bool)


class GreedyBackward(Reduction):
    def backward(self, marked):
        return [np.ones(self.shapes[0], bool)]


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (Reduction((3, 3), 1), "sources"),
        (
            Composed(Reduction((3, 3), 0), [Elementwise([(3, 3)], (3, 3), [np.tri(3) > 0])]),
            "sources",
        ),
        (ForgetfulForward((3, 3), 0), "forward"),
        (GreedyBackward((3, 3), 0), "backward"),
    ],
)
def test_the_oracle_objects_to_a_wrong_rule(wrong, complaint):
    def total(arrays):
        return arrays[0].sum(0)

    assert_matches(Reduction((3, 3), 0), total, [np.ones((3, 3))])
    with pytest.raises(AssertionError, match=complaint):
        assert_matches(wrong, total, [np.ones((3, 3))])
