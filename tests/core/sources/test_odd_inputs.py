"""Every awkward input gives the exact answer or a clear refusal, small and large."""

import warnings

import numpy as np
import pytest

import tensorviz as tv
from tensorviz.core.kinds import NAN
from tensorviz.core.sources.adapters import adapt
from tensorviz.core.sources.text import element_text
from tensorviz.core.stats.checks import any_of, fingerprint, peak
from tensorviz.core.stats.colour import colour_range, histogram
from tensorviz.core.stats.survey import survey
from tensorviz.core.stats.tiles import tile
from tests.core.odd_inputs import CASES, FLAT_REFERENCE
from tests.core.oracles import MASKS, assert_summary

REFUSED = {
    "strings": "strings",
    "object": "Python objects",
    "datetime": "dates",
    "timedelta": "durations",
    "structured": "records",
    "ragged": "ragged",
    "torch_meta": "meta",
    "torch_nested": "nested",
    "torch_lazy_parameter": "lazy",
    "jax_prng_key": "random keys",
    "jax_deleted": "deleted",
}
ACCEPTED = [name for name in CASES if name not in REFUSED]
NOT_NUMPY = ("torch", "jax", "dask", "pandas", "xarray", "scipy", "nested", "empty")
LAYOUTS = {"C": lambda x: x, "F": lambda x: x.T.copy().T, "reversed": lambda x: x[::-1, ::-1]}


def build(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return CASES[name]()


@pytest.mark.parametrize(("name", "cause"), REFUSED.items())
def test_refusal_names_the_cause(name, cause):
    value, reference = build(name)
    assert reference is None
    for call in (tv.summary, tv.locate, lambda x: tv.compare(x, x)):
        with pytest.raises(tv.TensorvizError, match=cause) as caught:
            call(value)
        assert isinstance(caught.value, TypeError | ValueError)


@pytest.mark.parametrize("name", ACCEPTED)
def test_numbers_are_exact(name, both_paths):
    value, reference = build(name)
    result = tv.summary(value)
    assert_summary(result, reference)
    assert "\n" not in str(result)
    assert tv.compare(value, value).equal
    for kind, mask in MASKS.items():
        found = tv.locate(value, kind)
        assert found.count == mask(reference).sum() == result.count(kind)
        assert any_of(value, kind) == bool(found.count)
        if name not in FLAT_REFERENCE:
            np.testing.assert_array_equal(found.indices, np.argwhere(mask(reference))[:1000])
    if name not in FLAT_REFERENCE:
        assert result.shape == reference.shape
        assert tv.compare(value, reference, 0, 0).equal
    sizes = np.abs(reference.astype(np.result_type(reference, float)))
    np.testing.assert_equal(peak(adapt(value).read()), sizes.max(initial=0))


@pytest.mark.parametrize("name", ACCEPTED)
def test_everything_that_is_drawn(name):
    value, reference = build(name)
    source = adapt(value)
    seen = survey(source)
    assert seen.summary == tv.summary(value)
    assert fingerprint(source) == fingerprint(source)
    scale = colour_range(seen.summary)
    assert histogram(seen.summary, within=scale).counts.sum() == seen.summary.finite
    for axis, length in enumerate(source.shape):
        assert len(seen.marks(axis, 4096).flags) == length
    longest = np.argsort(source.shape)[-2:]
    index = tuple(slice(None) if axis in longest else 0 for axis in range(source.ndim))
    if not source.size:
        assert tile(source, (0,)).flags.size == 0
        return
    picture = tile(source, index, (4096, 4096))
    assert bool((picture.flags & NAN).any()) == bool(seen.summary.nan)
    for log in (False, True):
        places = scale.place(np.sort(picture.finite), log)
        assert ((places >= 0) & (places <= 1)).all()
        assert (np.diff(places) >= 0).all()
        assert seen.summary.min == seen.summary.max or places[0] < places[-1]
        assert scale.low <= scale.value_at(0.25, log) <= scale.high
    if name not in FLAT_REFERENCE and source.dtype.kind not in "bc":
        text = element_text(source, [side - 1 for side in source.shape])
        parse = (
            int
            if reference.dtype.kind in "iu"
            else np.float32
            if source.dtype.itemsize <= 4
            else float
        )
        np.testing.assert_equal(parse(text), reference.ravel()[-1].item())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", [name for name in ACCEPTED if not name.startswith(NOT_NUMPY)])
def test_repeated_to_millions(name, layout):
    value, reference = build(name)
    row = (value if np.ma.isMaskedArray(value) else np.asarray(value)).reshape(1, -1)
    times = 1_200_000 // row.size
    large = LAYOUTS[layout](row.repeat(times, axis=0))
    assert_summary(tv.summary(large), reference, times)
    if name not in FLAT_REFERENCE:
        mask = LAYOUTS[layout]((reference == 0).reshape(1, -1).repeat(1000, axis=0))
        found = tv.locate(large, "zero")
        assert found.count == mask[0].sum() * times
        np.testing.assert_array_equal(found.indices, np.argwhere(mask)[:1000])
