import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tensorviz as tv

NAN, INF = float("nan"), float("inf")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attn = nn.Linear(4, 4)
        self.norm = nn.LayerNorm(4)

    def forward(self, x):
        return self.norm(x + self.attn(x)).sqrt()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.h = nn.ModuleList([Block(), Block()])

    def forward(self, x):
        for block in self.h:
            x = block(x).nan_to_num() if block is self.h[0] else block(x)
        return x


def test_steps_name_their_modules_forward_and_backward():
    def run(model):
        model(torch.randn(2, 4)).sum().backward()

    steps = tv.trace(run, Model()).steps
    for phase in ("forward", "backward"):
        modules = {step.module for step in steps if step.phase == phase}
        assert modules == {"", *(f"h.{n}{part}" for n in "01" for part in ("", ".attn", ".norm"))}


def test_a_part_that_is_called_by_itself_keeps_its_name():
    origin = tv.trace(lambda model: model.h[1](torch.randn(2, 4)), Model()).origin()
    assert (origin.module, origin.source) == ("h.1", "self.norm(x + self.attn(x)).sqrt()")


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_bad_weight_is_named_with_its_element(mode):
    model = Model()
    model.h[1].attn.weight.data[2, 3] = NAN
    with mode():
        origin = tv.trace(model, torch.randn(1, 2, 4)).origin()
    assert (origin.op, origin.module, origin.index) == ("input", "h.1.attn", (2, 3))
    assert "`h.1.attn.weight` at [2, 3]" in origin.headline
    assert origin.exact


def test_running_statistics_carry_a_bad_batch_into_evaluation():
    def run(norm, batch):
        norm(batch.log())
        return norm.eval()(torch.ones(2, 3))

    batch = torch.rand(4, 3) + 1
    batch[2, 1] = -1
    trace = tv.trace(run, nn.BatchNorm1d(3), batch)
    assert trace.origin(index=(0, 0)) is None
    origin = trace.origin(index=(0, 1))
    assert (origin.source, origin.index, origin.exact) == ("batch.log()", (2, 1), True)
    first = next(step for step in trace.steps if "batch_norm" in step.op)
    assert first.inputs[3].load().tolist() == [0, 0, 0]


def test_autocast_overflow_is_blamed_on_the_cast():
    def run(layer, x):
        with torch.autocast("cpu", torch.float16):
            return layer(x).softmax(-1)

    origin = tv.trace(run, nn.Linear(2, 8), torch.tensor([[1.0, 1e5]])).origin()
    assert (origin.root.source, origin.root.index) == ("layer(x)", (0, 1))
    assert "cast to float16 overflows" in origin.root.cause


def negative_variance():
    norm = nn.BatchNorm1d(2).eval()
    norm.running_var[1] = -1
    return norm(torch.ones(1, 2))


def empty_sequence():
    layer = nn.MultiheadAttention(4, 2, batch_first=True).eval()
    x, padding = torch.randn(2, 3, 4), torch.tensor([[False] * 3, [True] * 3])
    with torch.no_grad():
        return layer(x, x, x, key_padding_mask=padding)[0]


