"""The path that GPU tensors take, run on CPU tensors."""

import contextlib
import sys
import types

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tensorviz as tv
from tensorviz.core.sources import device
from tensorviz.core.sources.adapters import adapt
from tensorviz.core.sources.adapters import jax as jax_adapter
from tensorviz.core.sources.adapters import torch as torch_adapter
from tensorviz.core.stats.checks import any_of, fingerprint
from tensorviz.core.stats.find_next import rank
from tensorviz.core.stats.survey import survey
from tensorviz.core.stats.tiles import tile
from tests.core.oracles import MASKS, assert_summary, dirty, random_shape


@pytest.fixture(autouse=True)
def cpu_as_device(monkeypatch):
    monkeypatch.setattr(torch_adapter, "_REDUCED_ON", {"cpu"})
    monkeypatch.setattr(jax_adapter, "_REDUCED_ON", {"cpu"})


@pytest.fixture
def many_blocks(monkeypatch):
    monkeypatch.setattr(device, "_SMALLEST_BLOCK", 60)
    monkeypatch.setattr(device, "_FEWEST_BLOCKS", 4)
    monkeypatch.setattr("tensorviz.core.stats.hits.FEW", 5)


@pytest.fixture
def copied(monkeypatch):
    """The size in bytes of each copy to the host."""
    sizes, to_numpy = [], torch_adapter._to_numpy
    monkeypatch.setattr(
        torch_adapter, "_to_numpy", lambda t: (sizes.append(t.nbytes), to_numpy(t))[1]
    )
    return sizes


class Results(TorchDispatchMode):
    """Notes the dtype and the size in bytes of each tensor that is made."""

    def __init__(self):
        super().__init__()
        self.made = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not op.is_view:
            self.made.append((result.dtype, result.nbytes))
        return result


def assert_as_on_host(tensor, x, indices=()):
    source = adapt(tensor)
    assert isinstance(source, device.DeviceSource)
    ours, expected = survey(source), survey(x)
    wide = x.astype(float) if x.dtype.kind in "fV" else x
    assert_summary(ours.summary, wide.astype(int) if x.dtype == bool else wide)
    assert ours.findings == expected.findings
    for axis in range(x.ndim):
        np.testing.assert_equal(vars(ours.marks(axis)), vars(expected.marks(axis)))
    for kind in "nonfinite", "zero":
        found, where = tv.locate(source, kind, 2000), np.argwhere(MASKS[kind](wide))
        assert (found.count, found.indices.tolist()) == (len(where), where[:2000].tolist())
        assert str(found) == str(tv.locate(x, kind, 2000))
        assert any_of(source, kind) == bool(len(where))
    for index in indices:
        np.testing.assert_equal(vars(tile(source, index, (3, 4))), vars(tile(x, index, (3, 4))))


def test_random_tensors(many_blocks):
    rng = np.random.default_rng(0)
    for _ in range(40):
        x = dirty(rng, random_shape(rng), rng.choice(["f2", "f4", "f8"]), rng.choice([0, 0.1, 0.9]))
        order = rng.permutation(x.ndim)
        tensor = torch.from_numpy(x.transpose(order).copy()).permute(np.argsort(order).tolist())
        lead = (0,) * max(x.ndim - 2, 0)
        flipped = lead + (slice(None, None, -2),) * min(x.ndim, 2)
        assert_as_on_host(tensor, x, [lead, flipped])
        assert rank(tensor, "zero", [n - 1 for n in x.shape]) == (x.ravel()[:-1] == 0).sum()


@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "complex128", "int8", "int64", "bool"]
)
def test_dtypes(dtype, many_blocks):
    x = dirty(np.random.default_rng(1), (12, 14), share=0.3) * 20
    x = np.nan_to_num(x, posinf=127, neginf=-128) if dtype[0] == "i" else x
    tensor = torch.from_numpy(x).to(getattr(torch, dtype))
    assert_as_on_host(tensor, adapt(tensor).read().copy(), [(), np.s_[3]])


def test_extremes_and_patterns(many_blocks):
    for x in [
        np.array([[1e308, -1e308, 5e-324]] * 3),
        2**62 + np.arange(200).reshape(10, 20),
        np.triu(np.full((20, 20), -np.inf, np.float32), 1),
        np.full((9, 9), 60000, np.float16),
    ]:
        assert_as_on_host(torch.from_numpy(x), x, [()])


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.uint32])
def test_jax(dtype):
    x = dirty(np.random.default_rng(2), (40, 60), share=0.7)
    x = (np.abs(np.nan_to_num(x, posinf=3e9, neginf=1)) if dtype is np.uint32 else x).astype(dtype)
    tensor = jnp.asarray(x)
    with jax.debug_nans(True), jax.numpy_dtype_promotion("strict"):
        assert_as_on_host(tensor, x, [np.s_[::-1]])
    assert jnp.ones(1).dtype == np.float32


def test_jax_counts_no_subnormal_as_zero():
    assert tv.summary(jnp.asarray(np.array([1e-45, 0, -0.0, 1], np.float32))).zeros == 2


def test_the_cupy_adapter_on_a_numpy_stand_in(monkeypatch, many_blocks):
    class OnDevice(np.lib.mixins.NDArrayOperatorsMixin):
        device = types.SimpleNamespace(id=0)

        def __init__(self, x):
            self.shape, self.dtype, self.strides, self._x = x.shape, x.dtype, x.strides, x

        def __getitem__(self, index):
            return self._x[index]

    cupy = types.ModuleType("cupy")
    vars(cupy).update(ndarray=OnDevice, asnumpy=np.array, __getattr__=lambda n: getattr(np, n))
    cupy.cuda = types.SimpleNamespace(Device=contextlib.nullcontext)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    x = dirty(np.random.default_rng(3), (20, 30), share=0.5)
    assert_as_on_host(OnDevice(x), x, [()])
    with np.errstate(all="ignore"):  # A GPU raises no flags.
        assert_compared_as_on_host(OnDevice, x, x[::-1])


def test_the_inspector_the_validators_and_compare():
    tensor = torch.ones(3, 700, 700)
    tensor[2, 5, 6] = torch.nan
    inspector = tv.Inspector(tensor)
    assert (inspector.index[0], "NaN at [2, 5, 6]" in repr(inspector)) == (2, True)
    inspector.close()
    with pytest.raises(tv.TensorValueError, match=r"\[2, 5, 6\]"):
        tv.validators.NAN_CATCHER.validate(tensor)
    assert tv.compare(tv.validators.NAN_FIXER.validate(tensor), tensor).worst == (2, 5, 6)


def assert_compared_as_on_host(put, a, b, **tolerances):
    ours, expected = tv.compare(put(a), put(b), **tolerances), tv.compare(a, b, **tolerances)
    assert (ours.count, ours.findings) == (expected.count, expected.findings)
    np.testing.assert_array_equal(ours.indices, expected.indices)
    for name in "max_abs", "max_rel":
        assert getattr(ours, name) == pytest.approx(getattr(expected, name), rel=3e-7, abs=0)
    assert (ours.worst is None) == (expected.worst is None)
    if ours.worst is not None:
        worst, best = (tv.compare(a[r.worst], b[r.worst], **tolerances) for r in (ours, expected))
        assert not worst and worst.max_abs == pytest.approx(best.max_abs, rel=3e-7, abs=0)


def test_random_comparisons(many_blocks):
    rng = np.random.default_rng(4)
    for _ in range(60):
        shape = random_shape(rng)
        a = dirty(rng, shape, rng.choice(["f2", "f4", "f8", "c8"]), rng.choice([0, 0.2]))
        near = np.where(np.isfinite(a), a, 0) * 1e-3 * rng.standard_normal(shape) + a
        b = np.where(rng.random(shape) < rng.choice([0, 0.1]), dirty(rng, shape), near.real)
        b = b.astype(rng.choice(["f2", "f4", "f8"]))
        rtol, atol = rng.choice([0, 1e-3]), rng.choice([0, 1e-4, 1e300])
        assert_compared_as_on_host(torch.from_numpy, a, b, rtol=rtol, atol=atol)


@pytest.mark.parametrize("put", [torch.from_numpy, jnp.asarray], ids=["torch", "jax"])
def test_comparisons_that_float32_alone_would_get_wrong(put):
    values = np.float32([0, -0.0, 1e-45, 3e-45, 1e-38, 1e-20, 1, 1e25, 3e38, -3e38, np.inf, np.nan])
    a, b = np.meshgrid(values, values)
    for rtol, atol in [(0, 0), (1e-5, 1e-8), (1, 0), (0, 1), (1e20, 0)]:
        assert_compared_as_on_host(put, a, b, rtol=rtol, atol=atol)
    edge = np.random.default_rng(5).random((12, 12), np.float32)
    assert_compared_as_on_host(put, edge * np.float32(0.3), edge, rtol=0.7, atol=0)
    large = 2**30 + np.arange(144, dtype=np.int32).reshape(12, 12)
    assert_compared_as_on_host(put, large, large.T.copy())
    assert_compared_as_on_host(put, large, large.astype(np.float32), rtol=0)


def test_tensors_in_different_places_meet_on_the_host():
    x = np.arange(6, dtype=np.float32)
    for other in x[::-1].copy(), jnp.asarray(x[::-1].copy()):
        assert tv.compare(torch.from_numpy(x), other).max_abs == 5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_a_comparison_copies_only_results_and_needs_no_float64(dtype, copied):
    a, b = (torch.randn(2, 1024, 1024, generator=torch.Generator().manual_seed(0)) * 9).clamp(0)
    a, b = a.to(dtype), b.to(dtype).T
    with Results() as results:
        count = tv.compare(a, b, 0, 0).count
    assert count == (a != b).sum()
    assert 0 < sum(copied) < a.numel() / 2
    assert torch.float64 not in {dtype for dtype, _ in results.made}


def test_a_change_is_noticed():
    tensor = torch.arange(1.0, 9, dtype=torch.float64)
    seen = {fingerprint(adapt(tensor)), fingerprint(adapt(tensor))}
    for change in torch.Tensor.neg_, lambda t: t.copy_(t.flip(0)), lambda t: t[3].fill_(0):
        change(tensor)
        seen.add(fingerprint(adapt(tensor)))
    assert len(seen) == 4


def test_only_results_are_copied_and_no_temporary_is_large(copied):
    tensor = torch.randn(2048, 2048).T
    tensor[:, 100:300] = torch.nan
    with Results() as results:
        assert tv.summary(tensor).nan == tv.locate(tensor).count == 2048 * 200
        assert tile(tensor, (), (64, 64)).flags.shape == (64, 64)
        fingerprint(adapt(tensor))
    assert 0 < sum(copied) < tensor.nbytes / 50
    assert 0 < max(size for _, size in results.made) <= tensor.nbytes / 16
