import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tensorviz as tv


def gradient(function, values):
    x = torch.tensor(values, requires_grad=True)
    function(x).sum().backward()
    return x.grad


@pytest.mark.parametrize(
    ("function", "at", "source", "words"),
    [
        (lambda x: x.sqrt() + 1, 0.0, "x.sqrt()", "slope of sqrt at 0 is infinite"),
        (lambda x: x**0.5 + 1, 0.0, "x**0.5", "slope of x ** p at 0 is infinite"),
        (lambda x: x.acos() + 1, 1.0, "x.acos()", "slope of acos at 1 and -1 is infinite"),
        (lambda x: x.log().where(x > 0, 0), 0.0, "x.log()", "masked or unused"),
        (lambda x: (1 / x).where(x > 0, 0), 0.0, "1 / x", "masked or unused"),
    ],
)
def test_a_bad_gradient_names_the_forward_op_and_its_slope(function, at, source, words):
    origin = tv.trace(gradient, function, [0.5, at]).origin()
    assert (origin.source, origin.phase, origin.index) == (source, "backward", (1,))
    assert words in origin.cause
    assert origin.exact


def test_an_in_place_op_on_a_view_keeps_its_line():
    def function(x):
        y = x.clone()
        y[1:].sqrt_()
        torch.ones(2).exp()
        return y * 2

    origin = tv.trace(gradient, function, [1.0, 4.0, 0.0]).origin()
    assert (origin.source, origin.phase, origin.exact) == ("y[1:].sqrt_()", "backward", True)


def test_second_derivatives_and_func_transforms():
    def curvature(x):
        (slope,) = torch.autograd.grad((x**1.5).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x)

    origin = tv.trace(curvature, torch.tensor([1.0, 0.0], requires_grad=True)).origin()
    assert (origin.source, origin.phase, origin.index) == ("x**1.5", "backward", (1,))
    per_sample = torch.vmap(torch.func.grad(lambda x: (x.sqrt() * 2).sum()))
    origin = tv.trace(per_sample, torch.tensor([[1.0, 2.0], [0.0, 1.0]])).origin()
    assert (origin.source, origin.phase, origin.index) == ("x.sqrt()", "backward", (1, 0))


