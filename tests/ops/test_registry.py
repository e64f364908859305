import gc
import pkgutil
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tensorviz import TensorvizError
from tensorviz.ops import (
    Op,
    diagnose,
    has_rule,
    identify,
    lookup,
    register,
    registered,
    registry,
    relate,
)
from tests.ops.cases import names
from tests.ops.oracle import check, record


@pytest.fixture(autouse=True)
def _forget_registrations(monkeypatch):
    monkeypatch.setattr(registry, "_OPS", dict(registry._OPS))


def counting(counts, failing=None):
    def hook(name, answer):
        def run(*args, **options):
            counts[name] += 1
            if name == failing:
                raise ZeroDivisionError
            return answer(*args)

        return run

    return Op(
        "counted",
        init=hook("init", list),
        prepare=hook("prepare", lambda state, shape: shape),
        invoke=hook("invoke", lambda state, x: x),
        free=hook("free", lambda state: None),
    )


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (
            "allocate invoke invoke resize_to_new_shape allocate invoke destroy",
            {"init": 1, "prepare": 2, "invoke": 3, "free": 1},
        ),
        (
            "allocate invoke resize_to_same_shape allocate invoke destroy",
            {"init": 1, "prepare": 1, "invoke": 2, "free": 1},
        ),
    ],
)
def test_hooks_run_as_in_tflite(steps, expected):
    counts, size = Counter(), 2
    node = counting(counts).node()
    for step in steps.split():
        size += step == "resize_to_new_shape"
        if step == "allocate":
            assert node.prepare((size,)) == (size,)
        elif step == "invoke":
            node(np.zeros(size))
        elif step == "destroy":
            node.close()
    del node
    assert counts == expected


@pytest.mark.parametrize("failing", ["init", "prepare", "invoke", "free"])
def test_free_runs_once_after_any_error_but_that_of_init(failing):
    counts = Counter()
    with pytest.raises(ZeroDivisionError):
        counting(counts, failing)(np.zeros(2))
    gc.collect()
    assert counts["free"] == (failing != "init")


def test_a_forgotten_node_is_freed():
    counts = Counter()
    counting(counts).node()(np.zeros(2))
    assert counts["free"] == 1


def test_a_failed_prepare_is_not_remembered():
    counts = Counter()
    with counting(counts, "prepare").node() as node:
        for _ in range(2):
            with pytest.raises(ZeroDivisionError):
                node(np.zeros(2))
    assert (counts["prepare"], counts["invoke"]) == (2, 0)


def test_lookup_by_name_and_version():
    second, first = register(Op("mine", 2)), register(Op("mine"))
    assert (lookup("mine"), lookup("mine", 1)) == (second, first)
    assert (identify(first), identify(second)) == (("mine", {}), ("mine@2", {}))
    assert identify(np.sum) is None
    assert lookup("sum") is lookup("numpy.sum")
    assert register(Op("mine", meaning="exp")) is lookup("mine", 1)


def closed():
    with Op("idle", invoke=lambda state: 0).node() as node:
        return node


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: lookup("numpy.sume"), KeyError, "Did you mean 'numpy.sum'"),
        (lambda: lookup("zzz"), LookupError, "^No op is registered as 'zzz'"),
        (lambda: lookup("numpy.sum", 3), ValueError, r"no version 3. Choose from \[1\]"),
        (lambda: register(Op("numpy.sum")), ValueError, "built-in"),
        (lambda: register(np.sum), TypeError, "Pass an Op"),
        (lambda: Op("a@2"), ValueError, "without '@'"),
        (lambda: Op("a", 0), ValueError, "from 1"),
        (lambda: Op("a", invoke=3), TypeError, "invoke hook"),
        (lambda: Op("a")(1), TypeError, "no invoke hook"),
        (lambda: closed()(), ValueError, "closed"),
        (lambda: Op("a", prepare=lambda s: (2,), invoke=lambda s: 1)(), ValueError, "promised"),
    ],
)
def test_mistakes_are_explained(mistake, kind, message):
    with pytest.raises(kind, match=message) as caught:
        mistake()
    assert isinstance(caught.value, TensorvizError)


@pytest.fixture
def manual():
    text = (Path(__file__).parents[2] / "docs" / "ops.md").read_text(encoding="utf-8")
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    return names


def test_the_ops_in_the_manual_are_followed_through(manual):
    check("centre", manual["centre"], np.ones((2, 3)), axis=1)
    growth = manual["growth"]
    assert has_rule("growth")
    check("growth", growth, np.arange(1.0, 6), lag=2)
    found = diagnose(record("growth", growth, np.array([1.0, 0, 4]), lag=1), (1,))
    assert (found.cause, found.operands) == ("Growth from 0 to 4 has no rate.", (0, 4))
    assert identify(growth.node(lag=2)) == ("growth", {"lag": 2})


def test_a_library_function_can_be_given_a_rule():
    def mirror(options, index, shape):
        return [[(shape[0] - 1 - index[0],)]]

    register(Op("some.library.flip", sources=mirror))
    check("some.library.flip", np.flip, np.arange(3.0))


@pytest.mark.parametrize("answer", [None, [], [[(9,)]], [[(0, 0)]]])
def test_a_wrong_sources_hook_is_named(answer):
    register(Op("odd", sources=lambda options, index, shape: answer))
    with pytest.raises(TensorvizError, match="sources hook of odd"):
        relate(record("odd", np.exp, np.ones(2))).sources((0,))


def test_a_broken_cause_hook_is_reported_in_the_cause():
    register(Op("odd", cause=lambda options, x: 1 / 0))
    assert "ZeroDivisionError" in diagnose(record("odd", np.log, np.zeros(1)), (0,)).cause


# Spellings that only some of the supported versions of NumPy have.
VERSIONED = names("cumulative_prod cumulative_sum matvec vecmat unstack trapz row_stack")


def test_every_built_in_name_is_a_real_function():
    known = ("numpy.", "math.", "builtins.", "scipy.", "copy.")
    ops = [op.name for op in registered() if op.name.startswith(known)]
    ops = [name for name in ops if not name.startswith("numpy.random.")]  # the owners differ
    assert len(ops) > 500
    for name in set(ops) - {f"numpy.{name}" for name in [*VERSIONED, "getitem", "setitem"]}:
        assert pkgutil.resolve_name(name) is not None
