import pytest

from tensorviz.core import jit


@pytest.fixture(autouse=True)
def numba_started():
    """Which implementation a test meets must not depend on the tests before it."""
    jit.start_numba()


@pytest.fixture(params=["numpy", "kernels"])
def both_paths(request, monkeypatch):
    """Run a test once on each implementation, whatever the size of its tensors."""
    monkeypatch.setattr(jit, "_WORTH_CALLING", -1 if request.param == "kernels" else 2**62)


@pytest.fixture
def small_blocks(monkeypatch):
    """Cut even small tensors into many blocks, and describe even few hits by a profile."""
    monkeypatch.setattr("tensorviz.core.sources.source._SMALLEST_BLOCK", 50)
    monkeypatch.setattr("tensorviz.core.stats.hits.FEW", 5)
    monkeypatch.setattr("tensorviz.core.stats.find_next.PIECE", 20)
