"""Locations, marks, stepping and the patterns that are named."""

import re
import sys

import numpy as np
import pytest

import tensorviz as tv
from tensorviz.core.kinds import FLAGS
from tensorviz.core.stats.find_next import nth, rank, step
from tensorviz.core.stats.profiles import profile_of_box, profile_of_mask
from tensorviz.core.stats.survey import survey
from tests.core.oracles import MASKS, dirty, random_shape, rearranged

at = np.s_


@pytest.mark.parametrize("seed", range(30))
def test_indices_and_marks_in_any_layout(seed, both_paths, small_blocks):
    rng = np.random.default_rng(seed)
    x = dirty(rng, random_shape(rng), rng.choice(["f2", "f4", ">f8"]), rng.choice([0.02, 0.5, 1]))
    moved = rearranged(rng, x)
    for kind, mask in MASKS.items():
        limit = rng.choice([0, 7, 10**6])
        found = tv.locate(moved, kind, limit)
        assert (found.count, found.indices.dtype) == (mask(x).sum(), np.int64)
        np.testing.assert_array_equal(found.indices, np.argwhere(mask(x))[:limit])
    seen = survey(moved)
    for axis in range(x.ndim):
        marks = seen.marks(axis, bins=3)
        groups = np.split(x, range(marks.step, x.shape[axis], marks.step), axis)
        for kind in ("nan", "neginf", "zero"):
            assert list(marks.flags & FLAGS[kind] > 0) == [MASKS[kind](g).any() for g in groups]
            assert list(marks.full & FLAGS[kind] > 0) == [MASKS[kind](g).all() for g in groups]


def test_marks_of_an_axis_too_long_to_count_by_position():
    x = np.ones(3_000_001, np.float32)
    x[1_000_000:2_000_000], x[-1] = 0, np.nan
    marks = survey(x).marks(0, bins=300)
    assert 250 < len(marks.flags) <= 300
    groups = np.split(x, range(marks.step, x.size, marks.step))
    assert list(marks.flags & FLAGS["zero"] > 0) == [(group == 0).any() for group in groups]
    assert list(marks.full > 0) == [(group == 0).all() or np.isnan(group).all() for group in groups]
    assert marks.flags[-1] == FLAGS["nan"]


@pytest.mark.parametrize("seed", range(12))
def test_stepping(seed, small_blocks):
    rng = np.random.default_rng(seed)
    x = rearranged(rng, dirty(rng, random_shape(rng), share=0.5))
    every = [tuple(index) for index in np.argwhere(np.isnan(x)).tolist()]
    assert nth(x, "nan", len(every)) is None
    if not every:
        assert step(x, "nan", None) is step(x, "nan", None, backward=True) is None
    for _ in range(5 if every else 0):
        here = tuple(rng.integers(x.shape).tolist())
        before = sum(index < here for index in every)
        after = sum(index <= here for index in every) % len(every)
        assert rank(x, "nan", here) == before
        assert step(x, "nan", here) == (after, every[after])
        assert step(x, "nan", here, backward=True) == ((before - 1) % len(every), every[before - 1])


def planted(shape, *regions):
    x = np.ones(shape, np.float32)
    for region in regions:
        x[region] = np.nan
    return x


