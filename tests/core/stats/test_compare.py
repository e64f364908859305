import sys

import numpy as np
import pytest
from scipy import sparse

import tensorviz as tv
from tensorviz.core.stats.compare import agreement, difference
from tensorviz.core.stats.find_next import step
from tensorviz.core.stats.survey import survey
from tensorviz.core.stats.tiles import tile
from tests.core.oracles import dirty, random_shape, rearranged


@pytest.mark.parametrize("seed", range(24))
def test_against_isclose(seed, both_paths, request):
    rng = np.random.default_rng(seed)
    if seed % 2:
        request.getfixturevalue("small_blocks")
    shape = random_shape(rng) if seed % 2 else (70, 90)
    a = dirty(rng, shape, rng.choice(["f2", "f4", "f8"]), rng.choice([0, 0.001, 0.3]))
    near = a * (1 + 1e-4 * rng.standard_normal(shape))
    b = np.where(rng.random(shape) < rng.choice([0, 0.001, 0.2]), dirty(rng, shape), near)
    rtol, atol = rng.choice([0, 1e-3, 1e-3]), rng.choice([0, 1e-2])
    result = tv.compare(rearranged(rng, a), rearranged(rng, b), rtol, atol, limit=10**6)
    x = a.astype(float)
    close = np.asarray(np.isclose(x, b, rtol, atol, equal_nan=True))
    assert (result.equal, result.count) == (close.all(), (~close).sum())
    np.testing.assert_array_equal(result.indices, np.argwhere(~close))
    np.testing.assert_array_equal(agreement(result).read(), close)
    finite = np.isfinite(x) & np.isfinite(b)
    with np.errstate(all="ignore"):
        error = np.asarray(np.abs(x - b))
        assert result.max_abs == error[finite].max(initial=0)
        assert result.max_rel == pytest.approx((error / abs(b))[finite & (x != b)].max(initial=0))
    if result.equal:
        assert result.worst is None
    elif (~close & ~finite).any():
        assert (~close & ~finite)[result.worst]
    else:
        assert error[result.worst] == error[~close].max()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("late", [0.0, 1e-9, 50.0, np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("early", [1.0, 3.0, np.nan, np.inf])
def test_a_late_record_is_seen_among_mismatches(early, late, dtype, monkeypatch):
    a, b = np.ones((2, 9000), dtype)
    a[::3] = b[::3] = np.nan
    a[1::3] = early
    b[7001] = late
    for pair in [(a, b), (b, a)]:
        expected = tv.compare(*pair, limit=9000)
        with monkeypatch.context() as patch:
            patch.setattr(sys.modules["tensorviz.core.stats.compare"], "worth_compiling", bool)
            compiled = tv.compare(*pair, limit=9000)
        assert str(compiled) == str(expected)
        np.testing.assert_array_equal(compiled.indices, expected.indices)


def test_opposite_layouts(both_paths):
    a = np.arange(210_000.0).reshape(3, 100, 700)
    b = np.asfortranarray(a)
    b[2, 57, 699] = b[0, 1, 128] = -1
    assert tv.compare(a, b).indices.tolist() == [[0, 1, 128], [2, 57, 699]]
    assert tv.compare(b.T, a.T.copy()).count == 2


def test_integers_are_compared_exactly(both_paths):
    assert tv.compare([2**60], [2**60 + 1]).max_abs == 1
    assert not tv.compare(np.int32([10**9]), np.int32([10**9 + 1]))
    assert tv.compare([10**9], [10**9 + 1], rtol=1e-5)
    assert tv.compare(np.uint64([2**64 - 1]), np.int64([-1])).max_abs == 2.0**64
    assert tv.compare(np.uint8([0]), np.uint8([255])).max_abs == 255
    assert difference([2**60], [2**60 + 3]).read().tolist() == [-3]


def test_large_integers_are_not_rounded_to_meet_floats(both_paths):
    integers = np.array([2**53 + 1, -(2**62) - 3, 2**63 - 1, -1, 4])
    floats = np.array([2.0**53, -(2.0**62), 2.0**63, -1 - 2.0**-52, 4])
    assert tv.compare(integers, floats, rtol=0).indices.tolist() == [[0], [1], [2]]
    assert difference(integers, floats).read().tolist() == [1, -3, -1, 2.0**-52, 0]
    assert difference(np.uint64([2**64 - 2]), [2.0**64]).read().tolist() == [-2]


def test_infinities_match_only_themselves(both_paths):
    a = np.tile([1.7e308, 1.0], 600)
    b = a.copy()
    b[0], b[1101] = -1.7e308, np.inf
    result = tv.compare(a, b, rtol=0.5)
    assert (result.indices.tolist(), result.worst) == ([[0], [1101]], (1101,))
    assert difference([np.inf, np.nan, 1], [np.inf, np.nan, np.inf]).read().tolist() == [
        0,
        0,
        -np.inf,
    ]


def test_gaps_match_only_gaps():
    a = np.ma.array([1.0, 2.0, 3.0], mask=[1, 1, 0])
    b = np.ma.array([9.0, 2.0, 3.0], mask=[1, 0, 0])
    assert tv.compare(a, b).indices.tolist() == [[1]]
    assert difference(a, b).read().tolist() == [None, None, 0]


@pytest.mark.parametrize("seed", range(6))
def test_sparse_pairs_read_as_dense_ones_do(seed):
    rng = np.random.default_rng(seed)
    a, b = np.where(rng.random((2, 9, 11)) < 0.2, dirty(rng, (2, 9, 11)), 0)
    b[:4] = a[:4]
    results = [tv.compare(a, b), tv.compare(sparse.csr_array(a), sparse.coo_array(b))]
    for derive in (agreement, lambda result: difference(result.a, result.b)):
        dense, stored = map(derive, results)
        np.testing.assert_array_equal(stored.read(), dense.read())
        assert survey(stored).findings == survey(dense).findings
        assert tv.summary(stored).zeros == tv.summary(dense).zeros
        assert tv.summary(stored).mean == pytest.approx(tv.summary(dense).mean)
        assert step(stored, "zero", (5, 5)) == step(dense, "zero", (5, 5))
        ours, theirs = (tile(x, np.s_[1:, ::-2], (4, 3)) for x in (stored, dense))
        np.testing.assert_array_equal([ours.low, ours.flags], [theirs.low, theirs.flags])


def test_complex_numbers_differ_by_phase():
    assert tv.compare([1j], [-1j]).max_abs == 2


def test_text():
    a = np.ones((4, 20))
    b = a.copy()
    assert str(tv.compare(a, b)) == "equal"
    b[2] = 2
    assert str(tv.compare(a, b)) == (
        "20 of 80 elements differ · max abs 1 · max rel 0.5 · worst at [2, 0] · "
        "all of [2, :] is different"
    )


def test_bad_input():
    with pytest.raises(ValueError, match=r"shape \(2,\) with shape \(2, 1\)"):
        tv.compare([1, 2], [[1], [2]])
    for tolerance in (-1, np.nan, "0"):
        with pytest.raises(tv.TensorvizError, match="rtol"):
            tv.compare(1, 1, rtol=tolerance)
