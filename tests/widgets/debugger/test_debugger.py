"""The debugger's state, traits and still, with no browser."""

import runpy
from pathlib import Path

import ipywidgets
import numpy as np
import pytest

import tensorviz as tv
from tensorviz.widgets.debugger.presenter import DebuggerPresenter
from tensorviz.widgets.render.figures import to_png
from tensorviz.widgets.render.wire import pack, unpack
from tests.widgets import traces
from tests.widgets.traces import number_of, traced, traced_source


def state_of(case):
    return unpack(pack(case.state()))


def verdict_of(case):
    return " ".join(part for statement in case.statements() for part in statement if part)


def panes_of(case):
    return [item for item in state_of(case)["scene"]["sequence"] if isinstance(item, dict)]


def crumbs_of(case):
    return [crumb["text"] for crumb in state_of(case)["crumbs"]]


def statuses_of(case):
    case.arrange(folded=False)
    return {row["text"]: row["status"] for row in case.rows(0, 12)["rows"]}


def writing_of(figure):
    return " ".join(text.get_text() for text in figure.texts)


def visit_every_step(case):
    """Draw, hover, follow and inspect all that can be."""
    for number in range(case.count):
        case.answer("go", {"step": number})
        assert state_of(case)["step"] == number
        for pane in case.scene.panes:
            if pane.grid is not None and pane.value.size:
                element = {"slot": pane.slot, "index": list(pane.grid.start)}
                pack(case.answer("links", {**element, "visit": state_of(case)["visit"]}))
                pack(case.answer("open", {"slot": pane.slot}))
                case.answer("select", element)
                assert case.selected is not None
                state_of(case)
                case.answer("go", {"step": number})
    assert to_png(case.figure())


@pytest.fixture
def debugger():
    widget = tv.Debugger(traced(traces.entropy))
    yield widget
    widget.close()


def test_it_opens_on_the_birth_with_its_operands_and_path(debugger):
    case = debugger.presenter
    assert (debugger.step, debugger.selected) == (2, (1, 1))
    assert "born in `p * bits` at [1, 1]" in verdict_of(case)
    assert "-inf came from `np.log2(p)`" in verdict_of(case)
    assert [(p["label"], p["outlines"]) for p in panes_of(case)] == [
        (label, [[1, 1]]) for label in ("p", "bits", "out")
    ]
    assert crumbs_of(case)[:3] == ["(p * bits).sum(1) [1]", "p * bits [1, 1]", "np.log2(p) [1, 1]"]


def test_traits_are_normalised_observed_and_linked(debugger):
    seen = []
    debugger.observe(lambda change: seen.append((debugger.step, debugger.selected)), "step")
    debugger.step = -1
    debugger.selected = "[-2]"
    assert (debugger.step, debugger.selected, seen) == (3, (0,), [(3, (1,))])
    assert crumbs_of(debugger.presenter)[0] == "(p * bits).sum(1) [0]"
    debugger.selected = None
    assert unpack(debugger._state)["selected"] == ""

    slider = ipywidgets.IntSlider(max=3)
    ipywidgets.link((slider, "value"), (debugger, "step"))
    slider.value = 1
    debugger.answer("move", {"by": 1})
    assert slider.value == debugger.step == 2


def test_both_traits_can_be_set_at_once(debugger):
    with debugger.hold_trait_notifications():
        debugger.step, debugger.selected = 1, (0, 1)
    assert (
        (debugger.step, debugger.selected)
        == (1, (0, 1))
        == (
            debugger.presenter.step,
            debugger.presenter.selected,
        )
    )


