import ctypes
import gc
import threading
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import tensorviz as tv
from tensorviz.tracing.backends.pytorch import values

NAN = float("nan")


def stale(size):
    """Allocate as `torch.empty` does, over memory that is sure to hold NaN."""
    torch.use_deterministic_algorithms(True)
    try:
        return torch.empty(size)
    finally:
        torch.use_deterministic_algorithms(False)


def test_values_are_those_of_their_step():
    def run(x):
        y = x + 1
        y[0].mul_(10)
        y.add_(y.T.clone())
        return y

    x = torch.ones(2, 2)
    trace = tv.trace(run, x)
    x.zero_(), trace.result.zero_()
    shown = {step.op: step.outputs[0].load().tolist() for step in trace.steps}
    assert shown["add"] == [[2, 2], [2, 2]]
    assert shown["mul_"] == [20, 20]
    assert shown["add_"] == [[40, 22], [22, 4]]
    assert trace.steps[0].inputs[0].load().tolist() == [[1, 1], [1, 1]]


def test_stale_memory_is_blamed_only_if_it_is_read():
    def fill(rows):
        buffer = stale((3, 2))
        for row in range(rows):
            buffer[row] = 1.0
        return buffer * 2

    def scatter():
        buffer = stale(2)
        buffer[torch.tensor([0])] = 1.0
        buffer[torch.tensor([1])] = 1.0
        return buffer

    assert tv.trace(fill, 3, validators=[tv.validators.NAN_CATCHER]).origin() is None
    assert tv.trace(scatter, validators=[tv.validators.NAN_CATCHER]).origin() is None
    assert tv.trace(lambda: [stale(2)].clear()).origins() == []
    origin = tv.trace(fill, 2).origin()
    assert (origin.op, origin.index) == ("empty", (2, 0))
    assert "never written" in origin.cause


def test_a_large_buffer_that_is_filled_in_rows_is_not_copied_for_each():
    def run():
        buffer = torch.zeros(200, 2**10)
        for row in range(200):
            buffer[row] = torch.full((2**10,), 1.0 if row != 7 else -1.0).log()
        return buffer.sum(0)

    origin = tv.trace(run, memory=2**23).origin()
    assert (origin.op, origin.exact) == ("log", True)


@pytest.mark.parametrize("writer", ["thread", "array"])
def test_a_write_that_was_not_seen_is_not_pinned_on_an_op(writer):
    def run():
        x = torch.ones(3) + 1
        if writer == "thread":
            thread = threading.Thread(target=x.fill_, args=(NAN,))
            thread.start(), thread.join()
        else:
            memoryview(x.numpy())[1] = NAN
        return x * 2

    origin = tv.trace(run).origin()
    assert not origin.exact
    assert "not traced" in origin.doubt_text


def foreach_result():
    torch._foreach_mul_(tensors := [torch.ones(3), torch.ones(2)], [2.0, 3.0])
    return tensors[0]


MAKERS = {
    "zeros": lambda: torch.zeros(3),
    "zeros_like": lambda: torch.zeros_like(torch.ones(3)),
    "literal": lambda: torch.tensor([1.0, 2.0]),
    "computed": lambda: torch.ones(3).exp(),
    "bfloat16": lambda: torch.ones(3, dtype=torch.bfloat16).exp(),
    "random": lambda: torch.randn(3),
    "initialised": lambda: torch.empty(3).uniform_(),
    "out": lambda: torch.exp(torch.ones(3), out=torch.empty(3)),
    "foreach": foreach_result,
    "large": lambda: torch.ones(2**16).exp(),
}


@pytest.mark.parametrize(("later_ops", "memory"), [(0, 2**28), (3, 2**28), (3, 2**19)])
@pytest.mark.parametrize("maker", MAKERS)
def test_what_a_kernel_wrote_is_not_pinned_on_the_op_that_made_the_tensor(maker, later_ops, memory):
    def run():
        x = MAKERS[maker]()
        ctypes.memset(x.data_ptr(), 0xFF, x.element_size())
        for _ in range(later_ops):
            x = x * 2
        return x

    trace = tv.trace(run, memory=memory)
    state = torch.get_rng_state()
    assert not trace.origin().exact
    assert torch.equal(torch.get_rng_state(), state)


def test_a_birth_keeps_its_numbers_when_a_large_write_takes_its_operand():
    def run(weights):
        y = weights[0].log()
        torch._foreach_add_(weights[::-1], 1.0)
        return y

    origin = tv.trace(run, [-torch.ones(2**15) for _ in range(12)], memory=2**21).origin()
    assert (origin.op, origin.operands, origin.exact) == ("log", (-1,), True)


