import numpy as np
import pytest

import tensorviz as tv
from tensorviz.tracing.record import arrays
from tests.tracing import answers, programs

TEMPLATES = programs.PORTABLE + programs.IN_PLACE + programs.NUMPY_ONLY


@answers.each_case("numpy")
@pytest.mark.parametrize("memory", [2**28, 0], ids=["kept", "dropped"])
def test_case(path, memory):
    origin = answers.check(path, memory)
    assert origin is None or origin.exact == bool(memory)


@pytest.mark.parametrize("small", [2**12, 0], ids=["copied", "lazy"])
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
