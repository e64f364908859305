import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import tensorviz as tv
from tests.tracing import answers, programs

TEMPLATES = [
    *programs.PORTABLE,
    "{v} = {a}.at[{i}].set({b}[:, {j}])",
    "{v} = {a}.at[xp.array([{i}, {j}])].add({b}[:2])",
    "{v} = xp.where(mask, xp.median({a}, {k}), {b})",
    "{v} = xp.where(mask, xp.var({a}, {k}), {b})",
    "import jax; {v} = jax.vmap(lambda x, y: x - y[::-1])({a}, {b})",
    "import jax; {v} = jax.lax.scan(lambda c, x: (x, c + x), {b}[0], {a})[1]",
    "import jax; {v} = jax.lax.cond(mask[{i}, {j}], lambda: {a}, lambda: {b}.T)",
    "import jax; {v} = jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1].T + {b}),"
    " (0, {a}))[1]",
]


@answers.each_case("jax")
@pytest.mark.parametrize("memory", [2**28, 2**16, 0])
def test_case(path, memory):
    # Once warm, JAX's caches hold jaxprs that were made without the trace.
    origin = answers.check(path, memory, warm=not memory)
    assert origin is None or origin.exact or memory < 2**28


def test_the_example_in_the_manual(tmp_path):
    manual = (Path(__file__).parents[4] / "docs" / "jax.md").read_text(encoding="utf-8")
    (tmp_path / "example.py").write_text(manual.split("```")[1].removeprefix("python"))
    assert runpy.run_path(str(tmp_path / "example.py"))["origin"].exact


@pytest.mark.parametrize("jitted", [False, True], ids=["eager", "jit"])
def test_random_programs(tmp_path, jitted):
    def trace(run, *args):
        return tv.trace(jax.jit(run, static_argnums=0) if jitted else run, *args)

    checked = 0
    for seed in range(10):
        run = programs.write(tmp_path, seed + 100 * jitted, TEMPLATES, length=5)
        checked += programs.check(trace, run, jnp, seed, jnp.asarray)
    assert checked > 20
