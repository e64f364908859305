"""A Tensor is traced like an array, and validators are watchpoints."""

import numpy as np
import pytest

import tensorviz as tv
from tensorviz import Tensor, validators

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")


def through_copy_to(t):
    target = Tensor.zeros((2, 3))
    t.copy_to(target)
    return target


def through_a_buffer(t):
    buffer, target = np.zeros(8), Tensor.zeros((3, 2))
    t.read_to(buffer)
    target.write_from(buffer)
    return target


def in_place(t):
    t.div_(2)
    t.apply_(lambda v: v + 1)
    t.set_with_mask_([1, 0, 0], 5)
    t += 1
    return t


def roots(t, then):
    return then(np.sqrt(t))


@pytest.mark.parametrize(
    "then",
    [
        lambda t: (t.T * 2).reshape(-1).sum(),
        lambda t: np.stack([t, t])[1] @ Tensor.ones(3),
        lambda t: t.dot(np.ones(3)),
        lambda t: t**2,
        lambda t: t.div(3),
        lambda t: Tensor.ones(3).div(t),
        lambda t: t.apply(lambda v: v * 2),
        lambda t: t.set_with_mask(t.greater_than_mask(1), 0),
        lambda t: Tensor.zeros((2, 3)).set_with_mask(True, t),
        lambda t: t.slice(0, 1).diag(),
        lambda t: Tensor(t.array, "a b") + 1,
        lambda t: np.asarray(t) + 1,
        through_copy_to,
        through_a_buffer,
        in_place,
    ],
)
def test_the_origin_is_followed_through_tensor_methods(then):
    trace = tv.trace(roots, Tensor([[1.0, 4, 9], [16, 25, -1]], "y x"), then)
    origin = trace.origin()
    assert (origin.op, tuple(origin.index), origin.exact) == ("sqrt", (1, 2), True)


def test_a_nan_that_a_mask_replaced_is_not_blamed():
    def run(t):
        handled = np.sqrt(t).set_with_mask(t < 0, 0)
        return np.log(handled - 1)

    assert tv.trace(run, Tensor([-1.0, 9])).origin().op == "log"


def test_apply_can_be_the_origin():
    origin = tv.trace(lambda t: t.apply(lambda v: v * 1e308) + 1, Tensor([1.0, 9])).origin()
    assert (origin.op, tuple(origin.index)) == ("apply", (1,))


def test_a_filler_is_followed():
    def run():
        weights = np.full(3, np.nan)
        tv.fillers.Constant(-1).fill(weights)
        return np.sqrt(weights)

    assert tv.trace(run).origin().op == "sqrt"


def watched(x, reached):
    y = np.log(x)
    reached.append(True)
    return y * 2


@pytest.mark.parametrize("wrap", [np.array, Tensor])
@pytest.mark.parametrize(
    "validator", [validators.NAN_FIXER, validators.expects_shape("n") & validators.NAN_CATCHER]
)
def test_a_watchpoint_stops_at_the_first_failure(wrap, validator):
    reached = []
    with pytest.raises(tv.TensorValueError) as caught:
        tv.trace(watched, wrap([1.0, -1]), reached, validators=[validator])
    assert not reached
    assert caught.value.indices.tolist() == [[1]]
    assert np.isnan(caught.value.tensor[1])
    assert caught.value.tensorviz_trace.steps[-1].op == "log"


def test_a_disabled_watchpoint_changes_nothing():
    trace = tv.trace(watched, np.array([-1.0]), [], validators=[validators.NAN_FIXER.disable()])
    assert np.isnan(trace.result[0])


def test_a_predicate_is_not_itself_traced():
    validator = validators.expects(lambda x: x + 1 > 0) & validators.expects_elementwise(
        lambda v: v < 9
    )
    trace = tv.trace(watched, np.array([1.0, 2]), [], validators=[validator])
    assert [step.op for step in trace.steps] == ["log", "multiply"]
