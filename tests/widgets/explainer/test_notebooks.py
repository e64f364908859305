"""The five lessons run, their exercises can be solved, and one is worked through in JupyterLab."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from playwright.sync_api import expect

from tests.browser.chromium import grid_point

ROOT = Path(__file__).parents[3]
LESSONS = sorted((ROOT / "examples").glob("lesson-*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"


def test_there_are_five():
    assert len(LESSONS) == 5


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_runs_and_its_answers_are_right(path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    given = list(notebook.cells)
    for task, cell, check in zip(given, given[1:], given[2:], strict=False):
        if "exercise" in cell.metadata.get("tags", ()):
            answer = re.search(r"```python\n(.*?)```", task.source, re.DOTALL)[1]
            notebook.cells += map(nbformat.v4.new_code_cell, [f"%%explain\n{answer}", check.source])
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": ROOT}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    assert printed == "Not yet.\n" * 2 + "Right!\n" * 2
    for cell in notebook.cells:
        if cell.source.startswith("%%explain"):
            widget, still, *rest = cell.outputs
            assert "image/png" in still.data
            assert WIDGET in widget.data
            raises = "raises-exception" in cell.metadata.get("tags", ())
            assert [output.get("ename") for output in rest] == ["ValueError"] * raises


def test_a_learner_in_jupyterlab(lab):
    notebook = lab(LESSONS[3])
    product, attention = notebook.find("c = a @ b"), notebook.find("mixed =")
    notebook.run(notebook.find("%load_ext"), product, notebook.find("queries = "), attention)
    output = notebook.cell(product)
    result = output.locator(".tv-lesson-stage canvas").nth(2)
    result.hover(position=grid_point(result, (0, 3)))
    expect(output.locator(".tv-lesson-formula")).to_have_text("c[0, 3] = 1·1 + 2·2 + 3·0 = 5")
    expect(output.locator("img")).to_be_hidden()

    output = notebook.cell(attention)
    output.locator(".tv-lesson").press("End")
    expect(output.locator("mark")).to_have_text("weights @ values")
    result = output.locator(".tv-lesson-stage canvas").nth(2)
    result.click(position=grid_point(result, (1, 0)))
    queries = output.locator(".tv-lesson-card", has_text="queries (2, 4)")
    expect(queries).to_contain_text("given, 4 elements")

    notebook.reopen()
    expect(notebook.cell(product).locator("img")).to_be_visible()