@pytest.mark.parametrize(
    ("name", "value", "kind", "words"),
    [
        ("step", 4, IndexError, "has 4 steps"),
        ("step", 1.5, TypeError, "by its number"),
        ("step", None, TypeError, "by its number"),
        ("step", np.arange(2), TypeError, "by its number"),
        ("selected", (2, 0), IndexError, r"shape \(2, 2\)"),
        ("selected", (0,), IndexError, r"shape \(2, 2\)"),
        ("selected", "[0, :]", TypeError, "one integer per axis"),
    ],
)
def test_a_bad_trait_is_refused_and_changes_nothing(debugger, name, value, kind, words):
    with pytest.raises(kind, match=words) as caught:
        setattr(debugger, name, value)
    assert isinstance(caught.value, tv.TensorvizError)
    assert (debugger.step, debugger.selected) == (2, (1, 1))


def test_bad_arguments_are_named():
    with pytest.raises(tv.TensorvizError, match="Cannot debug a ndarray"):
        tv.Debugger(np.ones(2))
    with pytest.raises(tv.TensorvizError, match="step, selected"):
        tv.Debugger(traced(traces.entropy), stp=1)


def test_text_and_still_carry_the_verdict(capsys):
    trace = traced(traces.entropy)
    tv.show(trace)
    assert capsys.readouterr().out == f"{trace}\n"
    assert "born in `p * bits` at [1, 1]" in writing_of(tv.plot(trace))
    assert " · log2" in writing_of(tv.plot(trace, step=1))


def test_a_healthy_trace_is_calm_and_its_mask_handled():
    case = DebuggerPresenter(traced(traces.diverging, 3))
    assert (case.tone, case.step, case.selected) == ("calm", case.count - 1, None)
    assert verdict_of(case).startswith("No NaN or Inf in the result")
    assert statuses_of(case)["z + mask"] == "handled"
    assert not case.timeline["nonfinite"]


def test_a_mask_is_handled_even_beside_an_overflow():
    trace = traced(traces.diverging)
    case = DebuggerPresenter(trace)
    birth = trace.origin().step.number
    assert case.timeline["nonfinite"]["first"] == birth
    assert statuses_of(case)["np.array([0, 0, -np.inf], np.float32)"] == "handled"
    rows = case.rows(birth - 3, 4)["rows"]
    assert [row["status"] for row in rows] == ["handled", "1 Inf", "1 Inf", "1 NaN"]


def test_an_inf_that_reaches_the_result_is_not_handled():
    case = DebuggerPresenter(traced_source("a = 1 / np.arange(2.0)\nb = a + [0, np.nan]\nb * 2"))
    assert statuses_of(case)["1 / np.arange(2.0)"] == "1 Inf"


def test_the_timeline_holds_each_bins_highest_peak():
    timeline = DebuggerPresenter(traced(traces.counting, 2400)).timeline
    assert timeline["heights"][[0, -1]] == pytest.approx(np.log10([5, 2400]))
    assert (timeline["low"], timeline["high"]) == (0, 4)


def test_origins_are_listed_with_what_they_spoil():
    case = DebuggerPresenter(traced(traces.two_faults))
    listed = [(each["text"], each["spoils"]) for each in state_of(case)["origins"]]
    assert listed == [("np.sqrt(x - 3)", 3), ("np.arccos(x / 3)", 1)]
    case.to_origin(1)
    assert "born in `np.arccos(x / 3)` at [4]" in verdict_of(case)
    assert case.selected == (4,)


def test_of_many_inputs_the_source_is_drawn_and_any_other_on_request():
    case = DebuggerPresenter(traced(traces.two_faults), step=-1, selected=(7, 4))
    assert {p["label"]: p["outlines"] for p in panes_of(case)}["b"] == [[4]]
    assert "np.arccos" in state_of(case)["story"]["text"]
    other = state_of(case)["scene"]["others"][-1]["slot"]
    case.pin(other)
    assert other in [pane["slot"] for pane in panes_of(case)]


def test_the_zero_divisor_is_followed():
    trace = traced(traces.standardised)
    case = DebuggerPresenter(trace)
    assert state_of(case)["suspect"] == "0"
    case.to_suspect()
    assert (case.step, case.selected) == (number_of(trace, "x.std(0)"), (1,))
    assert panes_of(case)[0]["outlines"] == [[0, 1], [1, 1], [2, 1]]


