"""The labels and the excerpt that are read from the user's source."""

import importlib

import numpy as np
import pytest

from tensorviz.widgets.code.excerpt import excerpt_of
from tensorviz.widgets.code.notation import Term, notation_of
from tests.widgets.traces import traced_source


def steps_of(source):
    return traced_source(source, a=np.ones((2, 2)), b=np.ones((2, 2)), é=np.ones(2)).steps


@pytest.mark.parametrize(
    ("source", "inputs", "symbol", "output"),
    [
        ("c = a / b", ["a", "b"], "/", "c"),
        ("c = (a + 1) @ b.T  # why", ["a + 1", "b.T"], "@", "c"),
        ("c = [a < b]", ["a", "b"], "<", "out"),
        ("a -= b", ["a", "b"], "-", "a"),
        ("total = a.sum(1, keepdims=True)", ["a"], "", "total"),
        ("np.add(a, b)", ["a", "b"], "+", "out"),
        ("np.dot(a, b)", ["a", "b"], "", "out"),
        ("np.concatenate([b, a])", ["b", "a"], "", "out"),
        ("parts = [a, b]; np.stack(parts)", ["parts[0]", "parts[1]"], "", "out"),
        ("np.clip(a, a_min=b, a_max=None)", ["a", "b"], "", "out"),
        ("a[b > 0] = é[0]", ["a", "b > 0", "é[0]"], "", "a"),
        ("x = é; y = é * a", ["é", "a"], "*", "y"),
        ("c = (a  # first\n     * b)", ["a", "b"], "*", "out"),
    ],
)
def test_labels_come_from_the_source(source, inputs, symbol, output):
    notation = notation_of(steps_of(source)[-1])
    assert (notation.inputs, notation.symbol, notation.outputs) == (inputs, symbol, [output])


@pytest.mark.parametrize("package", ["torch", "jax.numpy"])
@pytest.mark.parametrize(
    ("source", "inputs"),
    [
        ("a.T.reshape(3, 2)", ["a.T"]),
        ("shape = (6,); a.reshape(shape)", ["a"]),
        ("xp.exp(a)", ["a"]),
        ("xp.exp(a).cumsum(0)", ["xp.exp(a)"]),
        ("2 * a", ["a"]),
        ("b - a", ["b", "a"]),
    ],
)
def test_frameworks_get_their_labels_from_the_source(package, source, inputs):
    xp = importlib.import_module(package)
    steps = traced_source(source, xp=xp, a=xp.ones((3, 2)), b=xp.ones((3, 2))).steps
    labels = notation_of(steps[-1], steps).inputs
    # PyTorch spells a reshape as other ops, whose operands are named after their makers.
    renamed = package == "torch" and "reshape" in source and labels[0].endswith("(…)")
    assert labels == inputs or renamed


def test_a_methods_argument_is_never_taken_for_its_receiver():
    import torch

    steps = traced_source("n = 4; x.expand(n, 2, n); x.permute(1, 0)", x=torch.ones(2, 4)).steps
    assert [notation_of(step, steps).inputs for step in steps] == [["x"], ["x"]]


def test_a_constant_keeps_its_side():
    assert notation_of(steps_of("1 - a")[-1]).terms == [Term("1", None), Term("a", 0)]


def test_the_very_expression_is_marked_and_indentation_dropped():
    source = "if True:\n\n    x = é\n    y = é + np.exp(\n        é)\n    z = 1\n"
    lines = excerpt_of(steps_of(source)[0].location).lines
    assert lines == [
        (3, "x = é", "", ""),
        (4, "y = é + ", "np.exp(", ""),
        (5, "    ", "é)", ""),
        (6, "z = 1", "", ""),
    ]


def test_a_very_long_line_is_cut_around_the_expression():
    (line,) = excerpt_of(steps_of(f"x = '{'.' * 5000}'; a + b; '{'.' * 5000}'")[0].location).lines
    assert line.marked == "a + b"
    assert len(line.before + line.after) < 400
