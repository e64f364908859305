import runpy
from pathlib import Path

import numpy as np
import pytest

import tensorviz as tv
from tensorviz.tracing import arrays
from tests.tracing import programs

CASES = sorted((Path(__file__).parent / "cases").glob("numpy_*.py"))
TEMPLATES = programs.PORTABLE + programs.IN_PLACE + programs.NUMPY_ONLY


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
@pytest.mark.parametrize("memory", [2**28, 0], ids=["kept", "dropped"])
def test_case(path, memory):
    case = runpy.run_path(str(path))
    origin, expected = tv.trace(case["run"], memory=memory).origin(), case["EXPECT"]
    if expected is None:
        assert origin is None
        return
    assert (origin.file, origin.line, origin.kind) == (
        str(path),
        expected["line"],
        expected["kind"],
    )
    assert origin.op in expected["op"]
    assert (origin.root and origin.root.line) == expected["root_line"]
    assert origin.exact == bool(memory)


@pytest.mark.parametrize("small", [2**12, 0], ids=["copied", "hollow"])
def test_random_programs(tmp_path, monkeypatch, small):
    monkeypatch.setattr(arrays, "_SMALL", small)
    checked = 0
    for seed in range(120):
        checked += programs.check(tv.trace, programs.write(tmp_path, seed, TEMPLATES), np, seed)
    assert checked > 300


def test_the_oracle_objects_to_a_wrong_origin(tmp_path):
    def trace_of_other_data(run, xp, mask, *seeds):
        return tv.trace(run, xp, mask, *seeds[::-1])

    with pytest.raises(AssertionError):
        programs.check(trace_of_other_data, programs.write(tmp_path, 0, ["{v} = {a} + {b}"]), np, 0)
