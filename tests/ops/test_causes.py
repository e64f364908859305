import io
from dataclasses import replace
from itertools import product

import ml_dtypes
import numpy as np
import pytest
import scipy.stats  # noqa: F401 (resolved by name)

from tensorviz.core.errors import NotKeptError
from tensorviz.ops import Call, Held, Operand, diagnose, relate, remark
from tests.ops.cases import called, names

inf, nan = np.inf, np.nan


def a(*values, dtype=float):
    return np.array(values, dtype)


def half(*values):
    return a(*values, dtype=np.float16)


def first_bad(call):
    return tuple(np.argwhere(~np.isfinite(call.outputs[0].load()))[0].tolist())


@pytest.mark.parametrize(
    ("name", "args", "words", "suspect"),
    [
        ("divide", (a(1, 0), a(1, 0)), "0 / 0 is NaN", (1, (1,))),
        ("true_divide", (a(-3), 0), "-3 / 0 is -inf: a division by zero", None),
        ("divide", (a(inf), a(inf)), "inf / inf is NaN", (0, (0,))),
        ("divide", (half(1), 1e-9), "divisor underflows to zero in float16", None),
        ("divide", (half(100), half(1e-4)), "divisor is so small", (1, (0,))),
        ("mod", (a(5), a(0)), "5 % 0 is NaN", (1, (0,))),
        ("reciprocal", (a(0),), "division by zero", (0, (0,))),
        ("subtract", (a(inf), a(inf)), "inf - inf is NaN", (0, (0,))),
        ("add", (a(inf), a(-inf)), "inf + (-inf) is NaN", (0, (0,))),
        ("diff", (a(1, inf, inf)[1:],), "inf - inf is NaN", (0, (0,))),
        ("multiply", (a(0), a(-inf)), "0 * (-inf) is NaN", (1, (0,))),
        ("outer", (a(0), a(inf)), "0 * inf is NaN", (1, (0,))),
        ("log", (a(1, -2),), "log(-2) is NaN: the logarithm of a negative", (0, (1,))),
        ("log2", (a(0),), "log2(0) is -inf", (0, (0,))),
        ("log1p", (a(-3),), "below -1 by 2", (0, (0,))),
        ("sqrt", (a(-1e-17),), "sqrt(-1e-17) is NaN", (0, (0,))),
        ("acos", (a(1 + 2e-16),), "02) is NaN: the argument is above 1 by 2.22e-16", (0, (0,))),
        ("arctanh", (a(1),), "edge of its domain", (0, (0,))),
        ("ufunc.logit", (a(1.5),), "above 1 by 0.5", (0, (0,))),
        ("ufunc.xlogy", (a(1), a(0)), "logarithm of zero", (1, (0,))),
        ("ufunc.gammaln", (a(0),), "poles", (0, (0,))),
        ("ufunc.yv", (a(1), a(-2)), "yv(1, -2) is NaN", (1, (0,))),
        ("power", (a(-0.25), 0.45), "(-0.25) ** 0.45 is NaN", (0, (0,))),
        ("power", (a(0), -1), "divides by zero", (0, (0,))),
        ("sin", (a(inf),), "infinite angle", (0, (0,))),
        ("exp", (a(900),), "float64, which holds exp(x) only up to x = 709.8", (0, (0,))),
        ("exp", (half(12),), "x = 11.09", (0, (0,))),
        ("multiply", (a(1e200), a(1e201)), "about 1e+401", (1, (0,))),
        ("square", (half(300),), "about 90000, which overflows the largest float16", (0, (0,))),
        ("add", (a(3e38, dtype=ml_dtypes.bfloat16),) * 2, "largest bfloat16", (0, (0,))),
        (".astype", (a(1, 98000), np.float16), "98000 is beyond the largest float16", (0, (1,))),
        (".astype", (a(500), ml_dtypes.float8_e4m3fn), "largest float8_e4m3fn, 448", (0, (0,))),
        ("setitem", (half(0, 0), 1, 1e6), "cast to float16 overflows", None),
        ("sum", (a(1, inf, -inf),), "inf - inf", (0, (1,))),
        ("add.reduce", (half(4e4, 5e4),), "running total of 2 values", (0, (1,))),
        ("prod", (a(0, inf),), "0 * inf", (0, (1,))),
        ("prod", (a(1e200, 1e200, 0),), "then meets a zero", (0, (0,))),
        ("mean", (a(),), "empty", None),
        (".std", (a(3), None, None, None, 1), "degrees of freedom", None),
        ("var", (a(1, inf),), "inf - inf", (0, (1,))),
        ("linalg.norm", (a(1, 1e200),), "squares", (0, (1,))),
        ("average", (a(1, 2), None, a(inf, 1)), "infinite operand", (1, (0,))),
        ("matmul", (a(1, 0), a(2, inf)), "the term 0 * inf is NaN", (1, (1,))),
        ("dot", (a(inf, inf), a(1, -1)), "inf - inf", (0, (0,))),
        ("matmul", (half(1, 300), half(1, 400)), "300 * 400, the total overflows", (1, (1,))),
        ("convolve", (a(inf, 1), a(0, 1), "full"), "the term inf * 0", (0, (0,))),
        ("scipy.special.softmax", (a(-inf, -inf),), "Every one of the 2 values", (0, (0,))),
        ("scipy.special.softmax", (a(1, inf),), "is inf", (0, (1,))),
        ("corrcoef", (a([1, 2], [7, 7]),), "constant (always 7)", (0, (1, 0))),
        ("std", (a(1, nan),), "passes on a NaN", (0, (1,))),
        ("array", ([1, nan],), "written in the code", None),
        ("array", ([1, None], float), "holds None at [1]", None),
        ("array", (["1", "nan"], float), "holds 'nan' at [1]", None),
        ("concatenate", ([a(1), [nan]],), "written in the code", None),
        ("setitem", (a(1), 0, nan), "written in the code", None),
        ("where", (a(1) < 0, a(1), -inf), "The -inf given to where was not computed", None),
        ("full", (2, inf), "written in the code", None),
        ("builtins.float", ("nan",), "was given 'nan' in argument 1", None),
        ("genfromtxt", (io.StringIO("1 x"),), "genfromtxt read NaN at [1] (1 of 2", None),
        ("scipy.stats.zscore", (a([1, 7], [2, 7]),), "column [:, 1] of its input", (0, (0, 1))),
        ("scipy.stats.zscore", (a([1, 7], [1, 1]), 1), "row [1, :]", (0, (1, 0))),
        ("scipy.stats.gmean", (a(1, -2),), "holds -2 at [1]", (0, (1,))),
        ("scipy.stats.zscore", (a(1, inf),), "holds inf at [1]", (0, (1,))),
    ],
)
def test_causes_are_particular(name, args, words, suspect):
    call = called(name, *args)
    found = diagnose(call, first_bad(call))
    assert words in found.cause
    assert found.suspect == suspect
    assert found.cause.endswith(".")
    assert found.hint.endswith(".")


