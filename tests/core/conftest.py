import pytest

from tensorviz.core import compiling


@pytest.fixture(autouse=True)
def numba_started():
    """Which implementation a test meets must not depend on the tests before it."""
    compiling.start_numba()


@pytest.fixture(params=["numpy", "kernels"])
def both_paths(request, monkeypatch):
    """Run a test once on each implementation, whatever the size of its tensors."""
    monkeypatch.setattr(compiling, "_WORTH_CALLING", -1 if request.param == "kernels" else 2**62)


@pytest.fixture
def small_blocks(monkeypatch):
    """Cut even small tensors into many blocks, and describe even few hits by a profile."""
    monkeypatch.setattr("tensorviz.core.source._SMALLEST_BLOCK", 50)
    monkeypatch.setattr("tensorviz.core.hits.FEW", 5)
    monkeypatch.setattr("tensorviz.core.stepping.PIECE", 20)
