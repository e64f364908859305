"""The rules for Tensor's own methods, against planted NaNs."""

import numpy as np
import pytest

import tensorviz as tv
import tensorviz.ops.rules.tensor
from tests.ops.oracle import check, record

RNG = np.random.default_rng(0)
MATRIX, ROW, LONG = RNG.random((2, 3)), RNG.random(3), RNG.random((4, 2))
EXAMPLES = {
    "div": (MATRIX, ROW),
    "apply": (MATRIX, abs),
    "set_with_mask": (MATRIX, np.array([1, 0, 1]), ROW),
    "slice": (MATRIX, -1, 1),
    "diag": (ROW,),
    "copy_to": (MATRIX, MATRIX * 2),
    "read_to": (MATRIX, LONG),
    "write_from": (MATRIX, LONG),
}
EXAMPLES |= {f"{name}_": EXAMPLES[name] for name in ("div", "apply", "set_with_mask")}
MASKS = [name for name in vars(tv.Tensor) if "than" in name]


def method(name):
    return lambda array, *args: getattr(tv.Tensor(array), name)(*args)


@pytest.mark.parametrize("name", EXAMPLES)
def test_rule(name):
    check(f"tensorviz.Tensor.{name}", method(name), *EXAMPLES[name])


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_fed_by_both_sides(name):
    call = record(f"tensorviz.Tensor.{name}", method(name), MATRIX, ROW)
    sources = tensorviz.ops.relate(call).sources((1, 2))
    assert [found.tolist() for found in sources] == [[[1, 2]], [[2]]]


def test_every_method_has_an_example():
    own = {name for name, value in vars(tv.Tensor).items() if callable(value) and name[0] != "_"}
    assert own == {*EXAMPLES, *MASKS}
