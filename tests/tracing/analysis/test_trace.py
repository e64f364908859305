import sys

import numpy as np
import pytest
from scipy import special

import tensorviz as tv
from tensorviz.tracing.backends import BACKENDS
from tensorviz.tracing.instrument.type_kinds import FRAMEWORKS
from tensorviz.tracing.record.private_names import PrivateNames

WEIGHTS = np.array([[1.0, np.inf], [0.0, 1.0]])


def entropy(p):
    bits = np.log2(p)
    return (p * bits).sum(1)


def test_steps_and_origin():
    p = np.array([[0.5, 0.5], [1.0, 0.0]])
    trace = tv.trace(entropy, p)
    assert [(s.op, s.source, s.phase) for s in trace.steps] == [
        ("log2", "np.log2(p)", "forward"),
        ("multiply", "p * bits", "forward"),
        ("sum", "(p * bits).sum(1)", "forward"),
    ]
    np.testing.assert_array_equal(trace.steps[1].inputs, [p, np.log2(p)])
    assert trace.steps[-1].sources(1)[0].tolist() == [[1, 0], [1, 1]]
    origin = trace.origin()
    assert (origin.source, origin.index, origin.operands) == ("p * bits", (1, 1), (0, -np.inf))
    assert (origin.root.source, origin.root.kind) == ("np.log2(p)", "inf")
    assert [(hop.op, hop.index) for hop in origin.path] == [("sum", (1,)), ("multiply", (1, 1))]
    assert trace.origin(index=0) is None
    assert trace.origin(trace.steps[0].outputs[0]).op == "log2"
    assert trace.origin(trace.result[::-1], 0).op == "multiply"
    assert origin.headline in str(trace)


