"""Tensors larger than memory: what a scan holds, shows and can be stopped by."""

import io
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import tensorviz as tv
from tensorviz.core import progress
from tensorviz.core.sources import source
from tensorviz.files.members import FileTensor
from tensorviz.widgets.inspector.collection import Collection


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_ten_gigabytes_in_little_memory(tmp_path):
    script = [sys.executable, "-m", "tests.files.large", str(tmp_path / "large.npy")]
    done = subprocess.run(script, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.startswith("exact")


def test_validators_never_hold_a_whole_file(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_SMALLEST_BLOCK", 2**15)
    monkeypatch.setattr(source, "_LARGEST_COPY", 2**15)
    monkeypatch.setattr(source, "_BYTES_UNDER_WAY", 2**19)
    x = np.ones((1000, 4000))
    x[700, 3], x[2, 5] = np.nan, -1
    np.save(tmp_path / "x.npy", x)
    tensor, validators = tv.load(tmp_path / "x.npy"), tv.validators

    def run():
        for validator, index in (
            (validators.NAN_CATCHER, [700, 3]),
            (validators.expects_not_to_find(-1), [2, 5]),
        ):
            with pytest.raises(tv.TensorValueError) as caught:
                validator.validate(tensor)
            assert caught.value.indices.tolist() == [index]
        fixed = validators.NAN_FIXER.validate(tensor)
        assert isinstance(fixed, FileTensor)
        assert tv.locate(fixed, "zero").indices.tolist() == [[700, 3]]
        assert validators.INF_CATCHER.validate(tensor) is tensor
        return caught.value

    run()  # Once without counting, for the compiler.
    tracemalloc.start()
    try:
        error = run()
        assert tracemalloc.get_traced_memory()[1] < x.size * 0.75  # Less than even a mask.
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(error.mask, x != -1)
    np.testing.assert_array_equal(validators.NAN_CATCHER.check(tensor), x == x)


@pytest.mark.filterwarnings("ignore::tqdm.TqdmMonitorWarning")
def test_a_bar_shows_only_for_long_work_in_a_terminal(monkeypatch, small_blocks):
    def written(stream, work):
        monkeypatch.setattr(sys, "stderr", stream)
        work()
        return stream.getvalue()

    x = np.ones(1000)
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 1e9)
    assert written(Terminal(), lambda: tv.summary(x)) == ""
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", -1)
    assert written(io.StringIO(), lambda: tv.summary(x)) == ""
    assert "1.00k/8.00k" in written(Terminal(), lambda: tv.summary(x))
    table = written(Terminal(), lambda: Collection({"a": x, "b": x}))
    assert "/16.0k" in table
    assert "/8.00k" not in table


@pytest.mark.skipif(os.name != "posix", reason="It needs a pseudo-terminal and a sparse file.")
def test_the_command_shows_a_bar_and_ctrl_c_stops_it(tmp_path):
    np.lib.format.open_memmap(path := tmp_path / "x.npy", "w+", np.float32, (2**19, 2**19))
    import termios

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    # A test run that was started in the background passes on that SIGINT is to be ignored.
    code = """
import signal, sys, tensorviz.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(tensorviz.cli.main())
"""
    process = subprocess.Popen([sys.executable, "-c", code, "show", path], stderr=theirs)
    try:
        os.close(theirs)
        seen = b""
        while b"1.10T" not in seen:
            seen += os.read(ours, 1000)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130  # The whole terabyte would take far longer.
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        path.unlink()
