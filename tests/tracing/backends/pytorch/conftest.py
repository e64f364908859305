import warnings

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_and_quiet():
    """These tests make NaNs on purpose, and their tensors are too small to share among threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield
    torch.set_num_threads(threads)
