"""The example notebook runs, and shows what it says."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).parents[3]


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
