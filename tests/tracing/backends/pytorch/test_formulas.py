"""PyTorch has other formulas for these ops under a dispatch mode. A trace must not show it."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import tensorviz as tv

MASK = torch.arange(40) % 3 == 0
FUNCTIONS = {
    "prod": torch.prod,
    "prod along an axis": lambda x: x.prod(-1),
    "prod, keeping the axis": lambda x: x.prod(0, keepdim=True),
    "prod in float64": lambda x: x.prod(0, dtype=torch.float64),
    "max": torch.max,
    "min": torch.min,
    "median": torch.median,
    "nanmedian": torch.nanmedian,
    "masked_fill": lambda x: x.masked_fill(MASK, x[1, 1]),
}


def assert_same(function, *args):
    traced = tv.trace(function, *args).result
    torch.testing.assert_close(traced, function(*args), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("planted", [[], [0.0], [0.0, 0.0], [torch.inf], [torch.nan], [9.0, 9.0]])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_are_those_of_a_plain_run(name, planted):
    x = torch.rand(5, 40) + 0.6
    x[0, : len(planted)] = torch.tensor(planted)
    function, x = FUNCTIONS[name], x.requires_grad_()
    seed = torch.randn_like(function(x))

    def gradients():
        y = function(x)
        found = [torch.autograd.grad(y, x, seed * k, retain_graph=True) for k in (1, torch.inf)]
        batch = torch.stack([seed, seed * torch.inf])
        found += torch.autograd.grad(y, x, batch, retain_graph=True, is_grads_batched=True)
        (slope,) = torch.autograd.grad((y * y).sum(), x, create_graph=True)
        return found, slope, torch.func.grad(lambda x: function(x).sum())(x)

    assert_same(gradients)


def test_an_overflowed_product_gives_its_nan_and_says_why():
    x = torch.tensor([torch.inf, 2.0], requires_grad=True)
    origin = tv.trace(lambda: torch.autograd.grad(x.prod(), x)).origin()
    assert (origin.kind, origin.phase, origin.source) == ("nan", "backward", "x.prod()")
    assert origin.exact
    assert origin.cause.startswith("PyTorch finds the slope of prod by dividing")


def test_a_validator_sees_no_nan_that_a_plain_run_lacks():
    x = torch.tensor([0.0, -1.0], requires_grad=True)
    tv.trace(lambda: x.max().sqrt().backward(), validators=[tv.validators.NAN_CATCHER])
    assert x.grad.tolist() == [torch.inf, 0]


def test_under_checkpointing_only_a_product_is_in_doubt():
    def run(function, x):
        return torch.autograd.grad(checkpoint(function, x, use_reentrant=False), x, seed)[0]

    x, seed = torch.tensor([2.0, 3.0], requires_grad=True), torch.tensor(torch.inf)
    assert_same(run, torch.max, x)
    assert_same(run, torch.prod, x)
    x, seed = torch.tensor([2.0, 1e30], requires_grad=True), torch.tensor(1e30)
    assert "another formula" in tv.trace(run, torch.prod, x).origin().doubt_text


def test_singular_values_and_eigenvalues_are_those_of_a_plain_run():
    def run(x):
        linalg = torch.linalg
        norms = linalg.norm(x, 2), linalg.matrix_norm(x, "nuc"), x.norm("nuc"), linalg.cond(x)
        return linalg.svdvals(x), linalg.eigvalsh(x, "U"), norms, linalg.svd(x), linalg.eigh(x)

    assert_same(run, torch.randn(30, 30))
    assert_same(run, torch.randn(30, 30, requires_grad=True))
    assert_same(torch.func.grad(lambda x: torch.linalg.svdvals(x).sum()), torch.randn(30, 30))
