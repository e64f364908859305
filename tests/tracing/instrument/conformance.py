"""Run CPython's own language tests with and without tracing, and list the outcomes that differ.

    python -m tests.tracing.instrument.conformance [MODULE...]

It needs a Python that ships its `test` package. `descr` takes minutes, so name it to run it.
"""

import importlib
import io
import sys
import unittest

import tensorviz as tv

LANGUAGE = """
    augassign binop call class compare contextlib contextlib_async coroutines dataclasses
    decorators dictcomps exception_variations except_star exceptions fstring funcattrs
    generators genexps grammar index iter keywordonlyarg listcomps named_expressions patma
    positional_only_arg property raise richcmp scope setcomps slice super unary unpack with
    yield_from asyncgen
"""


def cases(suite):
    for test in suite:
        yield from cases(test) if isinstance(test, unittest.TestSuite) else [test]


def outcomes(module):
    # The hooks need a few frames of their own, which these tests do not leave.
    found = cases(unittest.defaultTestLoader.loadTestsFromModule(module))
    suite = unittest.TestSuite(test for test in found if "recurs" not in test.id().lower())
    for test in suite:
        test.id()  # Calling a method brings the whole class into the trace.
    result = unittest.TextTestRunner(io.StringIO(), buffer=True).run(suite)
    return result.testsRun, {test.id(): text for test, text in result.failures + result.errors}


def main(names):
    total, differing = 0, []
    for name in names:
        module = importlib.import_module(f"test.test_{name}")
        count, plain = outcomes(module)
        _, traced = tv.trace(outcomes, module, include=["test"]).result
        total += count
        for test in sorted(traced.keys() - plain.keys()):
            differing.append(test)
            print(f"{test}\n    {traced[test].strip().splitlines()[-1][:150]}", flush=True)
    print(f"Python {sys.version.split()[0]}: {len(differing)} of {total} tests differ when traced.")


if __name__ == "__main__":
    main(sys.argv[1:] or LANGUAGE.split())