def test_operands_include_constants_in_call_order():
    assert diagnose(called("divide", 2, a(1, 0)), (1,)).operands == (2, 0)


def test_the_hint_tells_rounding_from_a_real_excess():
    assert "rounding" in diagnose(called("arccos", a(1 + 2e-16)), (0,)).hint
    assert "rounding" not in diagnose(called("arccos", a(2)), (0,)).hint


@pytest.mark.parametrize(
    ("name", "inputs", "words"),
    [
        ("numpy.empty_like", [a(1, 2)], "never written"),
        ("input", [], "before the trace began"),
        ("some.reader", [], "already holds NaN at [1]"),
        ("some.model", [a(1, 2)], "cannot be seen from outside"),
        ("numpy.linalg.cholesky", [a([1, 2], [2, 1])], "smallest eigenvalue is -1"),
        ("numpy.linalg.inv", [a([1, 1], [1, 1])], "singular"),
    ],
)
def test_results_that_numpy_does_not_give_on_demand(name, inputs, words):
    output = np.broadcast_to(a(1, nan), inputs[0].shape if inputs else 2)
    args = tuple(map(Operand, range(len(inputs))))
    call = Call(name, args, {}, [*map(Held, inputs)], [Held(output)])
    assert words in diagnose(call, (1,) * output.ndim).cause