HEADS = (6, 8, 32, 32)
UPPER = np.triu(np.ones((32, 32), bool), 1)
PATTERNS = [
    (HEADS, [at[5, 7]], "all of [5, 7, :, :] is NaN"),
    (HEADS, [at[:]], "all of [:, :, :, :] is NaN"),
    (HEADS, [at[1:3, :, 4, ::2]], "all of [1:3, :, 4, ::2] is NaN"),
    (HEADS, [at[:, [0, 2, 7]]], "all of [:, [0, 2, 7], :, :] is NaN"),
    (HEADS, [at[0, 1, 2], at[3, 4, 5]], "all of [0, 1, 2, :], [3, 4, 5, :] is NaN"),
    (HEADS, [at[5, 7], at[0, 1, 2, 3]], "all of [5, 7, :, :] is NaN; also NaN at [0, 1, 2, 3]"),
    (HEADS, [at[..., 0, 0], at[..., 4, 7]], "all of [:, :, 0, 0], [:, :, 4, 7] is NaN"),
    (
        (600, 3, 8, 8),
        [at[..., 1, 2], at[:, 0, 4, 7], at[:, 2, 0, 1], at[0, 1, 5, 5]],
        "all of [:, :, 1, 2] is NaN; all of [:, 0, 4, 7], [:, 2, 0, 1] is NaN; "
        "also NaN at [0, 1, 5, 5]",
    ),
    ((5, 300, 300), [at[:, 0, 9], at[:, 4, 7]], "all of [:, 0, 9], [:, 4, 7] is NaN"),
    (HEADS, [at[..., UPPER]], "NaN fills the upper triangle"),
    (HEADS, [at[..., ~UPPER]], "NaN fills the lower triangle and the diagonal"),
    (HEADS, [at[2, :, UPPER.T]], "NaN fills the lower triangle of [2, :, :, :]"),
    ((32, 32), [UPPER, at[9, 1]], "NaN fills the upper triangle; also NaN at [9, 1]"),
    ((32, 32), [UPPER | UPPER.T], "NaN fills everything off the diagonal"),
    ((32, 32), [np.eye(32, dtype=bool)], "NaN fills the diagonal"),
    ((8, 32), [UPPER[24:]], "NaN fills the upper triangle"),
    ((20, 20), [at[3], at[:, 4]], "all of [3, :] is NaN; all of [:, 4] is NaN"),
    ((9, 9), [at[1, 2], at[1, 7]], "NaN at [1, 2], [1, 7]"),
    ((30,), [at[[1, 2, 4, 8, 16]]], "NaN at [1], [2], [4] and 2 more"),
    ((70_000, 3), [at[[5, 69_000]]], "all of [[5, 69000], :] is NaN"),
    ((70_000,), [at[123:65_432]], "all of [123:65432] is NaN"),
    ((1100, 1000), [np.tri(1100, 1000, -1, bool)], "NaN fills the lower triangle"),
]


@pytest.mark.parametrize(("shape", "regions", "text"), PATTERNS)
@pytest.mark.parametrize("order", "CF")
def test_patterns(shape, regions, text, order, both_paths):
    x = np.asarray(planted(shape, *regions), order=order)
    count = np.isnan(x).sum()
    total = f"{count:,}" if count > 9999 else count
    assert str(tv.locate(x, "nan")) == f"{total} elements: {text}"


def test_one_element_short_of_a_pattern_is_not_that_pattern():
    for region in (at[5, 7], at[..., UPPER]):
        x = planted(HEADS, region)
        x[5, 7, 3, 20] = 1
        assert not re.search(r"\[5, 7, :, :\]|triangle", str(tv.locate(x)))


@pytest.mark.parametrize("order", "CF")
def test_pixels_that_are_blank_in_every_image(order, small_blocks):
    images = np.asarray(np.random.default_rng(0).integers(0, 3, (200, 8, 8)), order=order)
    images[:, [0, 4, 4], [0, 0, 7]] = images[1:, 6, 6] = 0
    images[0, 6, 6] = 1
    blank, others = tv.locate(images, "zero").findings
    assert blank.text == "all of [:, 0, 0], [:, 4, 0], [:, 4, 7] is zero"
    assert others.text.endswith(f"and {(images == 0).sum() - 3 * 200 - 3} more")
    with np.errstate(invalid="ignore"):
        standard = (images - images.mean(0)) / images.std(0)
    assert str(tv.locate(standard)) == "600 elements: all of [:, 0, 0], [:, 4, 0], [:, 4, 7] is NaN"