def test_stepping_along_the_path_skips_the_other_steps():
    trace = traced(traces.two_faults)
    case = DebuggerPresenter(trace)
    case.arrange(only_path=True)
    assert [row["step"] for row in state_of(case)["page"]["rows"]] == [1, 2, 5]
    case.move(1)
    assert (case.step, case.selected) == (5, (5, 0))
    case.go(3)
    case.move(-1)
    assert case.step == 2


def test_a_long_path_is_elided_but_every_hop_can_be_reached():
    case = DebuggerPresenter(traced(traces.diverging))
    gap = next(crumb for crumb in state_of(case)["crumbs"] if "more" in crumb["text"])
    assert len(crumbs_of(case)) < 8 < len(case.path.hops)
    case.to_hop(gap["at"])
    assert {gap["at"] - 1, gap["at"] + 1} < {crumb["at"] for crumb in state_of(case)["crumbs"]}


def test_bad_input_is_shown_under_its_own_name():
    data = np.ones((40, 3))
    data[17, 1] = np.nan
    case = DebuggerPresenter(traced(lambda data: (data * 2).sum(0), data))
    (pane,) = panes_of(case)
    assert (pane["label"], pane["outlines"], pane["grid"]["start"]) == ("data", [[17, 1]], [15, 0])
    case.move(1)
    assert case.scene.step.source == "data * 2"


def test_the_op_that_raised_is_shown_with_its_operands():
    case = DebuggerPresenter(traced(traces.mismatched))
    assert "stopped in `b @ a`" in verdict_of(case)
    assert "(2, 3) and (2, 3)" in verdict_of(case)
    assert (case.tone, case.step) == ("stopped", 2)
    assert [pane["label"] for pane in panes_of(case)] == ["b", "a"]
    assert state_of(case)["page"]["rows"][-1]["status"] == "raised"
    visit_every_step(case)


def test_a_run_that_was_cut_short_is_never_called_healthy():
    case = DebuggerPresenter(traced(traces.entropy, validators=[tv.validators.ZERO_CATCHER]))
    assert case.tone == "stopped"
    assert "stopped after `np.array(" in verdict_of(case)
    assert "KeyError: 'missing'" in verdict_of(DebuggerPresenter(traced(lambda: {}["missing"])))


def test_an_accidental_broadcast_is_pointed_out():
    trace = traced(traces.accidental)
    case = DebuggerPresenter(trace)
    assert case.step == number_of(trace, "guess - target")
    assert case.notes[0].text.startswith("`guess - target`")
    assert "(5, 1) and (5,) broadcast to (5, 5)" in case.scene.remarks[0]
    assert "probably an accident" in state_of(case)["scene"]["remarks"][0]


def test_an_inexact_answer_says_so():
    from scipy import stats

    case = DebuggerPresenter(traced(lambda: stats.zscore(np.sqrt(np.arange(4.0) - 1))))
    assert "Not exact" in verdict_of(case)
    assert "Not exact" in writing_of(case.figure())


def spreading():
    x = np.ones((200, 200))
    for iteration in range(20):
        x = x * 2
        if iteration == 3:
            x[70, 80] = -1
            x = np.sqrt(x)
    return x


def test_values_that_were_not_kept_are_marked_and_never_made_up():
    trace = traced(spreading, memory=2**21)
    case = DebuggerPresenter(trace, step=1)
    (pane,) = panes_of(case)
    assert (pane["grid"], pane["remark"]) == (
        None,
        "The values were not kept; the largest magnitude was 2.",
    )
    case.go(10)
    pane = panes_of(case)[-1]
    assert set(pane["grid"]["cells"]["texts"]) == {"nan", "masked"}
    assert (pane["outlines"], pane["remark"]) == ([[70, 80]], "Only its NaNs and Infs were kept.")


