import math

import numpy as np
import pytest

from tensorviz.ops import has_rule, needs_values, picks, relate
from tests.ops.cases import Draw, called, holds, names
from tests.ops.oracle import check, nudge

UFUNCS = {
    name: ufunc
    for name, ufunc in vars(np).items()
    if isinstance(ufunc, np.ufunc) and ufunc.signature is None
}
# Those whose result can hold a NaN, and that do not skip one.
FLOAT_UFUNCS = sorted(
    name
    for name, ufunc in UFUNCS.items()
    if f"{'d' * ufunc.nin}->{'d' * ufunc.nout}" in ufunc.types and name not in ("fmax", "fmin")
)


def sources(call, index):
    return [found.tolist() for found in relate(call).sources(index)]


@pytest.mark.parametrize("name", FLOAT_UFUNCS)
def test_every_float_ufunc(name):
    draw, ufunc = Draw(list(name.encode())), UFUNCS[name]
    shape = draw.shape(1, 3)
    args = [draw(*draw.narrower(shape)) + ("cosh" in name) for _ in range(ufunc.nin)]
    holds(name, *args)
    out = tuple(draw(*shape) for _ in range(ufunc.nout))
    holds(name, *args, *out)
    holds(name, *args, out=out, where=draw.mask(draw.narrower(shape)))


@pytest.mark.parametrize("name", sorted(UFUNCS.keys() - {*FLOAT_UFUNCS, "fmax", "fmin", "isnat"}))
def test_every_other_ufunc_is_elementwise(name):
    args = [np.ones((2, 3), int), np.ones(3, int)][: UFUNCS[name].nin]
    assert sources(called(name, *args), (1, 2)) == [[[1, 2]], [[2]]][: len(args)]


def test_operands_that_cannot_matter_feed_nothing(draw):
    holds("power", draw(3), 0)
    holds("power", 1.0, draw(3))
    holds("power", draw(3, 1), [0, 1, 2])
    holds("imag", draw(2))
    holds("ufunc.expit", draw(2), draw(2))
    holds("heaviside", np.array([0.0, 1.0]), draw(2))


def test_fmax_skips_a_nan_unless_both_are():
    a, b = np.array([np.nan, 1, np.nan, 3]), np.array([2, np.nan, np.nan, 4])
    counts = [list(map(len, sources(called("fmax", a, b), (i,)))) for i in range(4)]
    assert counts == [[0, 1], [1, 0], [1, 1], [1, 1]]
    assert sources(called("fmin.reduce", a), ()) == [[[1], [3]]]
    assert sources(called("fmax.accumulate", a), (0,)) == [[[0]]]
    assert sources(called("fmax.accumulate", a), (2,)) == [[[1]]]


def test_ufunc_methods(draw):
    x, name = draw.array(1, 3), draw.pick("add", "multiply", "maximum", "logaddexp")
    axis = draw.axis(x.ndim)
    holds(f"{name}.reduce", x)
    holds(f"{name}.reduce", x, axis, keepdims=draw.flag())
    holds(f"{name}.accumulate", x, axis)
    holds(f"{name}.reduceat", x, draw.rng.integers(0, x.shape[axis], 4), axis=axis)
    holds(f"{name}.outer", x, draw.array(0, 2))
    holds(f"{name}.at", x, draw.indices(len(x), 4), draw(*draw.narrower((4, *x.shape[1:]))))
    holds("negative.at", x, [0])


def test_selection(draw):
    shape = draw.shape()
    a, b, c = (draw(*draw.narrower(shape)) for _ in range(3))
    first, second = draw.mask(shape), draw.mask(draw.narrower(shape))
    holds("where", second, a, b)
    holds("where", first, 0.0, b)
    holds("select", [first, second], [a, b], c)
    holds("clip", a, b, c)
    holds(".clip", a, max=c)
    holds("clip", a, 0, None, out=draw(*shape), where=first)


