"""`%%trace` and `tensorviz trace`."""

import json
import subprocess
import sys

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


@pytest.fixture
def shell():
    main = sys.modules["__main__"]
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_cell("import numpy as np\n%load_ext tensorviz", store_history=True)
    shell.run_cell("def root(x):\n    return np.sqrt(x)", store_history=True)
    with np.errstate(all="ignore"):
        yield shell
    shell.restore_sys_module_state()
    shell.cleanup()
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main


def test_a_cell_keeps_its_variables_and_result(shell, capsys):
    before = set(shell.user_ns)
    cell = "%%trace t\n\nx = np.array([4.0, -1])\ny = root(x) + 1\ny * 2"
    result = shell.run_cell(cell, store_history=True).result
    assert result[0] == 6
    assert {name for name in set(shell.user_ns) - before if name[0] != "_"} == {"x", "y", "t"}
    assert [step.location.title for step in shell.user_ns["t"].steps][:3] == [
        "Cell [3], line 3",
        "Cell [2], line 2",
        "Cell [3], line 4",
    ]
    assert "`np.sqrt(x)` at [1] (Cell [2], line 2)" in capsys.readouterr().out
    assert shell.run_cell("%%trace\ny * 2;").result is None


def test_a_cell_that_raises_shows_its_trace(shell, capsys):
    outcome = shell.run_cell("%%trace\nx = root(-np.ones(2))\nx @ np.ones(3)")
    assert isinstance(outcome.error_in_exec, ValueError)
    assert "born in `np.sqrt(x)`" in capsys.readouterr().out


def test_the_first_line_takes_options(shell):
    shell.run_cell("%%trace t, memory=2**10\nx = np.ones(2)")
    assert shell.user_ns["t"].steps.memory == 1024
    assert "Cannot read" in str(shell.run_cell("%%trace --fast\nx = 1").error_in_exec)


def run_script(folder, text, *args):
    (folder / "helper.py").write_text("def ratio(a, b):\n    return a / b\n")
    (folder / "my script.py").write_bytes(b"import sys, numpy as np, helper\n" + text)
    command = [sys.executable, "-m", "tensorviz", "trace", folder / "my script.py", *args]
    return subprocess.run(command, capture_output=True, text=True)


MAIN = b"""
def main():
    gaps = np.log(np.array([1.0, -1.0]))
    print(__name__, sys.argv[1:], helper.ratio(np.nan_to_num(gaps), float(sys.argv[1])).sum())

if __name__ == "__main__":
    sys.exit(main())
"""


def test_a_script_with_a_nan_fails(tmp_path):
    done = run_script(tmp_path, MAIN, "0", "--flag")
    assert done.returncode == 1
    assert done.stdout.startswith("__main__ ['0', '--flag'] nan\n")
    assert "`a / b` at [0] (helper.py, line 2)" in done.stdout
    assert "np.log" not in done.stdout


def test_the_verdict_reaches_a_pipe_that_is_not_unicode(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = run_script(tmp_path, "σ = np.zeros((2, 2))\nx = σ / σ".encode())
    assert done.returncode == 1
    assert r"`\u03c3 / \u03c3` at [0, 0]" in done.stdout


def test_a_script_may_spawn_processes(tmp_path):
    text = b"""import multiprocessing
def square(x):
    return x * x
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(square, [3]))
"""
    done = run_script(tmp_path, text)
    assert (done.returncode, done.stdout[:4]) == (0, "[9]\n")


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        (MAIN.replace(b"\n", b"\r\n"), 0, "No NaN or Inf"),
        (b"x = np.zeros(1) / 0\nx = None\nsys.exit(3)", 3, "No NaN or Inf"),
        (b"x = np.ones(2) + np.ones(3)", 1, "shapes (2,) and (3,)"),
        (b"x = (", 1, "SyntaxError"),
    ],
    ids=["healthy", "own status", "exception", "syntax"],
)
def test_a_script_ends_as_it_would(tmp_path, text, status, words):
    done = run_script(tmp_path, text, "2")
    assert done.returncode == status
    assert words in done.stdout + done.stderr
    assert "run.py" not in done.stderr


def tensorviz(folder, *args):
    command = [sys.executable, "-m", "tensorviz", *args]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


NOISY = """import os, numpy as np
print("epoch 1")
os.system("echo child")
os.chdir("/")
x = np.log(np.array([1.0, 0.0])) * 0
"""


def test_a_script_s_trace_is_saved_and_shown_again(tmp_path):
    (tmp_path / "train.py").write_text(NOISY)
    saves = ["--save", "run.tvtrace", "--save", "run.html"]
    done = tensorviz(tmp_path, "trace", "--json", *saves, "train.py")
    assert (done.returncode, "epoch 1" in done.stderr, "child" in done.stderr) == (1, True, True)
    (origin,) = (report := json.loads(done.stdout))["origins"]
    assert (origin["kind"], origin["line"], origin["index"]) == ("nan", 5, [1])
    assert (origin["operands"], origin["root"]["op"]) == (["-inf", 0], "log")
    assert (tmp_path / "run.html").exists()
    (tmp_path / "train.py").unlink()
    assert tensorviz(tmp_path, "show", "--json", "run.tvtrace").stdout == done.stdout
    shown = tensorviz(tmp_path, "show", "run.tvtrace")
    assert (shown.returncode, shown.stdout) == (0, report["verdict"] + "\n")
    assert tensorviz(tmp_path, "show", "--fail-on-nan", "run.tvtrace").returncode == 1


@pytest.mark.parametrize("path", ["no/run.tvtrace", "run.txt"])
def test_a_path_that_cannot_be_saved_to_is_refused_before_the_script_runs(tmp_path, path):
    (tmp_path / "train.py").write_text(NOISY)
    done = tensorviz(tmp_path, "trace", "--save", path, "train.py")
    assert (done.returncode, done.stdout, path in done.stderr) == (2, "", True)