def huge_scores():
    x = torch.full((1, 1, 2, 4), 1e20)
    return F.scaled_dot_product_attention(x, x, x, attn_mask=torch.full((2, 2), -INF).triu(1))


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (lambda: F.cross_entropy(torch.randn(2, 3), torch.tensor([-100, -100])), "ignore_index"),
        (lambda: F.cross_entropy(torch.randn(0, 3), torch.zeros(0).long()), "batch is empty"),
        (
            lambda: F.cross_entropy(torch.ones(1, 2), torch.tensor([0]), torch.tensor([0.0, 1])),
            "weights",
        ),
        (lambda: F.mse_loss(torch.ones(0), torch.ones(0)), "batch is empty"),
        (lambda: F.layer_norm(torch.ones(2, 4), (4,), eps=0), "spread is 0"),
        (lambda: F.layer_norm(torch.tensor([[1, INF]]), (2,)), "include inf"),
        (lambda: F.group_norm(torch.ones(1, 2, 2), 1, eps=0), "spread is 0"),
        (lambda: F.layer_norm(torch.tensor([3e38, -3e38, 3e38, -3e38]), (4,)), "overflows"),
        (lambda: torch.ones(1, 3).std(0), "degrees of freedom"),
        (lambda: torch.full((2,), -INF).log_softmax(0), "Every one of the 2 values"),
        (lambda: F.ctc_loss(-torch.ones(2, 1, 3), torch.tensor([[1, 1]]), [2], [2]), "2 frames"),
        (negative_variance, "running variance of channel 1 is -1"),
        (empty_sequence, "sequence 1 may attend to no key"),
        (huge_scores, "score of query 0 against key 0"),
    ],
)
@pytest.mark.filterwarnings("ignore:std")
def test_fused_ops_explain_themselves(run, words):
    origin = tv.trace(run).origin()
    assert words in origin.cause
    assert origin.exact
    assert run is not huge_scores or origin.root is None


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), (2, 3, 4)),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.0, "gelu", norm_first=True), (2, 3, 4)),
        (lambda: nn.LSTM(4, 3, 2, bidirectional=True), (2, 3, 4)),
        (lambda: nn.GRU(4, 3), (2, 3, 4)),
        (lambda: nn.Sequential(nn.Conv1d(3, 4, 2), nn.MaxPool1d(2), nn.RMSNorm(1)), (2, 3, 4)),
        (lambda: nn.Sequential(nn.ConvTranspose2d(2, 2, 2), nn.InstanceNorm2d(2)), (2, 2, 3, 4)),
        (lambda: nn.Sequential(nn.Upsample((5, 6), mode="bilinear"), nn.PReLU()), (2, 2, 3, 4)),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)), (2, 3, 4)),
    ],
)
def test_a_bad_element_is_found_through_any_layer(make, shape, train):
    def run(layer, x):
        with torch.set_grad_enabled(train):
            y = layer(x)
        y = y[0] if isinstance(y, tuple) else y
        if not train:
            return y
        return torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])

    x, index = torch.randn(shape), (1, *(n - 2 for n in shape[1:]))
    x[index] = NAN
    (origin,) = tv.trace(run, make().train(train), x.requires_grad_()).origins()
    assert (origin.op, origin.index, origin.exact) == ("input", index, True)


@pytest.mark.parametrize("length", [5, 32])
def test_attention_blames_a_bad_query_only_if_the_kernel_lets_it_through(length):
    query, key, value = torch.randn(3, 1, 1, length, 4).unbind()
    query, value = query.clone(), value.clone()
    query[0, 0, 3, 0] = NAN
    gets_through = F.scaled_dot_product_attention(query, key, value).isnan().any()
    value[0, 0, 1, 1] = NAN
    trace = tv.trace(F.scaled_dot_product_attention, query, key, value)
    origin = trace.origin(index=(0, 0, 3, 1))
    assert origin.index == ((0, 0, 3, 0) if gets_through else (0, 0, 1, 1))


def test_healthy_masks_are_not_leftovers():
    def run(layer):
        mask = nn.Transformer.generate_square_subsequent_mask(3)
        padding = torch.tensor([[0, 0, -INF], [0, 0, 0]])
        layer(torch.randn(3, 2, 4), mask, padding).sum().backward()
        return None if mask is not None else padding

    for dropout in (0.0, 0.5):
        assert tv.trace(run, nn.TransformerEncoderLayer(4, 2, 8, dropout)).origins() == []


def test_an_epsilon_that_float16_loses_is_named():
    origin = tv.trace(torch.nn.functional.normalize, torch.zeros(1, 2).half()).origin()
    assert "1e-12 underflows to 0 in float16" in origin.cause


def test_weight_norm_of_a_zero_row():
    layer = torch.nn.Linear(2, 2)
    layer.weight.data[1] = 0
    layer = torch.nn.utils.parametrizations.weight_norm(layer)
    origin = tv.trace(layer, torch.ones(2)).origin()
    assert (origin.index, origin.exact) == ((1, 0), True)
    assert "divides them by their norm" in origin.cause
