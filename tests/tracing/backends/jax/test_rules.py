"""Each rule is held to what a planted NaN does in the real primitive."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxprs_in_params

import tensorviz as tv
from benchmarks.jax_tracing import coverage
from tensorviz.ops import Call, Held, Operand, has_rule, registered, relate
from tests.ops.oracle import assert_matches, nudge, observe, plant

RNG = np.random.default_rng(0)


def some(*shape):
    return RNG.uniform(0.2, 0.8, shape)


def grad(f, argnums=0):
    return jax.grad(lambda *args: jnp.sum(f(*args)), argnums)


def pool(op, start, x, padding=((0, 0), (1, 1), (0, 1))):
    return lax.reduce_window(x, start, op, (1, 2, 2), (1, 2, 1), padding)


def convolve(layout, **options):
    return lambda x, w: lax.conv_general_dilated(x, w, dimension_numbers=layout, **options)


UNARY = """
    neg abs sign floor ceil round square sqrt rsqrt cbrt exp exp2 expm1 log log1p logistic sin cos
    tan sinh cosh tanh asin acos atan asinh atanh erf erfc erf_inv lgamma digamma bessel_i0e
    bessel_i1e
"""
BINARY = "add sub mul div rem pow atan2 max min nextafter igamma igammac igamma_grad_a complex"
# The primitives that JAX gained after 0.10, by their number of operands.
LATER = {
    1: "log2 log2p1 exp2m1 sinpi cospi tanpi asinpi acospi atanpi one_minus_square",
    2: "atan2pi",
    3: "fma fmuladd",
}
ROWS = np.array([2, 0, 7, 2])
PROGRAMS = {
    "unary": (lambda x: [getattr(lax, name)(x) for name in UNARY.split()], some(2)),
    "binary": (lambda x, y: [getattr(lax, n)(x, y) for n in BINARY.split()], some(2), some(2)),
    "later": (
        lambda *xs: [
            lax.polynomial(xs[0], xs[1:]) if hasattr(lax, "polynomial") else -xs[0],
            [getattr(lax, f)(*xs[:n]) for n in LATER for f in LATER[n].split() if hasattr(lax, f)],
        ],
        some(2),
        some(2),
        some(2),
    ),
    "special": (
        lambda x: (lax.acosh(x + 1), lax.zeta(x + 1, x), lax.betainc(x, x, x), x**3),
        some(2),
    ),
    "derivatives": (grad(lambda x: x * x * lax.stop_gradient(x) + lax.polygamma(1.0, x)), some(2)),
    "parts": (lambda x: (jnp.fft.fft(x).real, jnp.asarray(x)), some(2)),
    "broadcasting": (lambda x, y: lax.clamp(0.1, x + y, 0.9), some(2, 1), some(3)),
    "complex": (lambda x: jnp.fft.rfft2(x).conj(), some(2, 2, 3)),
    "casts": (
        lambda x: (x.astype("float16"), lax.reduce_precision(x, 5, 10), jnp.copy(x)),
        some(2),
    ),
    "copies": (lambda x, y: jax.device_put(lax.optimization_barrier((x, y))), some(2), some(3)),
    "where": (lambda x, y: lax.select_n(np.array([2, 0, 1], "int32"), x, y, x), some(3), some(3)),
    "reductions": (lambda x: (x.sum((0, 2)), x.prod(1), x.max(), x.min(-1)), some(2, 3, 2)),
    "scans": (
        lambda x: [
            f(x, 1, r) for f in (lax.cumsum, lax.cumprod, lax.cummax) for r in (False, True)
        ],
        some(2, 3),
    ),
    "more scans": (lambda x: (lax.cummin(x), lax.cumlogsumexp(x)), some(3, 2)),
    "products": (lambda a, b: jnp.einsum("jbi,kjb->bik", a, b), some(2, 2, 3), some(2, 2, 2)),
    "shapes": (
        lambda x: (x.T, lax.reshape(x, (6,), (2, 0, 1)), x.squeeze(), x.ravel(), jnp.flip(x, 2)),
        some(2, 1, 3),
    ),
    "joins": (
        lambda x, y: (jnp.stack([x, y], 1), jnp.hstack([y, x]), jnp.tile(x, (2, 2))),
        some(2, 2),
        some(2, 2),
    ),
    "splits": (lambda x: (jnp.split(x, [1], 1), jnp.unstack(x, axis=1), x[1:, ::2]), some(2, 3)),
    "broadcast": (lambda x: lax.broadcast_in_dim(x, (2, 2, 3), (0, 2)), some(2, 1)),
    "pad": (lambda x, v: lax.pad(x, v, [(1, -1, 1), (-1, 2, 0)]), some(3, 2), some()),
    "dynamic": (
        lambda x, y: (lax.dynamic_slice(x, (9, 1), (2, 1)), lax.dynamic_update_slice(x, y, (1, 5))),
        some(3, 3),
        some(1, 2),
    ),
    "gather": (
        lambda x: (x[ROWS], x[:, ROWS], x[ROWS, ROWS], x.at[ROWS].get(mode="fill", fill_value=0)),
        some(3, 3),
    ),
    "batched gather": (
        lambda x: (
            jnp.take_along_axis(x, np.array([[2], [0]]), 1),
            jax.vmap(lambda row, i: lax.dynamic_slice(row, (i,), (2,)))(x, np.array([3, 1])),
        ),
        some(2, 4),
    ),
    "scatter": (
        lambda x, y: [
            getattr(x.at[ROWS], n)(y) for n in ["add", "subtract", "multiply", "max", "min"]
        ],
        some(3, 2),
        some(4, 2),
    ),
    "set": (
        lambda x, y: (
            x.at[ROWS[:3]].set(y),
            x.at[:, 1].set(y[:, 0]),
            x.at[9].set(y[0], mode="clip"),
        ),
        some(3, 2),
        some(3, 2),
    ),
    "batched scatter": (
        grad(lambda x: jnp.take_along_axis(x, np.array([[2], [0]]), 1)),
        some(2, 3),
    ),
    "pools": (
        lambda x: (pool(lax.add, 0.0, x), pool(lax.max, -np.inf, x), pool(lax.min, np.inf, x)),
        some(1, 3, 3),
    ),
    "reductions of the user's": (
        lambda x, start: (
            lax.reduce(x, start, lambda a, b: jnp.abs(a) + b, (0, 2)),
            pool(lambda a, b: jnp.abs(a) + b, start, x),
        ),
        some(1, 3, 3),
        some(),
    ),
    "uniform": (lambda low, high: lax.rng_uniform(low, high, (2,)), some(), some() + 1),
    "symmetric product": (
        lambda a, c: lax.linalg.symmetric_product(a, c, beta=2.0),
        some(2, 3),
        some(2, 2),
    ),
    "convolution": (
        convolve(None, window_strides=(2,), padding=[(0, 0)], rhs_dilation=(2,)),
        some(1, 2, 6),
        some(2, 2, 2),
    ),
    "layouts": (
        convolve(("NHWC", "HWIO", "NHWC"), window_strides=(1, 1), padding="VALID"),
        some(2, 3, 2, 2),
        some(2, 1, 2, 2),
    ),
    "substitution": (
        lambda a, b: [
            lax.linalg.triangular_solve(a, b, left_side=left, lower=low, transpose_a=turn)
            for left in (True, False)
            for low in (True, False)
            for turn in (True, False)
        ],
        some(3, 3),
        some(3, 3),
    ),
}
# A NaN would change where these put it.
NUDGED = {
    "sort": (
        lambda x, y: (lax.sort((x, y), 0), lax.top_k(x, 2), lax.approx_max_k(x, 1, 0)),
        some(3, 3),
        some(3, 3),
    ),
    "unpooling": (grad(lambda x: pool(lax.max, -np.inf, x)), some(1, 3, 3)),
    "pooled tangents": (
        lambda x: jax.jvp(lambda x: pool(lax.max, -np.inf, x), (x,), (x,))[1],
        some(1, 3, 3),
    ),
}
# How far a NaN spreads in these is up to the kernel, so a rule may name more, but never less.
COVERED = {
    "padded": (
        convolve(("NWC", "WIO", "NWC"), window_strides=(1,), padding=[(2, 1)], lhs_dilation=(2,)),
        some(1, 3, 2),
        some(2, 2, 1),
    ),
    "reflections": (
        lambda a: (
            lax.linalg.eig(a + a.mT, compute_left_eigenvectors=False),
            lax.linalg.householder_product(*lax.linalg.hessenberg(a)),
            lax.linalg.tridiagonal(a),
            lax.linalg.tridiagonal_solve(a[:, 0], a[:, 1] + 2, a[:, 0], a),
        ),
        some(2, 2, 2),
    ),
    "factorisations": (
        lambda a: (
            [getattr(jnp.linalg, n)(a + 2 * jnp.eye(2)) for n in ["cholesky", "eigh", "qr", "det"]]
            + [lax.linalg.lu(a), jnp.linalg.svd(a)]
        ),
        some(2, 2, 2),
    ),
}


@pytest.fixture(autouse=True, scope="module")
def doubles():
    with jax.enable_x64():
        yield


def uses(function, *args):
    """Yield each primitive of a function with real arguments: (call, arrays, runner of outputs)."""
    closed = jax.make_jaxpr(function)(*args)
    yield from _uses(closed.jaxpr, [*closed.consts, *args])


def _uses(jaxpr, args):
    held = dict(zip([*jaxpr.constvars, *jaxpr.invars], args, strict=True))
    for equation in jaxpr.eqns:
        primitive, params = equation.primitive, equation.params
        given = [np.asarray(v.val if hasattr(v, "val") else held[v]) for v in equation.invars]

        def run(arrays, primitive=primitive, params=params):
            results = primitive.bind(*arrays, **primitive.get_bind_params(params))
            return [np.asarray(x) for x in (results if primitive.multiple_results else [results])]

        results = run(given)
        held |= zip(equation.outvars, results, strict=True)
        if primitive.name in ("jit", "custom_jvp_call"):
            yield from _uses(next(iter(jaxprs_in_params(params))), given)
        elif not any(np.isnan(x).any() for x in given):
            operands = tuple(map(Operand, range(len(given))))
            tensors = [*map(Held, given)], [*map(Held, results)]
            yield Call(f"jax.{primitive.name}", operands, params, *tensors), given, run


def relations(program):
    for call, arrays, run in uses(*program):
        for output, tensor in enumerate(call.outputs):
            relation = relate(call, output)
            assert relation is not None, call.op
            if tensor.dtype.kind in "fc":
                yield call.op, relation, lambda x, run=run, n=output: run(x)[n], arrays


@pytest.mark.parametrize("name", PROGRAMS)
def test_rules_meet_the_oracle(name):
    for op, relation, run, arrays in relations(PROGRAMS[name]):
        print(op)
        assert_matches(relation, run, arrays, plant)


@pytest.mark.parametrize("name", NUDGED)
def test_rules_that_depend_on_order(name):
    for op, relation, run, arrays in relations(NUDGED[name]):
        print(op)
        if op.startswith(("jax.sort", "jax.top_k", "jax.approx", "jax.select_and")):
            assert_matches(relation, run, arrays, nudge)


@pytest.mark.parametrize("name", COVERED)
def test_rules_cover_what_a_nan_reaches(name):
    for op, relation, run, arrays in relations(COVERED[name]):
        shape, seen = observe(run, arrays, plant)
        for index in np.ndindex(shape):
            for sources, reach in zip(relation.sources(index), seen, strict=True):
                true = [] if reach is None else np.argwhere(reach[(..., *index)]).tolist()
                assert all(each in sources.tolist() for each in true), op
                stacked = name == "factorisations" and sources.shape[1] == 3 and len(index) > 1
                assert (
                    not stacked or op.endswith(("in_dim", "add")) or {*sources[:, 0]} <= {index[0]}
                )


@pytest.mark.parametrize("groups", ["feature_group_count", "batch_group_count"])
def test_a_nan_keeps_its_origin_through_a_grouped_convolution(groups):
    run = convolve(("NWC", "WIO", "NWC"), window_strides=(1,), padding="VALID", **{groups: 2})
    x, w = some(2, 3, 2), some(2, 1 if groups.startswith("feature") else 2, 4)
    for planted in np.ndindex(x.shape):
        bad = x.copy()
        bad[planted] = np.nan
        trace = tv.trace(run, bad, w)
        affected = np.argwhere(np.isnan(trace.result))
        assert {trace.origin(index=index).index for index in affected} == {planted}
        assert {trace.origin(index=index).op for index in affected} == {"input"}


def test_nearly_all_primitives_are_known():
    known, unknown = coverage()
    assert len(known) > 0.85 * (len(known) + len(unknown))
    assert all(has_rule(op.name) for op in registered() if op.name.startswith("jax."))


def test_sources_of_a_step():
    step = tv.trace(jnp.matmul, jnp.ones((2, 3)), jnp.ones((3, 4))).steps[-1]
    left, right = step.sources((1, 2))
    assert (left.tolist(), right.tolist()) == ([[1, 0], [1, 1], [1, 2]], [[0, 2], [1, 2], [2, 2]])