@pytest.mark.parametrize("memory", [0, 20_000, 2**21])
def test_every_step_can_be_shown_whatever_was_dropped(memory):
    case = DebuggerPresenter(traced(spreading, memory=memory))
    assert "np.sqrt(x)" in verdict_of(case)
    for number in range(case.count):
        case.go(number)
        assert state_of(case)["step"] == number
    assert "handled" not in statuses_of(case).values()
    assert to_png(case.figure())


@pytest.mark.parametrize(
    "source",
    [
        *(f"x = np.zeros({(3,) * rank}); y = x / x; y.sum()" for rank in range(7)),
        "x = np.zeros((0, 3)); (x + x).sum(0)",
        "x = np.array([0j, 1 + 2j]); x / x",
        "x = np.arange(3, dtype=np.uint64) + 2**63; (x > 1) & (x // 0 == 0)",
        "np.float16([60000, 1]) * np.longdouble(1e300) * 1e300 * np.inf * 0",
        "q, r = np.linalg.qr(np.eye(3)); np.split(np.log(r).ravel(), 9)[1]",
        "x = np.zeros((600, 600)); x[3, 4] = np.nan; x[5] = x[3]; x[5, :9].sum() + x.sum()",
        "x = float(np.ones(1)[0]) * 1e308 * 10; x - x",
    ],
)
def test_any_tensor_can_be_drawn_followed_and_inspected(source):
    visit_every_step(DebuggerPresenter(traced_source(source)))


@pytest.mark.parametrize(
    "name", ["torch_adam_fp16", "torch_sqrt_backward", "jax_grad_atan2_masked", "jax_jit_cholesky"]
)
def test_frameworks_and_their_gradients_are_shown_alike(name):
    (path,) = Path(__file__).parents[2].glob(f"tracing/cases/*/{name}.py")
    program = runpy.run_path(str(path))
    case = DebuggerPresenter(traced(program["run"]))
    origin = case.trace.origin()
    assert (case.step, case.selected) == (origin.step.number, origin.index)
    assert case.rows(case.row, 1)["rows"][0]["op"].startswith("∇") == (origin.phase == "backward")
    visit_every_step(case)


def test_a_model_folds_by_module_and_opens_the_faulty_one():
    import torch

    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0)
    model = torch.nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
    model.layers[1].linear2.bias.data[3] = np.inf
    case = DebuggerPresenter(traced(lambda x: model(x).sum(), torch.ones(2, 5, 8)))
    folds = {row["text"]: row for row in case.rows(0, 99)["rows"] if "open" in row}
    assert [(folds[f"layers.{i}"]["open"], folds[f"layers.{i}"]["status"]) for i in range(3)] == [
        (False, "finite"),
        (True, "NaN"),
        (False, "NaN"),
    ]
    assert [pane["label"] for pane in panes_of(case)][1:3] == ["weight", "bias"]


def test_a_nan_that_was_left_beside_a_finite_result_is_not_called_handled():
    kept = []
    case = DebuggerPresenter(traced_source("x = np.zeros(2)\nkept.append(x / x)\nx + 1", kept=kept))
    assert (case.tone, statuses_of(case)["x / x"]) == ("calm", "2 NaN")
    assert "see step 1" in verdict_of(case)


def test_a_trace_with_no_steps():
    widget = tv.Debugger(traced(lambda: 3))
    assert (widget.step, widget.selected) == (None, None)
    assert "No NaN or Inf" in writing_of(tv.plot(widget))
    widget.close()


def test_what_is_sent_does_not_grow_with_the_trace():
    sizes = [
        len(pack(DebuggerPresenter(traced(traces.counting, n)).state())) for n in (500, 20_000)
    ]
    assert max(sizes) < 8_000


def test_source_text_is_never_read_as_mathematics():
    figure = tv.plot(traced_source("np.log(-np.ones(len('$x_$ $\\\\frac$')))"))
    assert "$x_$" in writing_of(figure)
    assert to_png(figure)
