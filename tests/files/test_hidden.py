"""What a file's own library would pass over in silence, and loading must not."""

import json
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import safetensors.numpy

import tensorviz as tv
from tensorviz.core.warnings import quietly
from tests.files.writers import hdf5


@pytest.mark.parametrize(
    ("source", "name", "missing"),
    [
        ("part.h5", "x", None),
        (".", "own", None),
        ("{folder}/moved/part.h5", "x", None),
        ("gone.h5", "x", "gone.h5"),
        ("part.h5", "y", "y in part.h5"),
    ],
)
def test_a_virtual_dataset_is_not_made_up(source, name, missing, tmp_path):
    x = np.array([1, np.nan])
    hdf5(tmp_path / "part.h5", x)
    layout = h5py.VirtualLayout(x.shape, x.dtype)
    layout[...] = h5py.VirtualSource(source.format(folder=tmp_path), name, x.shape)
    with h5py.File(tmp_path / "whole.h5", "w") as root:
        root["own"] = x
        root.create_virtual_dataset("x", layout)
    tensor = tv.load(tmp_path / "whole.h5")["x"]
    if missing is None:
        assert tv.compare(tensor, x).equal
    else:
        with pytest.raises(tv.TensorvizError, match=f"source is missing: {missing}"):
            tv.summary(tensor)


def test_a_second_copy_of_a_tensor_in_another_shard_is_listed(tmp_path):
    good, bad = np.ones(1), np.full(1, np.nan)
    safetensors.numpy.save_file({"x": good}, tmp_path / "a")
    safetensors.numpy.save_file({"x": bad, "y": good, "unlisted": bad}, tmp_path / "b")
    (tmp_path / "index.json").write_text(json.dumps({"weight_map": {"x": "a", "y": "b"}}))
    counts = {name: tv.summary(x).nan for name, x in tv.load(tmp_path / "index.json").items()}
    assert counts == {"x": 0, "y": 0, "b/x": 1, "unlisted": 1}


def test_threads_that_silence_a_library_leave_the_users_warnings_on():
    before = list(warnings.filters)
    second_inside, first_left = threading.Event(), threading.Event()

    def second():
        with quietly():
            second_inside.set()
            first_left.wait(60)

    with ThreadPoolExecutor(1) as thread:
        with quietly():
            thread.submit(second)
            second_inside.wait(0.2)
        first_left.set()
    assert warnings.filters == before
