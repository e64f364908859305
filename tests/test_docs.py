"""The examples in the manual and in the docstrings run, and the manual's links lead somewhere."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import zarr

import tensorviz as tv
from tests.tracing.backends.tflite.building import Graph

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
SOURCES = [path for path in ROOT.glob("tensorviz/**/*.py") if ">>> " in path.read_text("utf-8")]
NEEDS_A_CLUSTER = "clusters.md"


@pytest.fixture
def given(tmp_path, monkeypatch):
    """The files and variables that the examples take for granted."""
    monkeypatch.chdir(tmp_path)
    weights = {"fc.weight": torch.ones(2, 2), "h.3.mlp.c_fc.weight": torch.zeros(2)}
    for name in ("model.safetensors", "step-1000.safetensors"):
        safetensors.torch.save_file(weights, name)
    torch.save(weights, "step-2000.pt")
    zarr.save_group("ocean.zarr", temperature=np.ones((400, 2, 50), np.float32))
    graph = Graph()
    graph.node("MUL", [graph.input((1, 3)), np.float32([2])], (1, 3), "Mul")
    Path("model.tflite").write_bytes(graph.content())
    x = np.ones((1, 3), np.float32)
    return {"tv": tv, "x": x, "attention": x, "batch": x, "train": np.log}


def scripts(text):
    return [code for code in re.findall(r"```python\n(.*?)```", text, re.S) if ">>>" not in code]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "page",
    sorted(page for page, text in PAGES.items() if scripts(text) and page.name != NEEDS_A_CLUSTER),
    ids=lambda page: page.name,
)
def test_scripts(page, given):
    Path("example.py").write_text("\n".join(scripts(PAGES[page])), "utf-8")
    runpy.run_path("example.py", given)


@pytest.mark.parametrize(
    "page",
    sorted(page for page, text in PAGES.items() if ">>>" in text),
    ids=lambda page: page.name,
)
def test_sessions(page):
    text = re.sub(r"^```.*$", "", PAGES[page], flags=re.M)
    result = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(text, {}, page.name, None, 0)
    )
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("source", sorted(SOURCES), ids=lambda path: path.stem)
def test_docstrings(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(".".join(source.relative_to(ROOT).with_suffix("").parts))
    result = doctest.testmod(module, extraglobs={"np": np, "tv": tv})
    assert result.attempted
    assert not result.failed


def test_links():
    links = [
        page.parent / target
        for page, text in PAGES.items()
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", text)
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
