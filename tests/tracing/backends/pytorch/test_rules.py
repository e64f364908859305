"""Every rule against planted NaNs, on the samples that PyTorch tests its own ops with."""

import collections
import contextlib
import itertools

import numpy as np
import pytest
import torch

import tensorviz as tv
from benchmarks.cases import core_aten_ops
from tensorviz.ops import has_rule, registry
from tensorviz.ops.rules import aten  # noqa: F401
from tests.tracing.backends.pytorch import oracle

SAMPLES, CALLS = 3, 3  # per OpInfo, and per ATen overload

# These rules claim more than a kernel delivers on some samples. For the elementwise ones that is a
# NaN which the op swallows, and for the others one that a zero, a pivot or a mask stops.
GENEROUS = """
    copysign elu_backward fmax fmin hardsigmoid_backward hardswish_backward hardtanh_backward
    heaviside log_sigmoid_backward logit_backward nan_to_num nanmedian nansum sgn sign view_as_real
    threshold_backward leaky_relu_backward hardshrink_backward softshrink_backward _prelu_kernel
    _prelu_kernel_backward glu_backward _embedding_bag _fft_c2r convolution convolution_backward
    grid_sampler_2d grid_sampler_3d nll_loss_forward nll_loss2d_forward _cdist_backward cholesky
    _linalg_det _linalg_slogdet _linalg_solve_ex linalg_cholesky_ex linalg_cross linalg_pinv
    _ctc_loss _ctc_loss_backward linalg_qr linalg_lu_factor_ex linalg_solve_triangular
    _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention_for_cpu_backward
    _linalg_eigh cholesky_inverse linalg_lu linalg_lu_solve _pdist_backward
    grid_sampler_2d_backward grid_sampler_3d_backward rrelu_with_noise rrelu_with_noise_backward
    special_hermite_polynomial_h special_hermite_polynomial_he special_laguerre_polynomial_l
    special_legendre_polynomial_p
"""


def calls_of(info):
    samples = info.sample_inputs("cpu", torch.float32, requires_grad=info.supports_autograd)
    first = list(itertools.islice(samples, 30))
    with oracle.Calls() as mode:
        for sample in first[:: -(len(first) // SAMPLES or 1)]:
            # A few samples are for other devices, or have no derivative.
            with contextlib.suppress(RuntimeError):
                results = oracle.tensors_in(info(sample.input, *sample.args, **sample.kwargs))
                if ends := [x for x in results if x.requires_grad]:
                    torch.autograd.backward(ends, [torch.rand_like(x) + 0.5 for x in ends])
    return mode.calls


@pytest.mark.filterwarnings("ignore")
def test_rules_on_pytorchs_own_samples():
    from torch.testing._internal.common_methods_invocations import op_db

    calls = collections.defaultdict(list)
    for info in op_db:
        if torch.float32 in info.supported_dtypes("cpu") and "jiterator" not in info.name:
            for call in calls_of(info):
                calls[call[0]].append(call)
    rng, verdicts = np.random.default_rng(0), collections.defaultdict(set)
    for func, found in calls.items():
        if has_rule(f"aten.{(name := func.overloadpacket.__name__)}"):
            for choice in rng.permutation(len(found))[:CALLS]:
                verdicts[oracle.check(*found[choice], rng)].add(name)
    assert verdicts[None] <= {"_embedding_bag_backward", "_cdist_backward", "linalg_lstsq"}
    assert verdicts[False] <= set(GENEROUS.split())
    assert len(verdicts[True] - verdicts[False]) > 350


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("mask", [[True] * 3, [False, True, True]])
def test_the_gradient_of_a_grouped_strided_convolution(transposed, mask):
    x, weight = torch.randn(2, 4, 5, 6), torch.randn(4, 2, 2, 3)
    settings = ([2, 1], [0, 0], [1, 2], transposed, [0, 0], 2)
    gradient = torch.randn_like(torch.convolution(x, weight, None, *settings))
    func, args = torch.ops.aten.convolution_backward.default, (gradient, x, weight, [4], *settings)
    assert oracle.check(func, (*args, mask), {}, np.random.default_rng(0)) is not None


class Packed(torch.nn.GRU):
    def forward(self, x):
        return super().forward(torch.nn.utils.rnn.pack_padded_sequence(x, [2, 2, 1]))[0].data


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.LSTM(4, 3, bidirectional=True),
        lambda: torch.nn.TransformerEncoderLayer(4, 2, 6, 0.0, batch_first=True),
        lambda: torch.nn.TransformerEncoderLayer(4, 2, 6, 0.0, batch_first=True, norm_first=True),
        lambda: Packed(4, 3),
        lambda: torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(4, 2)),
    ],
)
def test_fused_layers_that_have_no_samples(make, train):
    layer = make().train(train)
    with oracle.Calls() as mode, torch.set_grad_enabled(train):
        y = oracle.tensors_in(layer(torch.randn(2, 3, 4)))[0]
        if train:
            y.backward(torch.rand_like(y))
    rng = np.random.default_rng(0)
    # What the LSTM's gradient reads of the forward pass is in a workspace that we cannot alter.
    calls = [call for call in mode.calls if "rnn_layer_backward" not in call[0].name()]
    assert None not in [oracle.check(*call, rng) for call in calls]


def test_the_oracle_objects_to_a_wrong_rule(monkeypatch):
    wrong = tv.ops.Op("aten.cumsum", relate=lambda site, x, _: site.elementwise(x))
    monkeypatch.setitem(registry._OPS, "aten.cumsum", wrong)
    with pytest.raises(AssertionError, match="reaches more"):
        oracle.check(
            torch.ops.aten.cumsum.default, (torch.ones(4), 0), {}, np.random.default_rng(0)
        )


def test_nearly_all_core_ops_have_a_rule():
    ruled, unruled = core_aten_ops()
    assert len(ruled) > 140
    assert unruled <= {"as_strided", "resize_"}
