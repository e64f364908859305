import io
import math
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import tensorviz as tv


@pytest.mark.parametrize(
    "cross",
    [
        lambda t: t.numpy() * 2,
        lambda t: np.asarray(t) * 2,
        lambda t: np.array(t).sum(),
        lambda t: np.exp(t),
        lambda t: t * np.ones(3),
        lambda t: np.stack([t, t]),
        lambda t: t[1].item() + 1,
        lambda t: float(t.sum()) + 1,
        lambda t: math.exp(t[1]),
        lambda t: sum(t.tolist()),
        lambda t: torch.ones(2) * t[1].item(),
        lambda t: torch.full((2,), t[1].item()),
        lambda t: torch.tensor([t[0].item(), t[1].item()]),
        lambda t: torch.tensor([t[0], t[1]]),
        lambda t: torch.as_tensor(t.numpy() + 1, dtype=torch.float64),
        lambda t: torch.Tensor(t.numpy() + 1),
        lambda t: torch.ones(2) * t.numpy().sum(),
        lambda t: torch.from_dlpack(t.numpy() + 1),
        lambda t: jnp.asarray(t) * 2,
        lambda t: torch.tensor(np.asarray(jnp.asarray(t.numpy()) * 2)),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch's __array__ is out of date.
def test_the_thread_holds(cross):
    origin = tv.trace(lambda x: cross(x.log()), torch.tensor([1.0, -1.0, 2.0])).origin()
    assert (origin.source, origin.index, origin.exact) == ("x.log()", (1,), True)


def test_a_nan_from_numpy_is_followed_through_a_data_loader():
    class Data:
        def __len__(self):
            return 2

        def __getitem__(self, i):
            return np.sqrt(np.array([1.0, 0.5 - i]))

    origin = tv.trace(lambda: [batch.sum() for batch in DataLoader(Data(), 2)]).origin()
    assert (origin.op, origin.index, origin.exact) == ("sqrt", (1,), True)


def test_loaded_data_is_blamed_on_the_line_that_loaded_it(tmp_path):
    torch.save(torch.tensor([1.0, math.nan]), path := tmp_path / "x.pt")
    origin = tv.trace(lambda: torch.load(path) * 2).origin()
    assert (origin.source, origin.index, origin.exact) == ("torch.load(path)", (1,), True)


def test_a_function_of_pytorch_can_be_traced_by_itself():
    trace = tv.trace(torch.matmul, torch.ones(2, 3), torch.ones(3, 4))
    (step,) = trace.steps
    assert [len(found) for found in step.sources((0, 0))] == [3, 3]
    assert step.file == __file__


def reloaded(x):
    torch.save({"x": x}, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))["x"]


@pytest.mark.parametrize("again", [reloaded, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_nan_that_was_saved_and_loaded_is_no_bad_data(again):
    origin = tv.trace(lambda x: again(x.log()) * 2, torch.tensor([2.0, -1.0])).origin()
    assert (origin.source, origin.index, origin.exact) == ("x.log()", (1,), True)
    assert not tv.trace(lambda x: again(x.log()) * 2, -torch.ones(2)).origin().exact


def test_a_nan_in_a_file_is_bad_data(tmp_path):
    torch.save(torch.tensor([1.0, torch.nan]), path := tmp_path / "x.pt")
    origin = tv.trace(lambda: torch.load(path) * 2).origin()
    assert (origin.source, origin.index, origin.exact) == ("torch.load(path)", (1,), True)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam])
@pytest.mark.parametrize("number", [-1.0, 0.0])
def test_a_bad_learning_rate_leads_to_its_own_line(kind, number):
    def run(weight, x):
        optimiser = kind([weight])
        optimiser.param_groups[0]["lr"] = x.log().item()
        weight.sum().backward()
        optimiser.step()
        return weight

    origin = tv.trace(run, torch.ones(2, requires_grad=True), torch.tensor(number)).origin()
    assert (origin.source, origin.exact) == ("x.log()", False)


@pytest.mark.parametrize("rows", [lambda y: y, list, lambda y: [row * 2 for row in y]])
def test_a_data_loader_takes_rows_that_are_all_nan(rows):
    x = np.array([[1.0, 1.0], [-1.0, -1.0]])
    origin = tv.trace(lambda: [batch * 2 for batch in DataLoader(rows(np.log(x)), 2)]).origin()
    assert (origin.source, origin.index, origin.exact) == ("np.log(x)", (1, 0), True)


def test_numpy_in_a_derivative_is_backward():
    class Through(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return torch.from_numpy(np.abs(x.detach().numpy()))

        @staticmethod
        def backward(context, gradient):
            return torch.from_numpy(np.sqrt(gradient.numpy()))

    x = torch.ones(2, requires_grad=True)
    trace = tv.trace(lambda: torch.autograd.grad(-Through.apply(x).sum(), x))
    assert (trace.origin().op, trace.origin().phase) == ("sqrt", "backward")
    assert [step.phase for step in trace.steps if step.op == "absolute"] == ["forward"]
