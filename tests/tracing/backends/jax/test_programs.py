"""Programs like those in bug reports. Each has the same answer eager and under `jit`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from jax.experimental.ode import odeint
from jax.scipy import linalg, special, stats

import tensorviz as tv
from tests.tracing.backends.jax.marks import assert_born, marked

FAULTY = {}
wraps = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


def born(op, index, phase="forward", kind="nan", words=""):
    def add(program):
        FAULTY[program.__name__] = (program, (op, index, phase, kind), words)

    return add


@born("mul", (0, 0), "backward", words="The slope of sqrt at 0 is infinite")
def distance_of_a_particle_to_itself():
    def energy(x):
        r = jnp.linalg.norm(x[:, None] - x, axis=-1)  # born
        return jnp.where(jnp.eye(2, dtype=bool), 0, 1 / (r + 1)).sum()

    return jax.grad(energy)(jnp.arange(4.0).reshape(2, 2))


@born("log", (1,), "backward", words="The derivative of pow")
def exponent_of_a_negative_base():
    return jax.grad(lambda p: (jnp.array([2.0, -2]) ** p).sum())(2.0)  # born


@born("mul", (1,), "backward", words="exp(100) overflows")
def softplus_guarded_too_late():
    def softplus(x):
        large = jnp.exp(x)  # born
        return jnp.where(x > 20, x, jnp.log1p(large)).sum()

    return jax.grad(softplus)(jnp.array([1.0, 100]))


@born("mul", (0, 1), "backward", words="gap between two eigenvalues")
def equal_eigenvalues():
    return jax.grad(lambda a: jnp.linalg.eigh(a)[1][0, 0])(jnp.eye(2))  # born


@born("sub", (1,), words="iteration 7 of 9 of the fori_loop")
def diverging_loop():
    def body(_, x):
        grown = x * x * 3
        return grown - x  # born

    return lax.fori_loop(0, 9, body, jnp.array([0.1, 2]))


@born("div", (), "backward", words="(index 1)")
def faulty_reverse_rule_in_a_scan():
    def backward(x, incoming):
        return (incoming * x / jnp.abs(x),)  # born

    size = jax.custom_vjp(lambda x: jnp.abs(x))
    size.defvjp(lambda x: (size(x), x), backward)

    def total(x):
        return lax.scan(lambda total, x: (total + size(x), None), 0.0, x)[0]

    return jax.grad(total)(jnp.array([1.0, 0, 2]))


@born("sub", (0, 0), words="overflows the largest float16")
def half_precision_scores():
    x = jnp.full((2, 64), 40, jnp.float16)
    return jax.nn.softmax(x @ x.T)  # born


@born("mul", (1,), words="the segment is empty")
def node_without_edges():
    edges = (jnp.ones(2), jnp.array([0, 2]), 3)
    return jax.ops.segment_max(*edges) * jax.ops.segment_sum(*edges)  # born


@born("broadcast_in_dim", (0, 0), words="max_squarings")
def exponential_of_a_large_matrix():
    return linalg.expm(jnp.full((1, 1), 1e7) * jnp.eye(2))  # born


@born("cumsum", (2,))
def a_nan_that_is_skipped_where_another_is_born():
    return jnp.nancumsum(jnp.array([jnp.inf, -jnp.inf, jnp.nan]))[2]  # born


@wraps
@pytest.mark.parametrize("name", FAULTY)
def test_faulty_programs(name, wrap):
    program, expected, words = FAULTY[name]
    trace = tv.trace(wrap(program))
    assert_born(trace.origin(), *expected)
    assert words in str(trace.origin())
    np.testing.assert_array_equal(trace.result, wrap(program)(), strict=True)


def masked_attention():
    weights = jax.grad(lambda s: (jax.nn.softmax(s, where=jnp.tri(3, k=-1) > 0) ** 2).sum())
    return weights(jnp.ones((3, 3)))


def skipped_update():
    optimiser, params = optax.apply_if_finite(optax.sgd(0.1), 3), jnp.zeros(2)
    return optimiser.update(params / params, optimiser.init(params), params)[0]


def batched_branches():
    return jax.vmap(jax.grad(lambda x: lax.cond(x > 0, jnp.sqrt, jnp.sin, x)))(jnp.arange(-1.0, 2))


@wraps
@pytest.mark.parametrize("program", [masked_attention, skipped_update, batched_branches])
def test_healthy_programs(program, wrap):
    trace = tv.trace(wrap(program))
    assert (trace.origins(), trace.notes) == ([], ())


def affected(function, x):
    y = jnp.sqrt(x)  # born
    return function(y)


@wraps
@pytest.mark.parametrize(
    "function",
    [special.gamma, lambda y: stats.bernoulli.cdf(y, 0.5), stats.uniform.ppf],
)
def test_a_nan_that_a_library_writes_anew_is_followed(wrap, function):
    trace = tv.trace(wrap(lambda x: affected(function, x)), jnp.array([0.25, -1]))
    (origin,) = trace.origins()
    assert (marked(origin), origin.index) == ("born", (1,))
    # Later versions of gamma get their NaN by arithmetic, which leaves the link a guess.
    assert origin.exact or (function is special.gamma and jax.__version_info__ > (0, 11))


@wraps
def test_an_inf_that_a_library_writes_for_a_nan_has_that_as_its_root(wrap):
    run = wrap(lambda x, q: affected(lambda p: special.rel_entr(p, q), x))
    trace = tv.trace(run, jnp.array([0.25, -1]), jnp.array([-1, 0.5]))
    own, passed = trace.origin(index=0), trace.origin(index=1)
    assert (own.exact, own.root, passed.exact) == (True, None, True)
    assert "rel_entr returns inf on purpose" in own.cause
    assert passed.kind == "nan" or "rel_entr was given a NaN" in passed.cause  # by JAX's version
    assert_born(passed.root or passed, "sqrt", (1,))


def test_a_mask_in_a_call_that_compared_a_nan_owes_it_nothing(tmp_path):
    code = "lambda y, keep: jnp.where(keep, jnp.where(y > 0, 1, y), -jnp.inf)"
    library = eval(compile(code, str(tmp_path / "site-packages" / "library.py"), "eval"))

    def run(x, keep):
        y = jnp.sqrt(x)  # born
        return library(y, keep)

    trace = tv.trace(run, -jnp.ones(2), jnp.array([True, False]))
    assert_born(trace.origin(), "sqrt", (0,))
    assert trace.origin(index=1).root is None


def stalled_solver(y):
    def slope(y, _):
        return -jnp.sqrt(y)  # born

    return odeint(slope, y, jnp.array([0.0, 1]))


def gradient_of_a_maximum(x):
    def loss(x):
        y = jnp.sqrt(x)  # born
        return y.max()

    return jax.grad(loss)(x)


@pytest.mark.parametrize("program", [stalled_solver, gradient_of_a_maximum])
def test_a_nan_that_a_comparison_swallowed_is_the_likely_origin(program):
    origin = tv.trace(program, jnp.array([1.0, -1])).origin()
    nan = origin if origin.kind == "nan" else origin.root
    assert (marked(nan), nan.index, origin.exact) == ("born", (1,), False)


def test_a_reduction_that_can_choose_among_its_elements_is_not_exact():
    def least(y):
        return lax.reduce(y, 0.0, lambda a, b: lax.select(a < b, a, a + b), (1,))

    assert not tv.trace(affected, least, -jnp.ones((2, 2))).origin().exact
