import math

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
