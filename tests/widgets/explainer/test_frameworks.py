"""The same pictures from PyTorch and JAX: windows, norms, gradients and mistakes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.nn import functional

import tensorviz as tv
from tensorviz.widgets.explainer.presenter import ExplainerPresenter
from tests.widgets.explainer.teaching import BIAS, A, B, failing, formula, said, scene_of

IMAGE = np.arange(25, dtype=np.float32).reshape(1, 1, 5, 5)
KERNEL = np.float32([[[[1, 0], [-1, 2]]]])


@pytest.fixture(params=[torch.tensor, jnp.array], ids=["torch", "jax"])
def make(request):
    return lambda x: request.param(np.float32(x))


def test_a_product(make):
    scene = scene_of(tv.trace(lambda a, b: a @ b, make(A), make(B)))
    assert formula(scene, 1, 2) == "out[1, 2] = 4·2 + 5·1 + 6·3 = 31"
    assert said(scene).startswith("(2, 3) @ (3, 4) → (2, 4): the shared axis of length 3")


def test_a_shape_error(make):
    scene = scene_of(failing(lambda a: a @ a, make(A)))
    assert [panel["styles"] for panel in scene["inputs"]] == [["", "clash"], ["clash", ""]]
    assert "Try `a @ a.T`" in said(scene)
    assert scene["inputs"][0]["window"]["grid"]["cells"]["labels"] == [*"123456"]


def test_accidental_and_deliberate_broadcasts(make):
    column, vector = make(A[:, :1]), make(A[:, 1])
    assert "(2, 1) and (2,) broadcast" in repr(tv.trace(lambda: column - vector))
    assert "accident" not in repr(tv.trace(lambda: vector[:, None] - vector))


@pytest.mark.parametrize(
    ("convolve", "make"),
    [
        (lambda x, w: functional.conv2d(x, w, stride=2, padding=1, dilation=2), torch.tensor),
        (
            lambda x, w: jax.lax.conv_general_dilated(x, w, (2, 2), [(1, 1)] * 2, None, (2, 2)),
            jnp.array,
        ),
    ],
)
def test_a_convolution(convolve, make):
    scene = scene_of(tv.trace(convolve, make(IMAGE), make(KERNEL)))
    assert "stride 2, padding 1 and dilation 2" in said(scene)
    assert "(5 + 2 − 3) // 2 + 1 = 3" in said(scene)
    assert formula(scene, 0, 0, 1, 1) == "out[0, 0, 1, 1] = 6·1 + 8·0 + 16·(-1) + 18·2 = 26"
    assert formula(scene, 0, 0, 0, 1) == "out[0, 0, 0, 1] = 6·(-1) + 8·2 = 10"
    # The padded input is 7 cells wide.
    assert scene["readings"]["1"]["frames"][0] == [2, 4, 16, 18]


def test_a_convolution_with_its_channels_last():
    rng = np.random.default_rng(0)
    x, w = (jnp.array(rng.integers(1, 9, s), "float32") for s in [(1, 3, 3, 2), (2, 2, 2, 1)])
    layout = ("NHWC", "HWIO", "NHWC")
    trace = tv.trace(jax.lax.conv_general_dilated, x, w, (1, 1), "VALID", None, None, layout)
    _, terms, total = formula(scene_of(trace), 0, 1, 0, 0).split(" = ")
    assert terms.count("·") == 8
    assert eval(terms.replace("·", "*")) == float(total) == trace.result[0, 1, 0, 0]


@pytest.mark.parametrize(
    ("program", "index", "expected"),
    [
        (lambda x, a: functional.max_pool2d(x, 2), (0, 0, 1, 0), "max(10, 11, 15, 16) = 16"),
        (lambda x, a: functional.avg_pool2d(x, 2, 2, 1), (0, 0, 0, 1), "(1 + 2) / 4 = 0.75"),
        (lambda x, a: a.softmax(0), (0, 0), "exp(1) / (exp(1) + exp(4)) ≈ 0.0474"),
        (lambda x, a: functional.layer_norm(a, (3,)), (0, 2), "(3 − mean 2) / std 0.816 ≈ 1.22"),
        (lambda x, a: torch.nn.BatchNorm1d(3)(a), (1, 0), "(4 − mean 2.5) / std 1.5 · 1 + 0 ≈ 1"),
        (lambda x, a: functional.linear(a, a, a[:, 0]), (0, 1), "1·4 + 2·5 + 3·6 + 4 = 36"),
        (lambda x, a: torch.add(a, a, alpha=2), (0, 1), "add(2, 2, 2) = 6"),
    ],
)
def test_torch_formulas(program, index, expected):
    scene = scene_of(tv.trace(program, torch.tensor(IMAGE), torch.tensor(np.float32(A))))
    assert formula(scene, *index).partition(" = ")[2] == expected


def test_a_torch_view_has_its_strides():
    scene = scene_of(tv.trace(lambda a: a.view(3, 2), torch.tensor(A)))
    assert "A view: it shares the memory of `a`. Strides, in elements: (3, 1) → (2, 1)" in said(
        scene
    )


def test_steps_that_only_suit_the_kernel_are_passed_over(mount):
    a, b = torch.tensor(A), torch.tensor(B)
    trace = tv.trace(lambda: torch.einsum("ij,jk->ik", a, b) + torch.tensor(BIAS))
    explainer = tv.Explainer(trace)
    assert "the shared axis of length 3" in said(scene_of(trace, explainer.step))
    view, product = mount(explainer), explainer.step
    view.page.locator(".tv-lesson").press("End")
    view.page.get_by_role("button", name="every op").click()
    view.page.locator(".tv-lesson").press("Home")
    view.settle()
    assert explainer.step == 0 < product


def backward_by_torch():
    w = torch.tensor(np.float32(B), requires_grad=True)
    (torch.tensor(np.float32(A)) @ w).square().sum().backward()


def backward_by_jax():
    return jax.grad(lambda w: jnp.square(jnp.float32(A) @ w).sum())(jnp.float32(B))


@pytest.mark.parametrize("program", [backward_by_torch, backward_by_jax])
def test_a_gradient_is_a_backward_step_on_the_forward_line(program):
    trace = tv.trace(program)
    product = [step for step in trace.steps if step.op in ("mm", "dot_general")][-1]
    scene = scene_of(trace, product.number)
    assert scene["backward"]
    assert scene["excerpt"]["lines"][-1]["marked"].endswith("@ w")
    assert [panel["label"] for panel in scene["inputs"]].count("upstream") == 1
    assert formula(scene, 0, 0).split(" = ")[-1] == str((A.T @ (2 * A @ B))[0, 0])
    assert "data:text/javascript" in ExplainerPresenter(trace).html()


def test_a_whole_transformer_layer_and_its_gradient():
    layer = torch.nn.TransformerEncoderLayer(4, 2, 4)
    lesson = ExplainerPresenter(
        tv.trace(lambda x: layer(x).softmax(-1)[0].sum().backward(), torch.ones(2, 4))
    )
    assert len(lesson.state(offline=True)["steps"]) == lesson.count > 50
