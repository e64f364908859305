"""The examples in the docstrings, the manual and the notebook all run."""

import doctest
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from tensorviz.core import fillers, tensor, validators

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("module", [fillers, tensor, validators])
def test_docstrings(module):
    result = doctest.testmod(module, extraglobs={"np": np})
    assert result.attempted
    assert not result.failed


def test_manual():
    result = doctest.testfile(
        str(ROOT / "docs/library.md"), module_relative=False, encoding="utf-8"
    )
    assert result.attempted
    assert not result.failed


def test_the_notebook_finds_only_msra_healthy():
    notebook = nbformat.read(ROOT / "examples/initialisation.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": ROOT}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    text = "".join(output.get("text", "") for output in outputs)
    verdicts = {line[:20].strip(): line[20:] for line in text.splitlines()[:8]}
    assert [name for name, verdict in verdicts.items() if verdict == "is healthy"] == ["MSRA"]
    assert "not_dying" in verdicts["Xavier"]
    assert "not_exploding" in verdicts["Gaussian(std=1)"]
    shown = [kind for output in outputs for kind in output.get("data", ())]
    assert shown.count("image/png") == 3
    assert "application/vnd.jupyter.widget-view+json" in shown
