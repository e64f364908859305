"""Folding a trace's steps by loop and by module."""

import random

import numpy as np
import pytest
import torch

import tensorviz as tv
from tensorviz.tracing.model import Context
from tensorviz.widgets.debugger.presenter import DebuggerPresenter
from tensorviz.widgets.debugger.step_list import StepList
from tests.widgets.traces import counting, diverging, entropy, traced, traced_source


def labels(listing):
    return [listing[i].label or listing[i].steps.start for i in range(len(listing))]


def listing_of(source):
    return StepList(traced_source(source, x=np.ones(2)).steps)


def test_a_short_trace_is_not_folded():
    listing = StepList(traced(entropy).steps)
    assert (labels(listing), listing.has_folds) == ([0, 1, 2, 3], False)


def test_only_the_turn_that_is_looked_at_is_open():
    listing = StepList(traced(counting, 50).steps)
    assert labels(listing) == [0, "iterations 0–49"]
    listing.reveal(21)
    assert labels(listing) == [
        0,
        "iterations 0–9",
        "iteration 10",
        21,
        22,
        "iterations 11–49",
    ]
    listing.reveal(3)
    assert labels(listing) == [0, "iteration 0", "iteration 1", 3, 4, "iterations 2–49"]


def test_a_loop_opens_into_turns_and_a_turn_into_steps():
    listing = StepList(traced(counting, 50).steps)
    listing.toggle(1)
    assert labels(listing)[2:] == [f"iteration {iteration}" for iteration in range(50)]
    listing.toggle(4)
    assert labels(listing)[4:8] == ["iteration 2", 5, 6, "iteration 3"]
    listing.reveal(99)
    assert listing.find(5) == 5


def test_turns_are_counted_as_the_program_counts_them():
    trace = traced(diverging)
    listing = StepList(trace.steps)
    listing.reveal(trace.origin().step.number)
    assert "iteration 45" in labels(listing)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "for i in range(5):\n x = -x\n for j in range(30):\n  x = x + 1\n x = x * 2",
            ["iterations 0–4"],
        ),
        (
            "def f(x): return x + 1\nfor i in range(30):\n x = f(f(x))\n x = x * 2\n x = -x",
            ["iterations 0–29"],
        ),
        (
            "def f(x): return x + 1\nfor i in range(30): x = f(-x)\nfor i in range(40): x = f(+x)",
            ["iterations 0–29", "iterations 0–39"],
        ),
        ("for i in range(30): x = np.append(x, 1)", ["iterations 0–29"]),
        (
            "def f(x): return x + 1\nx = f(x)\nfor i in range(30): x = -x\nx = f(x)",
            [0, "iterations 0–29", 31],
        ),
    ],
    ids=["nested", "helper twice a iteration", "two loops, one helper", "growing", "helper around"],
)
def test_loops_are_found(source, expected):
    assert labels(listing_of(source)) == expected


def test_steps_fold_by_module_and_gradients_apart():
    modules = [
        "wte",
        *["h.0.attn"] * 2,
        "h.0",
        *["h.0.mlp"] * 2,
        *["h.1.attn"] * 2,
        "",
        "h.1",
        "h.1",
    ]
    steps = traced_source("x + 1\n" * len(modules), x=np.ones(2)).steps
    for step, module in zip(steps, modules, strict=True):
        step.context = Context(module=module, phase="backward" if step.number > 8 else "forward")
    listing = StepList(steps)
    assert labels(listing) == [0, "h.0", "h.1.attn", 8, "∇ h.1"]
    listing.reveal(4)
    assert labels(listing)[1:7] == ["h.0", "h.0.attn", 3, "h.0.mlp", 4, 5]


@pytest.mark.parametrize("seed", range(25))
def test_every_step_is_in_one_row_however_the_folds_stand(seed):
    draw = random.Random(seed)

    def block(depth):
        for _ in range(draw.randint(1, 3)):
            kind = draw.choice(["op", "call", "if", "for", "for"] if depth < 3 else ["op", "call"])
            if kind in ("op", "call"):
                yield " " * depth + ("x = x + 1" if kind == "op" else "x = f(x)")
            else:
                header = (
                    "if draw.random() < 0.6"
                    if kind == "if"
                    else f"for _ in range({draw.randint(1, 25 // (depth + 1))})"
                )
                yield f"{' ' * depth}{header}:"
                yield from block(depth + 1)

    source = "\n".join(["def f(x): return -x * 1", "x = +x", *block(0)])
    steps = traced_source(source, x=np.ones(1), draw=draw).steps
    modules = {}
    for step in steps if seed % 2 else ():
        module = modules.setdefault(step.location, draw.choice(["", "a", "a.b", "a.0.c", "d"]))
        step.context = Context(module=module)
    listing = StepList(steps)
    for _ in range(12):
        number = draw.randrange(len(steps))
        listing.reveal(number)
        assert listing[listing.find(number)].steps == range(number, number + 1)
        if listing[row := draw.randrange(len(listing))].fold:
            listing.toggle(row)
        rows = [listing[i] for i in range(len(listing))]
        leaves = [row for row in rows if row.fold not in listing.opened]
        assert [number for row in leaves for number in row.steps] == list(range(len(steps)))


def test_the_debugger_names_the_turn_in_which_a_run_went_bad():
    def halve(x):
        x = x + 0
        for iteration in range(30):
            x = np.sqrt(x * 0.5 - 9 * (iteration == 17))
        return x

    with np.errstate(invalid="ignore"):
        case = DebuggerPresenter(tv.trace(halve, np.ones(2)))
    assert case.state()["iteration"] == " (iteration 17)"
    assert case.timeline["nonfinite"]["text"] == "NaN from step 54 (iteration 17) on"
    case.go(0)
    assert case.state()["iteration"] == ""


def test_a_numbered_layer_is_called_a_module():
    model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Softmax(0))
    state = DebuggerPresenter(tv.trace(lambda x: model(x), torch.tensor([torch.inf, 1]))).state()
    assert state["origins"][0]["where"] == "module 1"
    assert state["crumbs"][0]["text"].startswith("module 1 ")
