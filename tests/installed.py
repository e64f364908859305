"""Do the main job with an installed wheel and only its required dependencies.

`python3 run.py wheel` runs this in a fresh environment, outside the checkout.
"""

import importlib.resources
import importlib.util
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np

import tensorviz as tv


def entropy(p):
    return -(p * np.log2(p)).sum(1)


assert Path(tv.__file__).is_relative_to(sysconfig.get_path("purelib")), tv.__file__
assert not any(map(importlib.util.find_spec, ("torch", "jax", "scipy", "pandas", "jupyterlab")))
for name in ("tour.ipynb", "py.typed", "widgets/static/inspector.js"):
    assert (importlib.resources.files("tensorviz") / name).is_file(), name

with np.errstate(all="ignore"):
    trace = tv.trace(entropy, np.array([[0.5, 0.5], [1.0, 0.0]]))
origin = trace.origin()
assert (origin.source, origin.index, origin.root.source) == ("p * np.log2(p)", (1, 1), "np.log2(p)")
assert tv.plot(trace).axes
assert tv.Debugger(trace).step == origin.step.number
assert "numba" not in sys.modules

x = np.zeros((2048, 2048), np.float32)
x[1234, 567] = np.nan
assert tv.summary(x).nan == 1
assert tv.locate(x).indices.tolist() == [[1234, 567]]
assert tv.Inspector(x).axes == (0, 1)

demo = subprocess.run(["tensorviz", "demo"], capture_output=True, text=True)
assert demo.returncode == 2
assert "[lab]" in demo.stderr, demo.stderr
print("The wheel works.")