def test_a_run_of_foreach_ops_keeps_within_memory():
    def run(tensors):
        for _ in range(20):
            torch._foreach_mul_(tensors, 2.0)

    trace = tv.trace(run, [torch.ones(2**15) for _ in range(4)], memory=2**21)
    kept = {value for step in trace.steps.held() for value in (*step.inputs, *step.outputs)}
    assert sum(value.nbytes for value in kept if value.data is not None) <= 2**21


def test_views_of_one_tensor_count_as_that_tensor():
    def run(x):
        y = x.log()
        return [y.view(2**i, -1).sum() for i in range(10)]

    trace = tv.trace(run, torch.ones(2**16), memory=2**20)
    assert np.asarray(trace.steps[0].outputs[0]).shape == (2**16,)


def test_new_data_for_a_parameter_is_no_unseen_write():
    def run():
        layer = nn.Linear(2, 2)
        layer.weight.data = torch.tensor([[1.0, -1.0], [2.0, 3.0]]).log()
        return layer(torch.ones(2))

    origin = tv.trace(run).origin()
    assert (origin.op, origin.index, origin.exact) == ("log", (0, 1), True)


def test_any_tensor_of_the_run_can_be_asked_about_afterwards():
    kept = []
    trace = tv.trace(lambda x: kept.append(x.log()), torch.tensor([[1.0, 1.0], [-1.0, 1.0]]))
    assert trace.origin(kept[0]).index == (1, 0)
    assert trace.origin(kept[0].T, (0, 1)).index == (1, 0)
    with pytest.raises(ValueError, match="never saw"):
        trace.origin(torch.tensor(NAN))


def test_a_long_loop_that_diverges_late_keeps_its_answer():
    def train(model, optimiser):
        for turn in range(150):
            target = torch.full((8, 1), -1.0 if turn == 120 else 2.0).log()
            optimiser.zero_grad()
            loss = (model(torch.randn(8, 64)) - target).square().mean()
            loss.backward()
            optimiser.step()
        return loss.item()

    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1))
    for memory, exact in ((2**24, True), (2**19, False)):
        for layer in model[::2]:
            layer.reset_parameters()
        trace = tv.trace(train, model, torch.optim.SGD(model.parameters(), 0.01), memory=memory)
        assert (trace.origin().op, trace.origin().exact) == ("log", exact)
        assert trace.steps.weight <= memory


def test_old_tensors_are_freed_during_a_run_and_all_after_it():
    def run(storages):
        for _ in range(64):
            storages.append(weakref.ref(torch.ones(2**14)[:1].untyped_storage()))
        return sum(storage() is not None for storage in storages)

    storages = []
    trace = tv.trace(run, storages, memory=2**19)
    assert trace.result <= 8
    del trace
    gc.collect()
    assert not any(storage() for storage in storages)


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float64, torch.complex64, torch.float8_e5m2]
)
@pytest.mark.parametrize("size", [2, 2**15])
def test_dtypes(dtype, size):
    def run():
        x = torch.full((size,), -3.0)
        healthy = x.to(dtype)
        x[-1] = 0
        return healthy, (x / x).to(dtype)

    trace = tv.trace(run)
    assert trace.ends[0].peak == 3
    assert (trace.origin().op, trace.origin().index) == ("div", (size - 1,))


def test_off_the_cpu_tensors_are_scanned_together_and_only_when_asked(monkeypatch):
    scans = []
    scan = values.scan_together
    monkeypatch.setattr(values, "scan_together", lambda each: (scans.append(each), scan(each)))
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    trace = tv.trace(lambda x: (x - 2).mul_(1).log().exp().sum(), torch.tensor([3.0, 1.0]))
    assert not scans
    assert (trace.origin().op, trace.origin().operands) == ("log", (-1,))
    assert len(scans) == 1
    np.testing.assert_equal(trace.steps.peaks(), [1, 1, NAN, NAN, NAN])


def test_sparse_tensors_are_crossed_with_a_doubt():
    origin = tv.trace(lambda x: x.log().to_sparse() * 2, torch.tensor([1.0, -1.0])).origin()
    assert (origin.op, origin.index, origin.exact) == ("log", (1,), False)


def test_a_dropped_trace_is_freed_at_once():
    trace = tv.trace(lambda: (torch.ones(3) * 2).sum().item())
    steps = weakref.ref(trace.steps)
    del trace
    assert steps() is None
