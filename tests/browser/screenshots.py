"""Retake the manual's pictures in JupyterLab: `python -m tests.browser.screenshots [NAME...]`.

`inspect-attention` downloads distilgpt2.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tensorviz.widgets.render.figures import ramp
from tensorviz.widgets.render.png import encode
from tests.browser.chromium import launch
from tests.browser.jupyter import Notebook, serve

IMAGES = Path(__file__).parents[2] / "docs" / "images"
SETUP = """%load_ext tensorviz
import numpy as np, torch, torch.nn.functional as F, tensorviz as tv
rng = np.random.default_rng(0)
torch.manual_seed(0)
np.seterr(all="ignore")
x, y = rng.standard_normal((4, 8), np.float32), np.eye(5, dtype=np.float32)[:4]
w, mask = rng.standard_normal((8, 5), np.float32) / 4, np.float32([0, 0, 0, 0, -np.inf])
a, b = np.array([[1, 2, 3], [4, 5, 6]]), np.array([[1, 0, 2, 1], [0, 1, 1, 2], [2, 1, 3, 0]])
bias, prices, delivery = np.array([10, 20, 30, 40]), a, np.array([100, 200])
cube = np.arange(24).reshape(2, 3, 4)
image, kernel = torch.arange(16.0).view(1, 1, 4, 4), torch.tensor([[[[1.0, 0], [0, -1]]]])
"""
CELLS = {
    "debugger": """%%trace
def softmax(z):
    e = np.exp(z)
    total = e.sum(1, keepdims=True)
    return e / total

for iteration in range(260):
    z = x @ w
    p = softmax(z + mask)
    g = x.T @ (p - y)
    w -= 0.01 * g - 0.02 * w
w""",
    "inspect-tensor": """
attn = rng.standard_normal((8, 12, 256, 256), dtype=np.float32)
attn[2, 5, 96, 141] = np.nan
attn[:, 7] = 0
tv.show(attn, names=("batch", "head", "query", "key"))""",
    "inspect-attention": """
from transformers import AutoModel, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
gpt = AutoModel.from_pretrained("distilbert/distilgpt2", attn_implementation="eager")
text = "The cat sat on the mat because it was tired, and the dog watched the cat sleep."
ids = tokenizer(text, return_tensors="pt").input_ids
tokens = [tokenizer.decode(i) for i in ids[0]]
attention = torch.cat(gpt(ids, output_attentions=True).attentions)
tv.show(attention, "layer head query key", labels={"query": tokens, "key": tokens}, index=(0, 5))
""",
    "inspect-model": """
nn = torch.nn
model = nn.Sequential(nn.Linear(64, 128), nn.LayerNorm(128), nn.ReLU(), nn.Linear(128, 10))
model(torch.randn(16, 64)).square().sum().backward()
model[0].weight.grad[3] = torch.nan
tv.show(model)""",
    "inspect-compare": """
expected = rng.standard_normal((3, 40, 50)).round(2)
found = expected.copy()
found[2, 10:14, 20:30] += 0.25
found[2, 3, 4] += 1
tv.show(tv.compare(expected, found))""",
    "teach-matmul": "def dense(a, b, bias):\n    return a @ b + bias\n"
    "tv.explain(dense, a, b, bias)",
    "teach-chain": """def softmax(z):
    e = np.exp(z)
    total = e.sum(axis=1, keepdims=True)
    return e / total
tv.Explainer(tv.trace(softmax, np.array([[1.0, 2, 3], [0, 0, 4]])), step=2, selected=(0, 1))""",
    "teach-transpose": "%%explain\ncube.transpose(2, 0, 1)",
    "teach-convolution": "%%explain\nF.conv2d(image, kernel, stride=2, padding=1)",
    "teach-mistake": "%%explain\nprices + delivery",
}


def main(names):
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder)) as server,
        launch() as browser,
    ):
        cells = [SETUP, *(CELLS[name] for name in names)]
        with contextlib.closing(Notebook(browser, server, cells)) as notebook:
            notebook.run(0)
            for cell, name in enumerate(names, 1):
                notebook.run(cell, wait=False)
                widget = notebook.cell(cell).locator(".tv:has(.tv-root > *)")
                widget.wait_for()
                notebook.page.wait_for_timeout(2000)
                pixels = np.asarray(Image.open(io.BytesIO(widget.screenshot())).convert("RGBA"))
                small = encode(np.ascontiguousarray(pixels), name, [*ramp("diverging")[::4]])
                Image.open(io.BytesIO(small)).save(IMAGES / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(CELLS))