def test_the_default_kind_is_named_after_what_was_found():
    assert (
        str(tv.locate(np.where(UPPER, -np.inf, 1))) == "496 elements: -Inf fills the upper triangle"
    )
    assert str(tv.locate([np.nan, 1])) == "1 element: NaN at [0]"
    assert str(tv.locate([np.inf, -np.inf])) == "2 elements: all of [:] is Inf"
    assert str(tv.locate([np.nan, 1, np.inf])) == "2 elements: NaN or Inf at [0], [2]"
    assert str(tv.locate([1])) == "no element is NaN or Inf"


@pytest.mark.parametrize("seed", range(60))
def test_every_claim_is_true(seed, small_blocks, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(sys.modules["tensorviz.core.stats.locate"], "FEW", 5)
    rng = np.random.default_rng(seed)
    shape = (*random_shape(rng, 6)[:2], *rng.integers(3, 8, 2).tolist())
    x = np.ones(shape)
    for _ in range(rng.integers(1, 4)):
        x[tuple(rng.choice([rng.integers(n), at[:], at[:], at[1:], at[::2]]) for n in shape)] = 0
    named = np.zeros(shape, bool)
    for finding in tv.locate(x, "zero", limit=0).findings:
        assert not finding.index or (x[finding.index] == 0).all() or "fills" in finding.text
        if finding.text.startswith("all of") and "…" not in finding.text:
            for index in re.findall(r"\[(?:[^][]|\[[^]]*\])*\]", finding.text):
                named[eval(f"at{index}")] = True
    assert (x[named] == 0).all()


def test_findings_of_a_survey():
    x = np.maximum(np.random.default_rng(0).standard_normal((4, 8, 6, 6)), 0).astype(np.float16)
    x[:, 7], x[1, 2, 3, 4], x[3, 0, 5, 1] = 0, np.nan, 60000
    first, second, third, *_ = survey(x).findings
    assert (first.text, first.kind, first.index) == ("NaN at [1, 2, 3, 4]", "nan", (1, 2, 3, 4))
    assert second.text == "60000 is close to the float16 limit of 65504"
    assert second.index == (3, 0, 5, 1)
    assert (third.text, third.index) == ("all of [:, 7, :, :] is zero", at[:, 7, :, :])
    assert [*map(str, survey(np.full(5, 2.5)).findings)] == ["constant: every element is 2.5"]
    assert survey(np.arange(1, 5)).findings == ()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"what": "nans"}, "Choose from"),
        ({"limit": -1}, "0 or more"),
        ({"limit": 1.5}, "0 or more"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(tv.TensorvizError, match=cause):
        tv.locate([1.0], **options)


@pytest.mark.parametrize("dtype", ["f2", "f8", "u1"])
@pytest.mark.parametrize("hits", [np.s_[:], np.s_[70_001:2_345_678], np.s_[5::7], np.s_[-9000:]])
def test_many_hits_in_a_long_vector(dtype, hits, monkeypatch):
    x = np.ones(2_500_003, dtype)
    x[hits] = 0
    found, marks = tv.locate(x, "zero", 3000), survey(x).marks(0)
    assert found.count == x[hits].size
    np.testing.assert_array_equal(found.indices, np.argwhere(x == 0)[:3000])
    monkeypatch.setattr("tensorviz.core.jit._WORTH_CALLING", 2**62)
    assert found.findings == tv.locate(x, "zero", 3000).findings
    np.testing.assert_equal(vars(marks), vars(survey(x).marks(0)))


@pytest.mark.parametrize("shape", [(70_000,), (9, 11), (3, 4, 9, 7), (2, 66_000), (5, 6, 7)])
def test_a_full_block_has_the_profile_of_its_mask(shape):
    rng = np.random.default_rng(0)
    for _ in range(20):
        origin = tuple(rng.integers(np.array(shape) - 1).tolist())
        sides = tuple(rng.integers(2, np.subtract(shape, origin) + 1).tolist())
        expected = profile_of_mask(origin, np.ones(sides, bool), shape)
        np.testing.assert_equal(profile_of_box(origin, sides, shape), expected)