def test_a_custom_function_is_followed_into_its_backward():
    class Root(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(root := x.sqrt())
            return root

        @staticmethod
        def backward(ctx, incoming):
            return 0.5 * incoming / ctx.saved_tensors[0]

    origin = tv.trace(gradient, Root.apply, [1.0, 0.0]).origin()
    assert origin.source == "0.5 * incoming / ctx.saved_tensors[0]"
    assert (origin.phase, origin.index, origin.exact) == ("backward", (1,), True)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    def block(x):
        return (x.sqrt() + 1).square()

    def function(x):
        return checkpoint(block, x * 1, use_reentrant=reentrant).where(x > -1, 0)

    slope = tv.trace(gradient, function, [1.0, 0.0]).origin()
    assert (slope.source, slope.phase, slope.exact) == ("x.sqrt()", "backward", True)
    recomputed = tv.trace(gradient, function, [1.0, -4.0]).origin()
    assert (recomputed.source, recomputed.phase, recomputed.exact) == ("x.sqrt()", "forward", True)


def test_a_graph_from_before_the_trace_is_not_given_a_line_it_does_not_have():
    x = torch.zeros(2, requires_grad=True)
    loss = x.sqrt().sum()
    origin = tv.trace(lambda: torch.autograd.grad(loss, x)).origin()
    assert "slope of sqrt" in origin.cause
    assert not origin.exact
    assert "forward op was not traced" in origin.doubt_text


OPTIMISERS = [
    (torch.optim.SGD, {"lr": 0.1, "momentum": 0.9}),
    (torch.optim.SGD, {"lr": 0.1, "momentum": 0.9, "fused": True}),
    (torch.optim.Adam, {}),
    (torch.optim.AdamW, {"foreach": True, "amsgrad": True}),
    (torch.optim.AdamW, {"fused": True}),
    (torch.optim.RMSprop, {"foreach": True}),
    (torch.optim.Adagrad, {}),
]


@pytest.mark.parametrize(("kind", "options"), OPTIMISERS)
def test_a_nan_is_followed_through_an_optimiser(kind, options):
    def train():
        other, weight = nn.Parameter(torch.ones(3)), nn.Parameter(torch.ones(3))
        optimiser = kind([other, weight], **options)
        for scale in ([1.0, 1.0, 1.0], [1.0, -1.0, 1.0], [1.0, 1.0, 1.0]):
            optimiser.zero_grad()
            ((weight * torch.tensor(scale).sqrt()).sum() + other.sum()).backward()
            optimiser.step()
        return weight

    (origin,) = tv.trace(train).origins()
    assert (origin.source, origin.index) == ("torch.tensor(scale).sqrt()", (1,))
    assert (origin.exact, origin.spoils) == (True, 1)


@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimiser_step_names_the_module_and_is_a_leftover(foreach):
    def train():
        model = nn.Sequential(nn.Identity(), nn.Linear(2, 1)).half()
        model(torch.tensor([[1.0, 0.0]]).half()).sum().backward()
        torch.optim.Adam(model.parameters(), foreach=foreach).step()

    (origin,) = tv.trace(train).origins()
    assert (origin.module, origin.index, origin.phase) == ("1", (0, 1), "forward")
    assert "0 / 0" in origin.cause


def test_a_gradient_is_a_leftover_even_if_its_model_has_died():
    def run():
        model = nn.Linear(2, 2, bias=False)
        model(torch.zeros(1, 2)).sqrt().sum().backward()

    origin = tv.trace(run).origin()
    assert (origin.kind, origin.root.source) == ("nan", "model(torch.zeros(1, 2)).sqrt()")


def test_a_gradient_that_was_bad_before_the_trace_is_named():
    model = nn.Linear(2, 1, bias=False)
    model.weight.grad = torch.tensor([[0.0, torch.nan]])
    origin = tv.trace(lambda model: torch.optim.SGD(model.parameters()).step(), model).origin()
    assert "`model.weight.grad` at [0, 1]" in origin.headline
    assert origin.exact


def test_overflows_that_a_scaler_skips_are_handled():
    def train(model):
        optimiser, scaler = torch.optim.SGD(model.parameters(), 0.01), torch.amp.GradScaler("cpu")
        for _ in range(6):
            optimiser.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.ones(2, 4)).float().sum()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()

    model = nn.Linear(4, 2)
    before = copy.deepcopy(model)
    trace = tv.trace(train, model)
    assert any(not step.outputs[0].finite for step in trace.steps)
    assert not torch.equal(before.weight, model.weight)
    assert trace.origins() == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_gradient_is_followed_through_complex_numbers(dtype):
    def run(signals):
        window = torch.hann_window(16, dtype=dtype)
        spectrum = torch.stft(signals, 16, window=window, return_complex=True)
        (spectrum.real**2 + spectrum.imag**2).sqrt().sum().backward()
        return signals.grad

    signals = torch.randn(3, 64, dtype=dtype) * torch.tensor([[1], [0], [1]])
    trace = tv.trace(run, signals.requires_grad_())
    origin = trace.origin()
    assert (origin.index[0], origin.exact, origin.root.exact) == (1, True, True)
    assert origin.root.cause.startswith("The slope of sqrt at 0")
    assert {each.line for each in trace.origins() if each.exact} == {origin.line}


@pytest.mark.parametrize(
    ("factorise", "said"),
    [(torch.linalg.eigh, "Two eigenvalues are equal"), (torch.linalg.svd, "Two singular values")],
)
def test_repeated_eigenvalues_are_named(factorise, said):
    x = torch.eye(3, requires_grad=True)
    origin = tv.trace(lambda: torch.autograd.grad(factorise(x)[-1][0].sum(), x)).origin()
    assert origin.exact
    assert said in str(origin)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_pass_that_anomaly_mode_stops_has_its_origin():
    x = torch.zeros(1, requires_grad=True)
    with torch.autograd.detect_anomaly(), pytest.raises(RuntimeError, match="nan") as caught:
        tv.trace(lambda: (x * x).sqrt().backward())
    origin = caught.value.tensorviz_trace.origin()
    assert (origin.source, origin.phase, origin.root.op) == ("x * x", "backward", "div")


def test_an_earlier_gradient_is_part_of_the_slope():
    def penalty(x, w):
        (slope,) = torch.autograd.grad((w * x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.pow(2).sum().sqrt(), w)

    x, w = torch.ones(2, requires_grad=True), torch.zeros(2, requires_grad=True)
    assert tv.trace(penalty, x, w).origin().cause.startswith("An infinite gradient reaches pow")


def test_a_root_mean_square_of_zero():
    x = torch.zeros(2, requires_grad=True)
    trace = tv.trace(lambda: torch.nn.functional.mse_loss(x, torch.zeros(2)).sqrt().backward())
    assert trace.origin().cause.startswith("An infinite gradient reaches mse_loss where its slope")
