import pickle
import tracemalloc

import dask.array as da
import h5py
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
import zarr
from numpy.testing import assert_array_equal

import tensorviz as tv
from tensorviz.core.sources.adapters import adapt
from tensorviz.core.tensor.validators import (
    INF_CATCHER,
    NAN_CATCHER,
    NAN_FIXER,
    ZERO_CATCHER,
    ChangeTo,
    Raise,
    expects,
    expects_elementwise,
    expects_not_to_find,
    expects_shape,
    fixes_elementwise,
    replaces,
)
from tests.core.odd_inputs import CASES, FLAT_REFERENCE

DIRTY = np.array([[1, np.nan, 0], [-np.inf, 2, np.nan]], "f4")


def failure(validator, x):
    with pytest.raises(tv.TensorValueError) as caught:
        validator.validate(x)
    return caught.value


def values(x):
    return np.ma.compressed(adapt(x).read()).astype(complex)


@pytest.mark.filterwarnings("ignore:.*(quantized|Sparse).*:UserWarning")  # PyTorch's own notices
@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_tensor(name):
    x, reference = CASES[name]()
    if reference is None:
        with pytest.raises(tv.TensorvizError):
            NAN_CATCHER.validate(x)
        return
    tests = [(NAN_CATCHER, np.isnan), (INF_CATCHER, np.isinf), (ZERO_CATCHER, np.logical_not)]
    tests += [(expects_elementwise(lambda v: v != 0), np.logical_not)]
    for validator, test in tests:
        if not test(reference).any():
            assert validator.validate(x) is x
            assert validator.check(x).all()
            continue
        error = failure(validator, x)
        assert error.count == test(reference).sum() == (~error.mask).sum()
        if name not in FLAT_REFERENCE:
            assert_array_equal(validator.check(x), ~test(reference), strict=True)
            assert_array_equal(error.indices, np.argwhere(test(reference))[:1000], strict=True)
    if reference.size:
        old = reference.ravel()[-1]
        fixed = replaces(old, 1).validate(x)
        assert type(fixed) is (torch.Tensor if isinstance(x, torch.nn.Parameter) else type(x))
        assert getattr(fixed, "dtype", None) == getattr(x, "dtype", None)
        hit = (reference == old) | (np.isnan(reference) & np.isnan(old))
        assert_array_equal(values(fixed), np.where(hit, 1, reference).ravel())
        assert_array_equal(values(x), reference.ravel().astype(complex))