def test_nan_to_num_passes_only_finite_values():
    x = np.array([1.0, np.nan, np.inf, -np.inf])
    holds("nan_to_num", x, nan=np.array(2.0), posinf=np.array(3.0), probe=nudge)


@pytest.mark.parametrize(
    "name",
    names(
        "array asarray ascontiguousarray asfortranarray copy .copy copy.copy copy.deepcopy "
        "identity float32 float64 round .round around fix real .real .conj sinc i0 angle "
        ".tolist .view emath.sqrt ufunc.expit ufunc.erf ufunc.gammaln builtins.abs"
    ),
)
def test_one_to_one(name):
    holds(name, Draw(0)(2, 3))


def test_casts_and_creation(draw):
    x = draw(2, 3)
    holds(".astype", x, np.float16)
    holds("array", x, ndmin=3)
    holds("full", (2, 3), draw(3))
    holds("full_like", x, draw())
    holds("zeros_like", x)
    holds("ufunc.xlogy", x, draw(3))
    for name in ("linspace", "logspace"):
        holds(name, draw(2), draw(), draw.int(1, 3), endpoint=draw.flag(), axis=draw.axis(2))


def test_python_numbers(draw):
    x, y, z = draw(), draw(), draw(3)
    for name in ("math.log", "math.sqrt", "math.acos", "builtins.float"):
        holds(name, x)
    for name in ("math.hypot", "math.copysign", "builtins.pow"):
        holds(name, x, y)
    check("builtins.round", lambda number, digits: round(number[()], digits), x, 2)
    holds("math.fsum", z)
    holds("builtins.sum", draw(3, 2), x)
    holds("builtins.sum", [x, z, 1.0])
    for name in ("builtins.min", "builtins.max"):
        holds(name, z, probe=nudge)
        holds(name, x, 0.5, y, probe=nudge)


def test_builtin_max_keeps_a_nan_only_in_first_place():
    nan, one = np.float64(math.nan), np.float64(1)
    assert sources(called("builtins.max", nan, one), ()) == [[[]], []]
    assert sources(called("builtins.max", one, nan), ()) == [[[]], []]


def test_unknown_ops_and_arguments_get_no_relation():
    assert relate(called("scipy.stats.zscore", np.arange(3.0))) is None
    assert relate(called("builtins.max", np.arange(3.0), key=abs)) is None
    assert relate(called(".view", np.arange(4.0), np.float32)) is None
    assert relate(called("builtins.sum", iter([1.0]))) is None
    assert has_rule("ufunc.anything")
    assert not has_rule("scipy.stats.zscore")


def test_what_the_walk_asks_about_an_op():
    assert [picks(f"numpy.{name}") for name in ("amax", "maximum.reduce", "add")] == [1, 1, 0]
    assert [needs_values(f"numpy.{name}") for name in ("sort", "nansum", "where")] == [1, 0, 0]


@pytest.mark.parametrize(
    ("name", "args", "index", "expected"),
    [
        ("isclose", (np.ones(2), np.ones(1)), (1,), [[[1]], [[0]]]),
        ("allclose", (np.ones(2), np.ones(1)), (), [[[0], [1]], [[0]]]),
        ("builtins.any", (np.ones(2),), (), [[[0], [1]]]),
        ("builtins.float", ("1.5",), (), []),
        ("where", (np.ones(2),), (0,), [[]]),
        ("arange", (np.float64(1), np.float64(4)), (1,), [[[]], []]),
        ("fft.fftfreq", (4, np.float64(2)), (1,), [[[]]]),
        ("searchsorted", (np.arange(2), np.ones(3)), (2,), [[[0], [1]], [[2]]]),
        ("digitize", (np.ones(3), np.arange(2)), (2,), [[[2]], [[0], [1]]]),
        ("argpartition", (np.ones((1, 2)), 1, None), (0,), [[[0, 0], [0, 1]]]),
        ("bincount", (np.arange(2),), (0,), [[]]),
    ],
)
def test_results_that_cannot_take_a_nan(name, args, index, expected):
    assert sources(called(name, *args), index) == expected
