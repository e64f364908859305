"""Tracing changes nothing."""

import ast
import asyncio
import contextlib
import difflib
import fractions
import gc
import pickle
import runpy
import statistics
import sys
import textwrap
import threading
import traceback
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from scipy import integrate, linalg, optimize, signal, stats
from sklearn import datasets, decomposition, neural_network

import tensorviz as tv
from tensorviz.tracing.instrument.hooks import HOOKS


def same(program, **options):
    plain, trace = program(), tv.trace(program, **options)
    assert pickle.dumps(trace.result) == pickle.dumps(plain)
    return trace


def test_order_of_evaluation():
    def program():
        log = []

        def note(x):
            log.append(repr(x))
            return x

        class Box:
            total = np.zeros(2)

        x = np.arange(6.0)
        note(x)[note(1) : note(4)] = note(7.0)
        note(x)[note(0)] += note(2.0) * note(3.0)
        note(Box).total -= note(1)
        y = note(x)[note(2)], note(x)[note(3)] = note(x[4:])
        note(np.clip)(*note([x]), note(0), **note({"a_max": note(5)}))
        return log, x, y, note(1) < note(2) < note(0) < note(9), [note(v) for v in x if v > 5]

    same(program)


def test_scopes_generators_and_super():
    class Base:
        def scale(self, x, by=2.0, *, shift=1):
            return x * by + shift

    class Child(Base):
        def scale(self, x):
            return super().scale(x) - 1

    def program():
        count = 0

        def running():
            nonlocal count
            total = np.zeros(2)
            while True:
                count += 1
                total[0] += yield total.copy()

        async def later(x):
            return x + await asyncio.sleep(0, x)

        steps = running()
        sums = [next(steps), steps.send(2.0), steps.send(last := 3.0)]
        return sums, count, last, Child().scale(sums[1]), asyncio.run(later(2.5)), sorted(locals())

    same(program)


def test_lambdas_on_one_line_keep_their_own_bodies():
    same(lambda: [f() for f in (lambda: True, lambda: False, lambda: None, lambda: True)])


def test_random_state_and_array_flags():
    def program():
        np.random.seed(1)
        rng, x = np.random.default_rng(2), np.asfortranarray(np.ones((300, 300)))
        y = (x + rng.normal(size=x.shape)) * 2 + 1
        rng.shuffle(y)
        z = np.arange(4.0)
        z.resize(6)
        return y, y.strides, y.flags.writeable, y.base, z, np.random.rand(), rng.random()

    same(program)


def test_warnings_name_the_same_lines():
    def program():
        x = np.zeros(2)
        x /= 0
        np.zeros(1, np.float16)[0] = 1e10
        np.zeros(2)[:] = (
            np.ones(2, complex)
            .astype(float)
        )  # fmt: skip
        return np.log(x * 0), np.zeros(0).mean(), 1 / np.zeros(1)

    def warned(run):
        with warnings.catch_warnings(record=True, action="always") as caught:
            run()
        return [(w.category, str(w.message), w.filename, w.lineno) for w in caught]

    assert len(warned(program)) >= 5
    assert warned(lambda: tv.trace(program)) == warned(program)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_passes_through_with_the_partial_trace(error):
    def multiply(a, b):
        if error is KeyboardInterrupt:
            raise error
        return a @ b

    def program():
        x = np.log(-np.ones((2, 3)))
        return multiply(x, x)

    def frames(caught):
        entries = traceback.extract_tb(caught.tb)[-2:]
        return [(e.filename, e.name, e.lineno, e.colno, e.end_colno) for e in entries]

    codes = program.__code__, multiply.__code__
    with pytest.raises(error) as plain:
        program()
    with pytest.raises(error) as traced:
        tv.trace(program)
    assert frames(traced) == frames(plain)
    assert traced.value.tensorviz_trace.origin().op == "log"
    assert (program.__code__, multiply.__code__) == codes
    assert HOOKS.listener is None
    assert sys.gettrace() is None or "tensorviz" not in repr(sys.gettrace())
    if error is ValueError:
        assert "shapes (2, 3) and (2, 3)" in traced.value.__notes__[0]


def test_what_outlives_the_trace_is_plain():
    def program():
        def double(x):
            return x * 2

        double(np.ones(2))
        return double, (x + 1 for x in np.arange(3.0))

    trace = tv.trace(program)
    double, generator = trace.result
    count = len(trace.steps)
    assert double.__code__.co_code == program()[0].__code__.co_code
    assert list(generator) == [1, 2, 3]
    assert len(trace.steps) == count