def test_tensors_on_disk(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        for x, kind in [
            (file.create_dataset("x", data=DIRTY), np.ndarray),
            (zarr.array(DIRTY), None),
        ]:
            assert_array_equal(failure(NAN_CATCHER, x).mask, ~np.isnan(DIRTY))
            assert failure(expects(lambda a: a > 0), x).count == 4
            fixed = NAN_FIXER.validate(x)
            assert type(fixed) is (kind or type(x))
            assert_array_equal(fixed[...], np.where(np.isnan(DIRTY), 0, DIRTY), strict=True)
            assert_array_equal(x[...], DIRTY)


def test_a_fixed_copy_keeps_the_gradient():
    x = torch.tensor([1.0, np.nan, 3.0], requires_grad=True)
    (NAN_FIXER.validate(x) * 2).sum().backward()
    assert x.grad.tolist() == [2, 0, 2]


def test_a_fixed_copy_keeps_names_labels_and_column_dtypes():
    assert NAN_FIXER.validate(tv.Tensor(DIRTY, "y x")).names == ("y", "x")
    frame = pd.DataFrame({"n": [1, 2], "x": np.array([np.nan, 1], "f4")}, index=["a", "b"])
    pd.testing.assert_frame_equal(NAN_FIXER.validate(frame), frame.fillna(0))
    assert replaces(1, 5).validate(pd.Index([1, 2])).tolist() == [5, 2]
    assert NAN_FIXER.validate(([1, 2], [np.nan, 3])) == ([1, 2], [0.0, 3])
    assert NAN_FIXER.validate(float("nan")) == 0


def test_a_replacement_that_the_dtype_cannot_hold_is_refused():
    for convert in (np.array, torch.tensor, jnp.array, da.array, pd.Series):
        with pytest.raises(tv.TensorvizError, match=r"Cannot store 0\.5"):
            replaces(1, 0.5).validate(convert([1, 2]))
    with pytest.raises(tv.TensorvizError, match="rounded to zero"):
        replaces(0, 1e-8).validate(np.zeros(2, "f2"))
    assert replaces(0, 1e-8).validate([[1, 0], [2.5, 0.0]]) == [[1, 1e-8], [2.5, 1e-8]]


def test_values_match_as_the_dtype_rounds_them():
    x = np.array([0.1, np.nan, np.inf, -np.inf, -0.0], "f2")
    for place, value in enumerate([0.1, np.nan, np.inf, -np.inf, 0]):
        assert failure(expects_not_to_find(value), x).indices.tolist() == [[place]]
    assert all(expects_not_to_find(value).check(x).all() for value in (1e9, 1e-30, 1j))
    assert expects_not_to_find(256).check(np.array([0], "u1")).all()
    assert expects_not_to_find(2**53 + 1).check(np.array([2**53])).all()


def test_the_error_gives_the_count_the_indices_and_the_pattern():
    x = np.ones((4, 8, 3))
    x[:, 7] = np.nan
    for validator in (
        NAN_CATCHER,
        expects(np.isfinite),
        fixes_elementwise(np.isfinite, Raise("No")),
    ):
        error = failure(validator, x)
        assert error.tensor is x
        assert all(part in str(error) for part in ("12 elements", "[:, 7, :]", "[0, 7, 0]"))
    assert str(error).startswith("No: ")
    assert isinstance(error, ValueError)
    twin = pickle.loads(pickle.dumps(error))
    assert (str(twin), twin.count, twin.mask.shape) == (str(error), 12, x.shape)


def test_the_mask_is_that_of_the_moment_of_failure():
    x = DIRTY.copy()
    error = failure(NAN_CATCHER, x)
    x[...] = 0
    assert (~error.mask).sum() == 2


def test_predicates_mark_the_right_cells_of_a_transposed_tensor():
    assert_array_equal(expects_elementwise(lambda v: v > 0).check(DIRTY.T), DIRTY.T > 0)
    fixed = fixes_elementwise(lambda v: v > 0, ChangeTo(9)).validate(DIRTY.T)
    assert fixed.tolist() == [[1, 9], [9, 2], [9, 9]]


def test_a_large_predicate_sees_the_current_threshold():
    x, threshold = np.arange(2**20, dtype="f4"), 1
    validator = expects_elementwise(lambda v: v >= threshold)
    assert failure(validator, x).count == 1
    threshold = 5
    assert failure(validator, x).count == 5


def test_expects_takes_the_tensor_itself_and_masks_or_verdicts():
    x = torch.tensor([[1.0, 2], [3, -4]])
    assert expects(lambda t: t.gt(0)).check(x).tolist() == [[True, True], [True, False]]
    assert failure(expects(lambda t: t.sum(1, keepdim=True) > 0), x).count == 2
    assert failure(expects(lambda t: t.sum() > 9), x).count == 4
    for bad in (lambda t: None, lambda t: np.ones(3)):
        with pytest.raises(tv.TensorvizError, match="mask"):
            expects(bad).validate(x)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("batch 3 h w", None),
        ("n _ _ n", None),
        ("... 8", None),
        ("8 3 4 ... 8", None),
        ((None, 3, ..., "w"), None),
        ("batch 1 h w", "axis 1 has length 3, not 1"),
        ("batch 3 n n", "axis 3 has length 8, but axis 2 made n = 4"),
        ("h w", "rank is 4, not 2"),
        ("a b c d e ...", "rank is 4, not at least 5"),
        ("", "rank is 4, not 0"),
    ],
)
def test_expects_shape(spec, words):
    for x in (np.zeros((8, 3, 4, 8)), tv.Tensor.placeholder((8, 3, 4, 8))):
        assert expects_shape(spec).check(x).all() == (words is None)
        if words is None:
            assert expects_shape(spec).validate(x) is x
        else:
            assert words in str(failure(expects_shape(spec), x))


@pytest.mark.parametrize(
    "make",
    [
        lambda: expects_shape("a -1"),
        lambda: expects_shape("... ..."),
        lambda: expects_shape(3),
        lambda: expects(3),
        lambda: fixes_elementwise(abs, 0),
        lambda: replaces([1, 2], 0),
        lambda: ChangeTo("zero"),
    ],
)
def test_bad_arguments_are_refused_at_once(make):
    with pytest.raises(tv.TensorvizError):
        make()


def test_combinations_run_in_order():
    assert failure(NAN_FIXER & ZERO_CATCHER, DIRTY).count == 3
    assert failure(ZERO_CATCHER & NAN_FIXER, DIRTY).count == 1
    assert_array_equal((NAN_CATCHER & INF_CATCHER).check(DIRTY), np.isfinite(DIRTY))


def test_each_has_its_own_switch_which_combinations_honour():
    both = NAN_CATCHER & expects_shape("2 3")
    NAN_CATCHER.disable()
    assert both.validate(DIRTY) is DIRTY
    assert both.check(DIRTY).all()
    both.require(DIRTY)
    assert NAN_FIXER.validate(DIRTY) is not DIRTY
    NAN_CATCHER.enable()
    assert failure(both, DIRTY).count == 2
    assert both.disable().validate(DIRTY) is DIRTY


def test_require_raises_where_a_fixer_would_fix():
    x = DIRTY.copy()
    with pytest.raises(tv.TensorValueError, match="NAN_FIXER"):
        (expects_shape("_ _") & NAN_FIXER).require(x)
    assert_array_equal(x, DIRTY)


def test_a_clean_tensor_is_validated_without_a_mask():
    x = np.ones(2**23, "f4")
    NAN_CATCHER.validate(x)
    tracemalloc.start()
    (NAN_CATCHER & NAN_FIXER & ZERO_CATCHER).validate(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.size / 32