class Dropped(Held):
    def load(self):
        raise NotKeptError

    def take(self, indices):
        raise NotKeptError


def dropped(call):
    inputs, outputs = ([Dropped(t.load()) for t in side] for side in (call.inputs, call.outputs))
    return replace(call, inputs=inputs, outputs=outputs)


def test_without_values_there_is_still_an_answer():
    call = dropped(called("divide", a(0), a(0)))
    assert relate(call).sources((0,))[1].tolist() == [[0]]
    assert "0 / 0 or inf / inf; its operands were not kept" in diagnose(call, (0,)).cause
    assert remark(dropped(called("exp", a(-900))), (0,)) is None
    assert "not kept" in diagnose(dropped(called("scipy.stats.zscore", a(1, 1))), (0,)).cause
    assert relate(dropped(called("nanmean", a(nan, 1)))).sources(())[0].tolist() == [[1]]
    assert relate(dropped(called("nan_to_num", a(nan, 1)))).sources((0,))[0].size == 0
    with pytest.raises(NotKeptError):
        relate(dropped(called("sort", a(2, 1))))


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        ("multiply", (a(200, dtype="i2"),) * 2, "200 * 200 is 40000, which does not fit int16"),
        ("subtract", (a(1, dtype="u1"), 2), "wrapped around to 255"),
        ("power", (a(10, dtype="i8"), 30), "1e+30"),
        ("dot", (a(100, 100, dtype="i1"),) * 2, "is 20000"),
        ("prod", (np.arange(1, 30),), "does not fit int64"),
        (".astype", (a(300, dtype=int), "u1"), "wrapped it around to 44"),
        (".astype", (a(0.4), int), "truncated 0.4 to 0"),
        (".astype", (a(nan), int), "NaN has no int64 value"),
        (".astype", (a(1e-9), "f2"), "underflows to 0"),
        ("exp", (a(-900),), "exp(-900) underflows to 0"),
        ("square", (half(1e-4),), "smallest float16, 6e-08"),
        ("add", (half(0), 1e-8), "1e-08 underflows to 0 in float16"),
        ("divide", (1, a(inf)), "because of the Inf"),
        ("std", (a(7, 7, 7),), "the 3 values are constant, all 7"),
        ("subtract", (a(0.3), a(0.1 + 0.2)), "cancellation"),
        ("subtract", (a(7), a(7)), "cancel exactly"),
        ("sum", (a(0, 0, 0),), "all zero"),
        ("sum", (a(),), "no values"),
        ("linalg.norm", (a(1e-200),), "underflow"),
        ("ufunc.expit", (a(40),), "rounds to exactly 1"),
        ("sum", (a(0),), "sum is 0 because its only value is zero."),
        ("sum", (a(2, -2),), "its 2 values cancel"),
        ("prod", (a(1e-200, 1e-200, 1e300),), "a partial product is too small"),
        ("multiply", (half(6e4), 1e-8), "1e-08 is itself below the smallest float16"),
        ("scipy.special.softmax", (a(-900, -inf, 0),), "underflows to 0"),
        ("scipy.special.softmax", (a(-inf, -900, 0),), None),
        ("fft.fftfreq", (8,), None),
        ("fft.rfftfreq", (8, 0.5), None),
        ("trapezoid", (a(1, 2), a(3, 3)), None),
        ("linalg.norm", (a(0, 5), -inf), None),
        ("divide", (half(1000), 1e6), None),
        ("multiply", (a(0), a(3)), None),
        ("multiply", (a(100, dtype="i2"),) * 2, None),
        ("subtract", (a(3), a(2)), None),
        ("std", (a(1, 2),), None),
        ("exp", (a(-inf),), None),
        ("getitem", (a(0), 0), None),
    ],
)
def test_remarks(name, args, words):
    call = called(name, *args)
    found = remark(call, (0,) * len(call.outputs[0].shape))
    assert found is None if words is None else words in found.cause


