import warnings

import pytest


@pytest.fixture(autouse=True)
def quiet_arithmetic():
    """These tests make NaNs on purpose."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield
