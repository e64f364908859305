import math
import types

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorviz as tv
from tensorviz.core.tensor import apply as applying
from tensorviz.core.tensor import apply_jit

SCALE = 2
TABLE = np.array([0.5, 1.5, 2.5])
SETTINGS = types.SimpleNamespace(shift=1)
FLOATS = np.random.default_rng(0).uniform(0, 9, 5000)
INTEGERS = np.arange(-20, 20, dtype="i4")
SPECIAL = np.array([np.nan, -0.0, 1.5, np.inf, -np.inf, -2.5])


@pytest.fixture
def spy(monkeypatch):
    """Compile whatever the size, and count translations and elements left to Python."""
    monkeypatch.setattr(applying, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(applying, "_WORTH_CALLING", 1)
    seen = types.SimpleNamespace(translations=0, interpreted=0)
    translate, interpret = apply_jit.translate, applying._run_in_python

    def translate_and_count(*args):
        seen.translations += 1
        return translate(*args)

    def interpret_and_count(function, array):
        seen.interpreted += array.size > 1
        return interpret(function, array)

    monkeypatch.setattr(apply_jit, "translate", translate_and_count)
    monkeypatch.setattr(applying, "_run_in_python", interpret_and_count)
    return seen


def apply(function, values):
    return tv.Tensor(values).apply(function).array


def collatz(n):
    steps = 0
    while n > 1:
        n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
    return steps


def horner(x):
    total = 0.0
    for power in range(3):
        total += x**power
    return total


@pytest.mark.parametrize(
    ("function", "values", "dtype", "compiles"),
    [
        (lambda v: v * v + 1, FLOATS.astype("f4"), "f4", True),
        (lambda v: v**2 + v**0.5 + 2**v, FLOATS, "f8", True),
        (lambda v: math.log(v) % 0.3 + round(v), FLOATS, "f8", True),
        (math.sqrt, FLOATS.astype(ml_dtypes.bfloat16), ml_dtypes.bfloat16, True),
        (horner, FLOATS.astype(">f8").reshape(50, -1).T, "f8", True),
        (lambda v: max(v, 0) + min(1, v), SPECIAL, "f8", True),
        (lambda v: v if v > 0 else 0, SPECIAL, "f8", True),
        (lambda v: not v or math.isnan(v), SPECIAL, "?", True),
        (collatz, INTEGERS, "i4", True),
        (lambda v: v // 3 + (v << 2 & 9), INTEGERS, "i4", True),
        (lambda v: v * 2**30, INTEGERS, "i8", True),
        (lambda v: v / 2 if v > 0 else v, INTEGERS, "f8", True),
        (lambda v: TABLE[v % 3 - 1] + (v in (1, 2)), INTEGERS, "f8", True),
        (lambda v: v * 3, INTEGERS > 0, "i8", True),
        # Where compiled arithmetic is not Python's.
        (lambda v: v / 2 if v > 99 else v, INTEGERS, "i4", False),
        (lambda v: v**30 % 7, INTEGERS, "i4", False),
        (lambda v: v * 2**62 // 2**61, INTEGERS, "i4", False),
        (lambda v: 2**v, INTEGERS, "f8", False),
        (lambda v: v > 2.0**53, np.array([2**53 + 1, 0]), "?", False),
        (lambda v: v - 1, np.array([2**64 - 1, 1], "u8"), "u8", False),
        (lambda v: v**0.5, np.array([4.0, -4.0]), "c16", False),
        (lambda v: len(str(v)), INTEGERS, "i4", False),
        (lambda v, k=np.float32(0.1): v * k, FLOATS, "f8", False),  # noqa: B008
        (abs, np.array([3 + 4j, 1], "c8"), "f4", False),
    ],
)
def test_compiled_or_not_the_result_is_pythons(function, values, dtype, compiles, spy):
    expected = np.array([function(v) for v in values.ravel().tolist()], object).astype(dtype)
    assert_array_equal(apply(function, values), expected.reshape(values.shape), strict=True)
    assert spy.interpreted == (not compiles)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda v: 1 / v, ZeroDivisionError),
        (lambda v: math.sqrt(v), ValueError),
        (lambda v: math.exp(v * 99), OverflowError),
        (lambda v: TABLE[v], IndexError),
        (lambda v: v + missing, NameError),  # noqa: F821
    ],
)
def test_pythons_errors_are_raised(function, error, spy):
    with pytest.raises(error):
        apply(function, INTEGERS)


def test_outside_values_are_never_stale_and_do_not_recompile(spy, monkeypatch):
    for n in range(1, 4):
        monkeypatch.setitem(globals(), "SCALE", n)
        monkeypatch.setitem(globals(), "TABLE", TABLE + n)
        monkeypatch.setattr(SETTINGS, "shift", 10 * n)

        def make(closed):
            return lambda v, given=-closed: v * SCALE + TABLE[0] + SETTINGS.shift + closed * given

        assert_array_equal(apply(make(n), INTEGERS), INTEGERS * n + TABLE[0] + 10 * n - n * n)
    assert (spy.translations, spy.interpreted) == (1, 0)


def test_a_rebound_function_is_not_stale(spy):
    for inner in (math.floor, math.ceil, lambda v: 7):
        assert apply(lambda v: inner(v), [0.5, 0.5]).tolist() == [inner(0.5)] * 2  # noqa: B023


def test_side_effects_happen_once_for_each_element_in_c_order(spy):
    seen = []
    apply(lambda v: seen.append(v) or v, np.arange(4).reshape(2, 2).T)
    assert seen == [0, 2, 1, 3]


def test_small_inputs_are_not_compiled_until_they_add_up(monkeypatch):
    calls = []
    monkeypatch.setattr(apply_jit, "translate", lambda *args: calls.append(args))
    monkeypatch.setattr(applying, "_WORTH_COMPILING", 12000)
    for expected in (0, 0, 1, 1):
        apply(lambda v: v - 123, FLOATS)
        assert len(calls) == expected


def test_the_first_result_does_not_decide_the_dtype():
    assert apply(lambda v: v / 2 if v else 0, [0, 1]).tolist() == [0, 0.5]
    assert apply(abs, np.empty((0, 2), "f4")).shape == (0, 2)
    assert apply(abs, -2).shape == ()
    assert apply(lambda v: np.where(v > 0, v, 0), [-1, 1]).tolist() == [0, 1]


@pytest.mark.parametrize("function", [3, str, lambda v: None, lambda v: [v], lambda v: 2**64])
def test_what_is_not_one_number_is_refused(function):
    with pytest.raises(tv.TensorvizError):
        apply(function, [1])
