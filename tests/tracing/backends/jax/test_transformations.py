import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import tensorviz as tv
from tests.tracing.backends.jax.marks import assert_born, marked

X = np.float32([4.0, 0.0, -1.0])
WAYS = {
    "eager": jax.grad,
    "jit of grad": lambda f: jax.jit(jax.grad(f)),
    "grad of jit": lambda f: jax.grad(jax.jit(f)),
    "checkpoint": lambda f: jax.grad(jax.checkpoint(f)),
    "jacfwd": lambda f: jax.jit(jax.jacfwd(f)),
    "vmap": lambda f: lambda x: jax.vmap(jax.grad(f))(x[None])[0],
}
ways = pytest.mark.parametrize("way", WAYS)


def root(x):
    return jnp.sqrt(x)  # born


def test_python_branches_on_values():
    def run(x):
        while x.sum() > 1:
            x = x - 1
        if x[0] > 0:
            return jnp.log(x)  # born
        return x

    assert_born(tv.trace(run, jnp.array([3.0, 0.5])).origin(), "log", (1,))


def test_python_branches_under_grad():
    def loss(x):
        return jnp.sqrt(x) if x >= 0 else x  # born

    assert_born(tv.trace(jax.grad(loss), 0.0).origin(), "div", (), "backward", "inf")


@pytest.mark.parametrize(
    "transform", [jax.jit, jax.vmap, jax.checkpoint, lambda f: jax.jit(jax.vmap(jax.jit(f)))]
)
def test_a_transformed_function_is_traced_directly(transform):
    origin = tv.trace(transform(root), X).origin()
    assert_born(origin, "sqrt", (2,))
    assert origin.source == "jnp.sqrt(x)"
    assert origin.operands == (-1.0,)


def test_a_library_function_names_the_line_of_each_call():
    def run(x):
        jnp.linalg.norm(x, ord=0.5)
        jnp.std(x, ddof=1)
        return jnp.std(x, ddof=1) / jnp.std(x, ddof=1)  # born

    trace = tv.trace(run, jnp.ones(3))
    assert_born(trace.origin(), "div", ())
    assert len({step.line for step in trace.steps}) == 3


@ways
def test_a_slope_is_backward(way):
    def loss(x):
        length = jnp.sqrt(x)  # born
        return jnp.sum(length * 2)

    origin = tv.trace(WAYS[way](loss), X[:2]).origin(index=1)
    assert_born(origin, "div", origin.index, "backward", "inf")
    assert "slope of sqrt at 0 is infinite" in origin.cause


@ways
@pytest.mark.parametrize("op", [jnp.sqrt, lax.sqrt, lambda x: x**0.5])
def test_a_value_is_forward_even_in_a_gradient(way, op):
    def loss(x):
        return jnp.sum(jnp.exp(op(x)))

    trace = tv.trace(WAYS[way](loss), X[::2])
    bad = [step for step in trace.steps if step.op in ("sqrt", "pow")]
    assert bad[0].phase == "forward"
    assert all(step.phase == "backward" for step in bad[1:] if way != "checkpoint")
    assert {step.phase for step in trace.steps if step.op == "exp"} == {"forward"}


@ways
def test_the_branch_that_where_drops_spoils_a_gradient(way):
    def loss(x):
        safe = x > 0
        logs = jnp.log(x)  # born
        return jnp.where(safe, logs * x, 0).sum()

    origin = tv.trace(WAYS[way](loss), X[:2]).origin()
    if way == "jacfwd":  # Forward mode drops the tangent along with the value.
        assert origin is None
    else:
        assert origin.phase == "backward"
        assert marked(origin.root or origin) == "born"


def test_the_last_op_of_a_loss_is_forward():
    def loss(x):
        return jnp.sqrt(x.sum())  # born

    assert_born(tv.trace(jax.jit(jax.grad(loss)), -jnp.ones(2)).origin(), "sqrt", ())


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_names_its_iteration(reverse):
    def step(total, x):
        y = jnp.log(x)  # born
        return total + y, y

    xs = jnp.ones((7, 2)).at[5, 1].set(-1)
    trace = tv.trace(lambda: lax.scan(step, jnp.zeros(2), xs, reverse=reverse))
    for origin in (trace.origin(), trace.origin(trace.result[1], (5, 1))):
        assert_born(origin, "log", (1,))
        assert f"iteration {2 if reverse else 6} of 7 of the scan (index 5)" in str(origin)


def test_nested_loops_name_both_iterations():
    def inner(i, x):
        return jnp.log(x)  # born

    def outer(state):
        return state[0] + 1, lax.fori_loop(0, 2, inner, state[1])

    origin = tv.trace(lax.while_loop, lambda s: s[0] < 3, outer, (0, 100.0)).origin()
    assert_born(origin, "log", ())
    assert "2 of the fori_loop (index 0), within iteration 3 of the while_loop" in str(origin)