def claimed(name, result, *operands):
    """Make up a call, as an op would be that shares a meaning but computes something else."""
    args = tuple(map(Operand, range(len(operands))))
    return Call(f"numpy.{name}", args, {}, [*map(Held, operands)], [Held(result)])


@pytest.mark.parametrize(
    "name",
    names("reciprocal square exp exp2 cumsum cumprod add subtract multiply divide power"),
)
def test_a_zero_that_the_numbers_do_not_explain_gets_no_remark(name):
    binary = getattr(getattr(np, name), "nin", 1) == 2
    assert remark(claimed(name, a(0), *[a(3), a(2)][: 1 + binary]), (0,)) is None


def test_a_flushed_subnormal_is_not_said_to_be_below_the_smallest_float():
    found = remark(claimed("exp", a(0, dtype="f4"), a(-100, dtype="f4")), (0,))
    assert "below the smallest normal float32, 1.2e-38" in found.cause


def test_an_update_in_place_keeps_its_operands_in_order():
    args = (Operand(0), [0], Operand(1))
    call = Call("numpy.divide.at", args, {}, [Held(a(3)), Held(a(0))], [Held(a(inf))])
    assert diagnose(call, (0,)).cause.startswith("3 / 0 is inf")


def test_a_saturated_sigmoid_is_sent_to_its_logits():
    assert "-logaddexp(0, z)" in remark(called("subtract", 1, a(1)), (0,)).hint
    assert "-logaddexp(0, -z)" in remark(called("divide", 1, a(inf)), (0,)).hint
    assert "logits" not in remark(called("subtract", a(1), a(1)), (0,)).hint
    assert "logits" not in remark(called("divide", 7, a(inf)), (0,)).hint


def test_one_product_is_not_called_a_sum():
    assert diagnose(called("dot", a(1e200), a(1e200)), ()).cause.startswith("The product 1e+200 *")
    assert "sum" not in diagnose(called("dot", a(0), a(inf)), ()).cause


UNARY = names(
    "sqrt log log1p exp sinh arccos tan square reciprocal negative abs sum mean std var prod "
    "cumsum cumprod nansum nanmean nanstd max median ptp diff sort linalg.norm cov corrcoef "
    "fft.fft float16 round gradient scipy.special.softmax scipy.special.logsumexp ufunc.expit "
    "ufunc.gamma scipy.stats.zscore"
)
BINARY = names("add subtract multiply divide floor_divide mod power hypot dot outer convolve")


@pytest.mark.parametrize(
    "dtype", [bool, "i1", "u8", "f2", "f8", "c8", np.longdouble, ml_dtypes.bfloat16], ids=str
)
def test_every_element_of_any_dtype_gets_an_answer(dtype):
    with np.errstate(all="ignore"):
        pairs = a([0, 0], [-3, 100], [inf, -inf], [6e4, 3e38], [1e308, 1e-320], [nan, 0])
        pairs = list(pairs.astype(dtype))
    constants = [0, 10**400, 1e-300, 2j]
    trials = [*product(UNARY, pairs), *product(BINARY, pairs, [*pairs[:4], *constants])]
    answered = 0
    for name, *args in trials:
        try:
            call = called(name, *args)
        except (TypeError, ValueError, OverflowError):
            continue  # NumPy itself refuses these arguments
        result = call.outputs[0].load()
        for index in np.ndindex(result.shape if result.dtype != object else 0):
            found = (remark if np.isfinite(result[index]) else diagnose)(call, index)
            answered += found is not None and found.cause.endswith(".")
    assert answered > 50
