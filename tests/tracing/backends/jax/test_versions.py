"""What differs between versions of JAX, and what a later one might bring."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.extend.core import Primitive

import tensorviz as tv
from tensorviz.tracing.backends.jax.subjaxprs import OPENED
from tensorviz.tracing.model.location import UserCode
from tests.tracing.backends.jax.marks import assert_born, marked


def test_an_old_jax_is_refused_but_numpy_is_still_traced():
    code = "import jax, tensorviz as tv; jax.__version_info__ = (0, 9, 2); "
    code += "print(tv.trace(abs, -1.0).result); tv.trace(abs, jax.numpy.ones(1))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "1.0\n"
    assert "it is too old. Tracing is tested with jax 0.10 to 0.12." in done.stderr


@pytest.mark.parametrize(
    ("name", "params", "exact"),
    [("neg", {}, True), ("neg", {"mirrored": True}, False), ("mirror", {}, False)],
)
def test_an_unknown_primitive_or_parameter_is_not_exact(name, params, exact):
    later = Primitive(name)
    later.def_impl(lambda x, **_: -x if exact else -x[::-1])

    def run(x):
        y = jnp.log(x)  # born
        return later.bind(y, **params)

    origin = tv.trace(run, jnp.array([1.0, -1.0])).origin()
    assert (marked(origin), origin.index, origin.exact) == ("born", (1,), exact)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_loop_with_an_unknown_parameter_is_one_inexact_step(monkeypatch, wrap):
    def run(x):
        return lax.scan(lambda total, x: (total + jnp.log(x), None), 0.0, x)[0]

    monkeypatch.setitem(OPENED, "scan", OPENED["scan"] - {"unroll"})
    origin = tv.trace(wrap(run), -jnp.ones(2)).origin()
    assert (origin.op, origin.exact) == ("scan", False)


def test_scan_tells_its_constants_from_its_carry_under_a_tangent():
    def run(scale, x):
        def step(carry, x):
            return (carry[1], jnp.log(x * scale) + carry[0]), x * scale  # born

        return lax.scan(step, (scale, x[0]), x)

    trace = tv.trace(jax.jvp, run, (2.0, jnp.array([1.0, -1, 3])), (1.0, jnp.ones(3)))
    assert_born(trace.origin(), "log", ())
    assert "(index 1)" in str(trace)
    assert not trace.notes


@pytest.mark.parametrize(
    "function",
    [
        jnp.log2,
        jnp.sinc,
        lambda y: jnp.polyval(jnp.ones(3), y),
        jax.vmap(jax.grad(jnp.tanh)),
        jax.vmap(jax.grad(jnp.arcsin)),
    ],
)
def test_functions_that_gained_primitives_of_their_own(function):
    def run(x):
        y = jnp.sqrt(x)  # born
        return function(y)

    assert_born(tv.trace(run, jnp.array([0.25, -1.0])).origin(), "sqrt", (1,))


def test_a_jax_outside_site_packages_is_not_the_users_code(monkeypatch, tmp_path):
    monkeypatch.setattr(jax, "__path__", [str(tmp_path / "jax")])
    assert not UserCode()[str(tmp_path / "jax" / "core.py")]
    assert UserCode()[str(tmp_path / "jax_model.py")]


def with_a_reverse_rule(function):
    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(lambda x: (function(x), None), lambda _, g: (g,))
    return wrapped


@pytest.mark.parametrize(
    "wrap",
    [
        with_a_reverse_rule,
        jax.custom_batching.sequential_vmap,
        lambda f: lax.composite(f, "my.root"),
        lambda f: lambda x: lax.platform_dependent(x, cpu=f, default=f),
    ],
)
def test_calls_are_opened(wrap):
    def root(x):
        return jnp.sqrt(x)  # born

    assert_born(tv.trace(jax.jit(wrap(root)), jnp.array([1.0, -1.0])).origin(), "sqrt", (1,))
