"""The programs in `cases`, whose origins are known."""

import runpy
from pathlib import Path

import pytest

import tensorviz as tv


def each_case(framework):
    paths = sorted((Path(__file__).parent / "cases").glob(f"{framework}/*.py"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def check(path, memory, warm=False):
    """Hold a case to its answer, and give its origin. With `warm`, it first runs untraced."""
    case = runpy.run_path(str(path))
    if warm:
        case["run"]()
    origin, expected = tv.trace(case["run"], memory=memory).origin(), case["EXPECT"]
    if expected is None:
        assert origin is None
        return None
    assert (origin.file, origin.line) == (str(path), expected["line"])
    assert (origin.kind, origin.phase) == (expected["kind"], expected["phase"])
    assert origin.op in expected["op"]
    assert (origin.root and origin.root.line) == expected["root_line"]
    return origin