@pytest.mark.parametrize("size", [4, 4000, 40_000])
def test_a_step_shows_the_values_of_its_time(size):
    def program(x):
        y = x * 2
        y[1] = 7
        view = y[::2]
        view += 1
        y[[0, 3]] = -1
        y *= 0

    x = np.arange(float(size))
    doubled, assigned, _, _, fancy, _ = tv.trace(program, x).steps
    expected = x * 2
    np.testing.assert_array_equal(doubled.outputs[0], expected)
    expected[1] = 7
    np.testing.assert_array_equal(assigned.outputs[0], expected)
    expected[::2] += 1
    expected[[0, 3]] = -1
    np.testing.assert_array_equal(fancy.outputs[0], expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("view", [np.transpose, np.ravel, lambda x: x[::-1], lambda x: x[:40]])
def test_a_large_view_shows_its_own_values(order, view):
    x = np.arange(4000.0).reshape(50, 80).copy(order)
    np.testing.assert_array_equal(tv.trace(lambda: view(x * 1) + 1).steps[-1].inputs[0], view(x))


def test_bad_input_is_named_at_its_first_use():
    def program(data, extra):
        shifted = data + 1
        return shifted, WEIGHTS * 2, np.array(extra)

    data = np.array([9.0, 1, 2, np.nan, 4])[1:].reshape(2, 2)
    origins = tv.trace(program, data, extra=[1.0, float("nan")]).origins()
    assert [(o.op, o.source, o.index, o.exact) for o in origins] == [
        ("input", "data + 1", (1, 0), True),
        ("input", "np.array(extra)", (1,), True),
        ("input", "WEIGHTS * 2", (0, 1), True),
    ]
    assert "`data`" in origins[0].headline
    assert "`WEIGHTS`" in origins[2].headline


@pytest.mark.parametrize("size", [4, 4000, 40_000])
@pytest.mark.parametrize("read", [lambda x: x + 1, lambda x: x[2]], ids=["whole", "element"])
def test_a_write_that_was_not_seen_is_not_blamed_on_the_next_op(size, read):
    def program():
        x = np.ones(size)
        memoryview(x)[2] = np.nan
        return read(x)

    origin = tv.trace(program).origin()
    assert not origin.exact
    assert "not traced" in str(origin)


def test_a_nan_that_an_unseen_write_may_have_replaced_is_not_exact():
    def program():
        x = np.sqrt(np.array([-1.0, 1]))
        memoryview(x)[:] = memoryview(np.sqrt(np.array([-2.0, 4])))
        return x * 2

    assert "changed" in tv.trace(program).origin().doubt_text


def test_an_item_of_a_list_that_came_in_is_bad_input():
    origin = tv.trace(lambda rows: rows[1][0] * np.ones(2), [[1.0], [float("nan")]]).origin()
    assert (origin.op, origin.exact) == ("input", True)
    assert "`rows[1][0]`" in origin.headline


def test_a_mask_is_not_advised_away():
    origin = tv.trace(lambda: special.softmax(np.full(2, -np.inf))).origin()
    assert origin.root.op == "full"
    assert origin.advice == origin.hint != origin.root.hint


def test_the_zero_divisor_can_be_followed_back():
    def program():
        tiny = np.exp(np.array([-1.0, -800.0]))
        return 1 / tiny[::-1]

    trace = tv.trace(program)
    assert [hop.op for hop in trace.follow(trace.origin().suspect)][:2] == ["getitem", "exp"]
    assert "underflow" in trace.origin().cause


def test_with_no_result_the_leftovers_are_searched():
    state = {"gaps": np.array([1.0, np.nan]), "w": np.ones(2)}

    def program():
        state["mask"] = np.where([True, False], 0.0, -np.inf)
        state["scratch"] = np.empty(50)
        state["w"] *= np.exp(state["mask"]) * np.nan_to_num(state["gaps"])
        state["w"] /= state["w"]
        assert state["w"][0] == 1

    (origin,) = tv.trace(program).origins()
    assert (origin.op, origin.index) == ("divide", (1,))


def test_a_framework_that_has_changed_spoils_only_its_own_traces(monkeypatch):
    monkeypatch.setitem(FRAMEWORKS, "numpy_like", "numpy_like")
    need = PrivateNames("numpy_like", tested="1.0")
    monkeypatch.setitem(BACKENDS, "numpy_like", lambda _: need("numpy:_no_such_name"))
    monkeypatch.setitem(sys.modules, "numpy_like", np)
    assert tv.trace(entropy, np.zeros((1, 2))).origin().op == "multiply"
    array = type("Array", (), {"__module__": "numpy_like"})()
    with pytest.raises(tv.TensorvizError, match=r"tested with numpy_like 1\.0"):
        tv.trace(entropy, array)


def masked_choice():
    return int(np.where([True, False], 1.0, -np.inf).argmax() + np.log([0, 0.5]).argmax())


def open_bins():
    np.histogram(np.array([0.5, 2]), np.array([-np.inf, 0, np.inf]))


def shortest_paths():
    d, w = np.array([0, np.inf]), np.array([[np.inf, 1], [1, np.inf]])
    for u, v in np.ndindex(2, 2):
        if d[u] + w[u, v] < d[v]:
            d[v] = d[u] + w[u, v]


@pytest.mark.parametrize("program", [masked_choice, open_bins, shortest_paths])
def test_an_inf_that_was_meant_and_used_is_no_leftover(program):
    trace = tv.trace(program)
    assert (trace.origin(), trace.origins()) == (None, [])


def test_an_overflow_that_was_only_compared_is_a_leftover():
    assert tv.trace(lambda: bool(np.exp(np.float64(1e3)) < 5)).origin().op == "exp"


def test_an_all_clear_says_what_it_cannot_vouch_for():
    assert "was given a NaN" in str(tv.trace(lambda: np.log(-np.ones(2)).argmax()))
    assert "has yet to run" in str(tv.trace(lambda: (np.log(x) for x in [-1])))


def test_a_new_axis_among_other_indices_is_no_accident():
    assert "accident" not in str(tv.trace(lambda d: d[:, 1, None] + d[1], np.ones((3, 3))))


def test_a_validator_is_a_watchpoint():
    reached = []

    def program(x):
        try:
            np.log(x - 1)
        except ValueError:
            reached.append("handler")

    with pytest.raises(tv.TensorValueError) as caught:
        tv.trace(program, np.array([2.0, 0.0]), validators=[tv.validators.NAN_FIXER])
    assert caught.value.indices.tolist() == [[1]]
    assert [step.op for step in caught.value.tensorviz_trace.steps] == ["subtract", "log"]
    assert "cut short by" in str(caught.value.tensorviz_trace)


@pytest.mark.parametrize(
    ("ask", "kind", "words"),
    [
        (lambda t: tv.trace(np.ones(2)), TypeError, "Pass the function"),
        (lambda t: tv.trace(entropy, memory="1 GB"), ValueError, "number of bytes"),
        (lambda t: tv.trace(entropy, validators=[np.isnan]), TypeError, "tv.validators"),
        (lambda t: tv.trace(entropy, include=["no_such"]), ValueError, "no_such"),
        (lambda t: t.origin(index=5), IndexError, r"shape \(1,\)"),
        (lambda t: t.origin(index="a"), TypeError, "one integer per axis"),
        (lambda t: t.origin(np.full(2, np.nan)), ValueError, "never saw"),
        (lambda t: t.origin("text"), TypeError, "no tensor"),
        (lambda t: t.origin((0, 1)), TypeError, r"index=\(0, 1\)"),
        (lambda t: tv.trace(lambda x, memory=1: x, 2, memory=5), TypeError, "Both"),
        (lambda t: t.steps[9], IndexError, "3 steps"),
    ],
)
def test_bad_requests(ask, kind, words):
    with pytest.raises(kind, match=words) as caught:
        ask(tv.trace(entropy, np.zeros((1, 2))))
    assert isinstance(caught.value, tv.TensorvizError)
