import copy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import _get_current_dispatch_mode

import tensorviz as tv


def train(model, optimiser):
    for _ in range(2):
        optimiser.zero_grad()
        with torch.autocast("cpu"):
            loss = model(torch.randn(2, 3, 8)).float().square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
    with torch.inference_mode():
        result = model.eval()(torch.randn(2, 3, 8))
    gradients = [parameter.grad for parameter in model.parameters()]
    return [loss, result, *model.state_dict().values(), *gradients, torch.get_rng_state()]


def test_results_gradients_and_random_state_are_the_same():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = nn.Sequential(nn.Conv1d(3, 3, 1), nn.BatchNorm1d(3), layer, nn.Linear(8, 2))
    runs = []
    for call in (lambda *args: tv.trace(train, *args, memory=2**16).result, train):
        torch.manual_seed(1)
        own = copy.deepcopy(model)
        runs.append(call(own, torch.optim.AdamW(own.parameters())))
    for traced, plain in zip(*runs, strict=True):
        assert torch.equal(traced, plain)
        assert (type(traced), traced.stride()) == (type(plain), plain.stride())


def test_storages_can_still_be_resized_and_freed():
    def run(x):
        y = x.log()
        y.untyped_storage().resize_(0)
        return torch.add(x, 1, out=torch.empty(0)).log()

    x = torch.tensor([1.0, -2.0])
    trace = tv.trace(run, x)
    assert repr(trace)
    assert len(trace.steps.peaks())
    assert x.resize_(100).shape == trace.result.resize_(100).shape


def test_tensors_without_memory_pass_through():
    def run(x):
        torch.ones(2, device="meta").log().view(-1)
        return torch.autograd.grad((x.sgn() + x).sum(), x)[0]

    trace = tv.trace(run, torch.ones(2, requires_grad=True))
    assert (trace.result.tolist(), trace.origin()) == ([1, 1], None)


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM, nn.GRUCell])
def test_recurrent_layers_in_inference_mode(kind):
    run, x = torch.inference_mode()(kind(3, 2)), torch.randn(4, 3)
    assert torch.equal(tv.trace(run, x).result[0], run(x)[0])


def test_an_error_passes_through_with_its_shapes_and_leaves_no_mode():
    with pytest.raises(RuntimeError, match="cannot be multiplied") as caught:
        tv.trace(lambda: torch.ones(2, 3) @ torch.ones(4, 5))
    assert "(2, 3) and (4, 5)" in caught.value.__notes__[0]
    assert caught.value.tensorviz_trace.failed.op == "mm"
    assert _get_current_dispatch_mode() is None


def test_a_validator_stops_a_backward_pass():
    x = torch.tensor([1.0, 0.0], requires_grad=True)
    with pytest.raises(tv.TensorValueError) as caught:
        tv.trace(lambda: x.sqrt().sum().backward(), validators=[tv.validators.INF_CATCHER])
    assert caught.value.indices.tolist() == [[1]]
    assert "x.sqrt()" in caught.value.__notes__[0]
    assert x.grad is None


def test_a_compiled_function_is_traced_eagerly_and_still_compiles():
    graphs = []

    @torch.compile(backend=lambda graph, _: (graphs.append(graph), graph)[1], fullgraph=True)
    def function(x):
        return x.log() + 1

    trace = tv.trace(function, -torch.ones(2))
    assert (trace.origin().source, graphs) == ("x.log()", [])
    assert "run eagerly" in trace.notes[0]
    function(torch.ones(2))
    assert len(graphs) == 1


def test_asking_for_an_origin_repeats_no_warning(capfd, recwarn):
    trace = tv.trace(lambda: torch.ones(1).std())
    assert trace.origin().exact
    assert (len(recwarn), capfd.readouterr().err) == (1, "")


def test_cond_and_custom_ops():
    @torch.library.custom_op("tests::halve", mutates_args=())
    def halve(x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(x.numpy() / 2)

    x = torch.tensor([1.0, -1.0])
    origin = tv.trace(torch.cond, x[0] > 0, lambda x: x.log(), lambda x: x.exp(), (x,)).origin()
    assert (origin.source, origin.exact) == ("x.log()", True)
    origin = tv.trace(lambda: halve(x.log())).origin()
    assert (origin.source, origin.exact) == ("x.log()", False)


def test_a_script_may_import_torch_after_the_trace_began(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, torch\n"
        "model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.LayerNorm(2, eps=0))\n"
        "model[0].bias.data.zero_()\n"
        "print(model(torch.zeros(1, 2)), 'torch._dynamo' in sys.modules)\n"
    )
    command = [sys.executable, "-m", "tensorviz", "trace", str(script)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode
    assert ") False" in done.stdout
    assert "in module 1 (script.py, line 4)" in done.stdout + done.stderr