def test_objects_die_when_they_would():
    def program():
        x = np.ones(3)
        scale = (lambda held: lambda by: held * by)(x)
        scale(2)
        alive = weakref.ref(x)
        del x, scale
        return alive() is None

    trace = tv.trace(program)
    assert trace.result
    steps = weakref.ref(trace.steps)
    del trace
    assert steps() is None


def test_a_library_call_that_raised_holds_nothing():
    def program():
        x = -np.ones((2, 2))
        with contextlib.suppress(np.linalg.LinAlgError):
            linalg.cho_factor(x)
        alive = weakref.ref(x)
        del x
        gc.collect()
        return alive() is None

    assert tv.trace(program).result


def test_numba_compiles_during_a_trace():
    def add_one(x):
        return x + 1.0

    def program():
        add_one(np.ones(2))
        return numba.njit(add_one)(np.ones(2)), tv.Tensor(np.ones(3)).apply(add_one).array

    same(program)


def test_traces_side_by_side_and_nested():
    barrier = threading.Barrier(4)

    def program(k):
        barrier.wait()
        x = np.ones(4)
        x[k] = -1
        return np.log(x)

    def outer():
        with ThreadPoolExecutor(3) as pool:
            others = pool.map(lambda k: tv.trace(program, k), range(3))
            return [*(tv.trace(program, 3).origin().index,), *(t.origin().index for t in others)]

    code = program.__code__
    assert tv.trace(outer).result == [(3,), (0,), (1,), (2,)]
    assert program.__code__ is code


def test_a_function_without_source_is_one_step():
    namespace = {"np": np}
    exec("def hidden(x):\n    return np.log(x - 2) + 1", namespace)
    trace = tv.trace(lambda: namespace["hidden"](np.ones(2)))
    assert [step.op for step in trace.steps] == ["ones", "hidden"]
    assert trace.origin().op == "hidden"
    assert "source of `hidden` cannot be had" in str(trace)


def test_an_edited_file_is_not_run_in_place_of_the_loaded_code(tmp_path):
    path, namespace = tmp_path / "edited.py", {}
    path.write_text("def f(x):\n    return x + 1\n")
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    path.write_text("def f(x):\n    return x - 1\n")
    trace = tv.trace(namespace["f"], np.ones(1))
    assert trace.result == 2
    assert trace.notes


def test_the_standard_library_traced_inside():
    text = textwrap.dedent(statistics.__doc__)

    def program():
        return (
            list(difflib.ndiff(text.splitlines()[:30], text.replace("e ", "  ").splitlines()[:30])),
            textwrap.fill(text, 40),
            sum(fractions.Fraction(1, n) for n in range(1, 30)).limit_denominator(999),
            statistics.stdev([1.5, 2.25, 9.0]),
            ast.unparse(ast.parse("def f(a, *b): return [c ** -2 for c in b if a]")),
        )

    same(program, include=["difflib", "textwrap", "fractions", "statistics", "ast"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("include", [(), ("scipy", "sklearn")], ids=["outside", "inside"])
def test_scipy_and_scikit_learn(include):
    x, y = datasets.load_iris(return_X_y=True)

    def program():
        net = neural_network.MLPClassifier((5,), max_iter=5, random_state=0).fit(x, y)
        return (
            net.predict_proba(x),
            decomposition.PCA(2).fit_transform(x),
            optimize.minimize(optimize.rosen, [0.0, 0.0], method="Nelder-Mead").x,
            integrate.solve_ivp(lambda t, v: np.array([v[1], -v[0]]), (0, 3), [1.0, 0.0]).y,
            signal.filtfilt(*signal.butter(3, 0.2), x[:, 0]),
            stats.ttest_ind(x[:, 0], x[:, 1]).pvalue,
        )

    trace = same(program, include=include)
    assert trace.origin() is None
    assert len(trace.steps) > (2000 if include else 10)


def test_a_function_that_passes_many_keywords_to_an_imported_one_is_traced(tmp_path):
    keywords = ", ".join(f"k{i}=x" for i in range(15))
    (path := tmp_path / "keywords.py").write_text(
        "import types\nimport numpy as np\n"
        f"def run(x):\n    return np.log(types.SimpleNamespace({keywords}).k0)\n"
    )
    trace = tv.trace(runpy.run_path(str(path))["run"], np.ones(2))
    assert (trace.steps[-1].op, trace.notes) == ("log", ())