def test_gradient_through_scan():
    def step(x, shift):
        return jnp.sqrt(x - shift), None  # born

    def loss(x):
        return lax.scan(step, x, jnp.array([0.0, 1.0, 1.0]))[0]

    origin = tv.trace(jax.grad(loss), 4.0).origin()
    assert_born(origin, "div", (), "backward", "inf")
    assert "(index 2)" in str(origin)


def test_members_of_a_batched_while_loop_that_are_done_are_not_blamed():
    def shrink(x):
        return lax.while_loop(lambda x: x > 0, jnp.log, x)

    trace = tv.trace(jax.vmap(shrink), jnp.array([0.5, 100.0]))
    assert np.isnan(trace.steps.peaks()).any()
    assert trace.origin() is None
    assert not trace.notes


@pytest.mark.parametrize("x", [-1.0, 2.0])
def test_cond_runs_one_branch(x):
    def run(x):
        return lax.cond(x < 0, root, jnp.arcsin, x)  # other

    origin = tv.trace(jax.jit(run), x).origin()
    assert (origin.op, marked(origin)) == (("sqrt", "born") if x < 0 else ("asin", "other"))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_custom_derivatives_are_kept(wrap):
    @jax.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))

    def loss(x):
        return jnp.sqrt(clipped(x)) + 10 * jax.nn.relu(x)

    trace = tv.trace(wrap(jax.grad(loss)), 0.0)
    assert trace.result == 1
    assert trace.origin() is None
    assert not trace.notes


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_faulty_custom_derivative(wrap):
    @jax.custom_jvp
    def size(x):
        return jnp.log1p(jnp.abs(x))

    @size.defjvp
    def _(primals, tangents):
        (x,), (t,) = primals, tangents
        sign = x / jnp.abs(x)  # born
        return size(x), sign * t

    trace = tv.trace(wrap(jax.grad(size)), 0.0)
    assert_born(trace.origin(), "div", (), "backward")
    assert {step.phase for step in trace.steps if step.op == "log1p"} == {"forward"}


def test_bad_data_in_a_pytree_is_named_at_its_first_use():
    @jax.jit
    def apply(params, x):
        x = x * params["a"]
        return {"out": [x + params["b"][0]]}  # born

    params = {"a": jnp.ones(2), "b": (jnp.array([0.0, jnp.nan]),)}
    origin = tv.trace(apply, params, jnp.ones(2)).origin()
    assert_born(origin, "input", (1,))
    assert "['b'][0]" in str(origin)


@pytest.mark.parametrize("name", ["var", "std", "median", "nanmean", "nanmax", "sinc", "sort"])
def test_nans_that_a_library_discards_are_not_blamed(name):
    def run(x):
        healthy = getattr(jnp, name)(x) + jnp.where(x > 0, jnp.log(x), 0)
        return healthy, healthy + jnp.sqrt(x)  # born

    trace = tv.trace(run, X)
    assert trace.origin(trace.result[0]) is None
    assert [marked(origin) for origin in trace.origins()] == ["born"]


@pytest.mark.parametrize("name", ["median", "nanmax", "var", "sort", "cumsum", "max"])
def test_a_nan_that_a_library_writes_again_keeps_its_origin(name):
    def run(x):
        return getattr(jnp, name)(root(x), axis=1)

    assert_born(tv.trace(run, jnp.array([[1.0, 4], [-1, -1]])).origin(), "sqrt", (1, 0))


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (lambda: jnp.var(jnp.ones(1), ddof=1), "no degrees of freedom"),
        (lambda: jnp.take(jnp.ones(2), jnp.array([0, 5])), "out of bounds"),
        (lambda: jax.nn.softmax(jnp.full(3, -jnp.inf)), "Every value in this softmax is -inf"),
        (lambda: jnp.linalg.inv(jnp.ones((2, 2))), "singular"),
        (lambda: jnp.float32(1e6).astype(jnp.float16), "cast to float16 overflows"),
        (lambda: jnp.exp(jnp.full(2, 100, jnp.bfloat16)), "overflows bfloat16"),
        (lambda: jnp.where(jnp.arange(2) > 0, jnp.nan, 1), "written in the code"),
        (lambda: jnp.array([1.0, jnp.nan]) * 2, "written in the code"),
    ],
)
def test_causes(run, words):
    origin = tv.trace(run).origin()
    assert words in origin.cause
    assert (origin.line, origin.exact) == (run.__code__.co_firstlineno, True)
