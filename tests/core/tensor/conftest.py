import pytest

import tensorviz as tv
from tests.core.conftest import both_paths, numba_started  # noqa: F401 (fixtures)


@pytest.fixture(autouse=True)
def validators_on():
    yield
    for name in ("NAN_CATCHER", "INF_CATCHER", "ZERO_CATCHER", "NAN_FIXER"):
        getattr(tv.validators, name).enable()


@pytest.fixture
def short_runs(monkeypatch):
    """Cut even small tensors into many runs, of a length that aligns with nothing."""
    monkeypatch.setattr("tensorviz.core.tensor.chunks._RUN", 1237)
