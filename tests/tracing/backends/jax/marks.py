"""Tests mark the line that they expect with a comment, such as `# born`."""

import linecache


def marked(origin):
    """Give the comment on an origin's line."""
    return linecache.getline(origin.file, origin.line).partition("# ")[2].strip()


def assert_born(origin, op, index, phase="forward", kind="nan", mark="born"):
    found = (marked(origin), origin.op, origin.index, origin.phase, origin.kind, origin.exact)
    assert found == (mark, op, index, phase, kind, True), repr(origin)
