"""Do the main job with an installed copy and only its required dependencies.

`python3 run.py wheel` runs this in a fresh environment, outside the checkout.
"""

import contextlib
import importlib.util
import io
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import tensorviz as tv

CHECKOUT = Path(__file__).parents[1]


def files(package):
    found = (path for path in package.rglob("[!.]*") if path.is_file())
    return {path.relative_to(package) for path in found if "__pycache__" not in path.parts}


def entropy(p):
    return -(p * np.log2(p)).sum(1)


assert Path(tv.__file__).is_relative_to(sysconfig.get_path("purelib")), tv.__file__
assert not any(map(importlib.util.find_spec, ("torch", "jax", "scipy", "pandas", "jupyterlab")))
assert files(Path(tv.__file__).parent) == files(CHECKOUT / "tensorviz") | {Path("tour.ipynb")}

with np.errstate(all="ignore"):
    trace = tv.trace(entropy, np.array([[0.5, 0.5], [1.0, 0.0]]))
origin = trace.origin()
assert (origin.source, origin.index, origin.root.source) == ("p * np.log2(p)", (1, 1), "np.log2(p)")
assert tv.plot(trace).axes
assert tv.Debugger(trace).step == origin.step.number
assert "numba" not in sys.modules

x = np.zeros((2048, 2048), np.float32)
x[1234, 567] = np.nan
assert [tv.summary(x).nan for _ in range(3)] == [1, 1, 1]
assert "numba" in sys.modules
assert tv.locate(x).indices.tolist() == [[1234, 567]]
assert tv.Inspector(x).axes == (0, 1)

page = tv.Explainer(tv.trace(entropy, np.full((2, 2), 0.5)))
page.save("lesson.html")
assert "<script" in Path("lesson.html").read_text("utf-8")

shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
with contextlib.redirect_stdout(io.StringIO()) as printed:
    tv.explain(np.matmul, np.eye(2), np.eye(2))
    for cell in ("%load_ext tensorviz", "%%explain\nimport numpy as np\nx = np.ones(2) + 1"):
        shell.run_cell(cell).raise_error()
assert "matmul" in printed.getvalue() and "np.ones(2) + 1" in printed.getvalue()

np.save("x.npy", x)
Path("script.py").write_text("import numpy as np\ny = np.sqrt(-np.ones(2))\n")
Path("x.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
for words, status, text in [
    ("show x.npy --fail-on-nan", 1, "NaN at [1234, 567]"),
    ("trace script.py", 1, "born in `np.sqrt(-np.ones(2))`"),
    ("show x.h5", 2, "pip install h5py"),
    ("demo", 2, "pip install jupyterlab scikit-learn"),
]:
    done = subprocess.run(["tensorviz", *words.split()], capture_output=True, text=True)
    assert done.returncode == status and text in done.stdout + done.stderr, done
print("The install works.")
