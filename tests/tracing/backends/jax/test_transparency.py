import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import tensorviz as tv
from tests.tracing.backends.jax.marks import assert_born, marked


def medley(x):
    key = jax.random.key(0)

    def noisy(key, row):
        key, sub = jax.random.split(key)
        return key, (row * jax.random.normal(sub, row.shape) + 1, sub)

    _, (rows, keys) = lax.scan(noisy, key, x)
    return {
        "fused": jax.jit(lambda x: jnp.tanh(x * x + x / 3).sum(0))(x),
        "eager": (x / 3, x * 1.1 + x, x**2.5, jnp.var(x), x.mean(0), x // 0.3, x.astype(int) / 7),
        "weak": (jnp.sin(1.0), jnp.add(1.0, 2), jnp.asarray(2.0) * 3, jax.jit(lambda: 1.0)()),
        "where": jnp.where(x > 1, 1.0, 0.0),
        "random": (rows, jax.random.key_data(keys)),
        "grad": jax.grad(lambda x: jax.nn.logsumexp(x @ x.T))(x),
        "linalg": jnp.linalg.solve(x @ x.T + jnp.eye(4), x),
        "complex": jnp.fft.fft(x),
        "empty": lax.scan(lambda c, x: (c, x), 0.0, x[:0])[1],
    }


def test_results_are_the_same_bit_for_bit():
    x = jnp.asarray(np.random.default_rng(0).uniform(0.1, 2, (4, 50)))
    trace, plain = tv.trace(medley, x), medley(x)
    assert not trace.notes
    for ours, theirs in zip(jax.tree.leaves(trace.result), jax.tree.leaves(plain), strict=True):
        assert (type(ours), ours.aval, ours.committed) == (
            type(theirs),
            theirs.aval,
            theirs.committed,
        )
        assert np.asarray(ours).tobytes() == np.asarray(theirs).tobytes()


def test_later_turns_of_an_eager_loop_are_recorded_like_the_first():
    def run(x, scale):
        for _ in range(4):
            x = jnp.log(x) * scale + (x @ x - x) / 2 * 0 + x.T.T**2 * 0  # born
        return x

    trace = tv.trace(run, jnp.full((2, 2), 5.0), 1.0)
    steps = [(step.op, step.source, len(step.inputs)) for step in trace.steps]
    assert steps == steps[: len(steps) // 4] * 4
    assert_born(trace.origin(), "log", (0, 0))
    assert trace.origin().step.number == len(steps) * 3 // 4
    assert jax._src.core.trace_state_clean()


def test_each_turn_of_an_eager_loop_has_its_own_operands():
    def run(x, divisors):
        y = x
        for divisor in divisors:
            y = (y + x) / divisor  # born
        return y

    divisors = [2.0, 4.0, 0.5, 1e-9]
    trace = tv.trace(run, jnp.ones(1, jnp.float16), divisors)
    sums = [step.inputs for step in trace.steps if step.op == "add"]
    assert [(a[0], b[0]) for a, b in sums] == [(1, 1), (1, 1), (0.5, 1), (3, 1)]
    assert [step.args[1] for step in trace.steps if step.op == "div"][:3] == divisors[:3]
    assert_born(trace.origin(), "div", (0,), kind="inf")
    assert trace.origin().operands == (4, 0)


def test_a_jitted_function_is_traced_and_compiled_once():
    runs, compiled = [], []

    @jax.jit
    def once_only(x):
        runs.append(1)
        return jnp.cos(x) + 1

    def listen(event, duration, fun_name="", **_):
        if "backend_compile" in event and "once_only" in fun_name:
            compiled.append(event)

    x = jnp.ones(3)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        counts = [
            len(tv.trace(once_only, x).steps),
            once_only(x),
            len(tv.trace(once_only, x).steps),
        ]
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert (counts[::2], len(runs), len(compiled)) == ([2, 2], 1, 1)


def test_callbacks_run_once():
    heard = []

    def pure(x):
        heard.append("pure")
        return x

    @jax.jit
    def run(x):
        jax.debug.callback(lambda x: heard.append("debug"), x)
        return jnp.log(jax.pure_callback(pure, x, x)), 1.0  # born

    trace = tv.trace(run, -jnp.ones(2))
    jax.effects_barrier()
    assert sorted(heard) == ["debug", "pure"]
    assert_born(trace.origin(), "log", (0,))
    assert isinstance(trace.result[1], jax.Array)
    assert "ran only op by op" in str(trace)


@pytest.mark.parametrize("memory", [2**28, 2**12])
def test_donation_works_during_and_after_a_trace(memory):
    step = jax.jit(lambda x: jnp.log(x) - 1, donate_argnums=0)  # born
    x = jnp.full(2**12, 2.0)
    trace = tv.trace(lambda x: step(step(x)), x, memory=memory)
    assert x.is_deleted()
    step(trace.result)
    assert trace.result.is_deleted()
    assert marked(trace.origin()) == "born"
    assert memory < 2**28 or np.asarray(trace.steps[0].inputs[0])[0] == 2


def test_an_inf_that_compiling_removes_is_reported():
    @jax.jit
    def run(x, y):
        return x * x - y

    # The square overflows only if it is rounded before the subtraction.
    x, y = jnp.full(64, 2.0**64), jnp.full(64, np.finfo(np.float32).max)
    if not np.isfinite(run(x, y)).all():
        pytest.skip("This processor does not fuse a multiplication with an addition.")
    trace = tv.trace(run, x, y)
    assert np.array_equal(trace.result, run(x, y))
    assert trace.origin() is None
    assert "different result compiled than op by op" in str(trace)


def test_a_nan_that_only_compiled_code_makes_is_not_exact():
    @jax.jit
    def run(x, y):
        return jnp.sqrt(x * x - y)

    x = jnp.linspace(1, 2, 64)
    trace = tv.trace(run, x, x * x)
    if not np.isnan(trace.result).any():
        pytest.skip("This processor does not fuse a multiplication with an addition.")
    assert not trace.origin().exact
    assert "only in compiled code" in str(trace)
    assert "different result" in str(trace)


def test_an_exception_passes_through_and_leaves_no_hook():
    def run(x):
        y = x + 1
        return y @ jnp.ones(4)

    with pytest.raises(TypeError, match=r"given shapes \(2, 3\) and \(4,\)") as caught:
        tv.trace(run, jnp.ones((2, 3)))
    assert caught.value.tensorviz_trace.steps[0].op == "add"
    assert jax._src.core.trace_state_clean()


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_the_failed_step_has_its_arguments(wrap):
    def run(x):
        return jnp.concatenate([x, x.T], axis=1)

    with pytest.raises(TypeError) as caught:
        tv.trace(wrap(run), jnp.ones((2, 3)))
    failed = caught.value.tensorviz_trace.failed
    assert (failed.op, failed.kwargs) == ("concatenate", {"axis": 1})
    assert [failed.inputs[each.position].shape for each in failed.args[0]] == [(2, 3), (3, 2)]


def test_a_deleted_array_raises_jaxs_own_error():
    x = jnp.ones(2)
    x.delete()
    with pytest.raises(RuntimeError, match="deleted"):
        tv.trace(lambda: jnp.var(x))


def test_a_validator_stops_inside_jit():
    @jax.jit
    def run(x):
        return jnp.where(x > 0, jnp.log(x), 0)

    with pytest.raises(tv.TensorValueError, match=r"jnp.log\(x\)"):
        tv.trace(run, -jnp.ones(2), validators=[tv.validators.NAN_CATCHER])


def test_debug_nans_still_sees_only_results():
    with jax.debug_nans(True):
        trace = tv.trace(jnp.var, jnp.arange(3.0))
        assert not trace.notes
        with pytest.raises(FloatingPointError):
            tv.trace(jnp.log, -jnp.ones(2))


def test_disable_jit_and_x64():
    def run(x):
        return lax.scan(lambda c, x: (c + jnp.log(x), c), 0.0, x)[0]  # born

    with jax.disable_jit(), jax.enable_x64():
        trace = tv.trace(run, np.array([1.0, -1.0]))
    assert trace.result.dtype == np.float64
    assert_born(trace.origin(), "log", ())


def test_meshes():
    def run(x):
        mesh = jax.make_mesh((1,), ("rows",))
        with jax.set_mesh(mesh):
            x = jax.device_put(x, jax.P("rows"))
            y = jax.jit(lambda x: jnp.log(x) * 2)(x)  # born
            return y, jax.jit(jax.shard_map(jnp.sin, out_specs=jax.P("rows")))(y)

    trace = tv.trace(run, -jnp.ones(2))
    assert_born(trace.origin(), "log", (0,))
    crossed = trace.origin(trace.result[1])
    assert (marked(crossed), crossed.exact) == ("born", False)
    assert not trace.notes


def test_collectives():
    run = jax.pmap(lambda x: lax.psum(x, "devices") * x, "devices")
    trace = tv.trace(run, jnp.full((1, 2), 3.0))
    assert (trace.result.tolist(), trace.notes) == ([[9, 9]], ())


def test_what_cannot_be_seen_is_not_exact():
    ahead = jax.jit(jnp.log).lower(jnp.ones(1)).compile()

    def in_a_thread(x):
        made = []
        thread = threading.Thread(target=lambda: made.append(jnp.log(x)))
        thread.start()
        thread.join()
        return made[0] + 1

    def through_a_ref(x):
        ref = jax.new_ref(jnp.log(x))
        return ref[...] + 1

    def as_bits(x):
        return jnp.log(x).view("int32").view("float32")

    for run in (lambda x: ahead(x), in_a_thread, through_a_ref, as_bits, jax.pmap(jnp.log)):
        origin = tv.trace(run, -jnp.ones(1)).origin()
        assert not origin.exact


def test_leftovers():
    kept = {}

    def run(x):
        kept["mask"] = jnp.where(x > 0, 0, -jnp.inf)
        kept["weights"] = jax.nn.softmax(x + kept["mask"])
        kept["spread"] = jnp.var(x) + jnp.median(x)
        kept["entropy"] = jax.scipy.special.entr(x * x)
        kept["guarded"] = jnp.where(x > 0, jnp.log(x), 0)
        kept["slope"] = jax.grad(lambda x: jnp.sqrt(jnp.where(x > 0, x, 1)).sum())(x)
        kept["bad"] = jax.jit(lambda x: jnp.sqrt(x) + 1)(x)  # born

    assert [marked(origin) for origin in tv.trace(run, jnp.array([1.0, -1.0])).origins()] == [
        "born"
    ]


def test_a_long_scan_stays_within_its_memory():
    def step(x, shift):
        jnp.where(x > 9, jnp.log(-x), 0)
        return jnp.sqrt(x - shift), None  # born

    shifts = jnp.zeros(300).at[60].set(2)
    trace = tv.trace(lambda: lax.scan(step, jnp.ones(2**14), shifts), memory=2**22)
    assert_born(trace.origin(), "sqrt", (0,))
    assert "(index 60)" in str(trace)
    values = {v for step in trace.steps.held() for v in (*step.inputs, *step.outputs)}
    assert sum(value.weight for value in values) < 2**22


def test_tracing_numpy_code_does_not_start_a_backend():
    code = "import jax, tensorviz as tv; tv.trace(abs, -1.0); "
    code += "jax.config.update('jax_num_cpu_devices', 2)"  # It refuses once one has started.
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_script_that_imports_jax_itself(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import jax.numpy as jnp\nx = jnp.zeros(2)\ny = x / x\n")
    command = [sys.executable, "-c", "from tensorviz.cli import main; raise SystemExit(main())"]
    done = subprocess.run([*command, "trace", str(script)], capture_output=True, text=True)
    assert done.returncode
    assert "`x / x` at [0] (script.py, line 3)" in done.stdout + done.stderr
