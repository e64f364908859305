"""A private Jupyter server on loopback, and notebooks driven in its real front ends."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import nbformat

from tests.browser.chromium import new_page

SETTINGS = {
    # Otherwise cells that are off the screen are not in the page.
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},
}
FOLDERS = (
    "JUPYTER_CONFIG_DIR",
    "JUPYTER_DATA_DIR",
    "JUPYTER_RUNTIME_DIR",
    "JUPYTERLAB_SETTINGS_DIR",
    "JUPYTERLAB_WORKSPACES_DIR",
    "IPYTHONDIR",
)
PANEL = "window.jupyterapp?.shell.currentWidget"
PATIENCE = 60


@dataclass(frozen=True)
class Server:
    url: str
    token: str
    root: Path


@contextlib.contextmanager
def serve(folder):
    """Run JupyterLab and Notebook with all their state under `folder`."""
    token, root = secrets.token_hex(24), folder / "root"
    root.mkdir()
    env = os.environ | {name: str(folder / name) for name in FOLDERS} | {"JUPYTER_TOKEN": token}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    for name, value in SETTINGS.items():
        file = folder / "JUPYTERLAB_SETTINGS_DIR" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(value))
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", "--port=0", f"--ServerApp.root_dir={root}"),
        "--LabApp.expose_app_in_browser=True",
        "--JupyterNotebookApp.expose_app_in_browser=True",
        # These two would call PyPI.
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    log = folder / "server.log"
    with log.open("w") as file, subprocess.Popen(command, env=env, stdout=file, stderr=file) as lab:
        try:
            deadline = time.monotonic() + PATIENCE
            # The server writes this page after the file that holds its port.
            while not any((folder / "JUPYTER_RUNTIME_DIR").glob("jpserver-*-open.html")):
                if lab.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")
                time.sleep(0.1)
            (info,) = (folder / "JUPYTER_RUNTIME_DIR").glob("jpserver-*.json")
            yield Server(f"http://127.0.0.1:{json.loads(info.read_text())['port']}", token, root)
        finally:
            lab.terminate()


class Notebook:
    """An open notebook. `source` is a notebook's path, which is copied, or a list of code cells."""

    def __init__(self, browser, server, source, *, app="lab", dark=False, **page_options):
        if isinstance(source, Path):
            notebook = nbformat.read(source, as_version=4)
        else:
            notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, source)])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        self.path = server.root / f"{secrets.token_hex(4)}.ipynb"
        nbformat.write(notebook, self.path)
        self._server, self._app, self._dark = server, app, dark
        self.page = new_page(browser, **{"width": 1300, "height": 1200, **page_options})
        self.page.set_default_timeout(PATIENCE * 1000)
        self._open()

    def run(self, *cells, wait=True):
        """Run cells by position, or all of them. An error in a cell fails the test."""
        for cell in cells or range(self._panel("content.widgets.length")):
            self._panel(f"content.activeCellIndex = {cell}")
            run = "jupyterapp.commands.execute('notebook:run-cell').catch(() => {})"
            self.page.evaluate(f"async () => {{ {'await' if wait else ''} {run} }}")
            errors = [out for out in self.outputs(cell) if out["output_type"] == "error"]
            assert not errors, "\n".join([f"Cell {cell} failed:", *errors[0]["traceback"]])

    def clear(self, cell):
        self._panel(f"content.widgets[{cell}].model.outputs.clear()")

    def find(self, text):
        """Give the position of the first code cell whose source holds `text`."""
        cells = self._panel("model.toJSON().cells")
        matches = (cell["cell_type"] == "code" and text in cell["source"] for cell in cells)
        return list(matches).index(True)

    def cell(self, cell):
        """Scroll to a cell, and give the locator of its output."""
        element = self.page.locator(".jp-Notebook .jp-Cell").nth(cell)
        element.evaluate("cell => cell.scrollIntoView()")
        return element.locator(".jp-Cell-outputArea")

    def outputs(self, cell):
        """Give a cell's outputs as they would be saved."""
        return self._panel(f"content.widgets[{cell}].model.outputs?.toJSON() ?? []")

    def printed(self, cell):
        return "".join(output.get("text", "") for output in self.outputs(cell))

    def save(self):
        """Save, and give the notebook as it is on disk."""
        self._panel("context.save()")
        return nbformat.read(self.path, as_version=4)

    def interrupt(self):
        self._panel("sessionContext.session.kernel.interrupt()")

    def stop_kernel(self):
        self._panel("sessionContext.shutdown()")

    def reopen(self):
        """Save, stop the kernel and load the page again, so that no widget is alive."""
        self.save()
        self.stop_kernel()
        self._open()

    def close(self):
        self.stop_kernel()
        self.page.close()

    def _open(self):
        name, server = self.path.name, self._server
        route = f"lab/workspaces/{self.path.stem}/tree" if self._app == "lab" else "notebooks"
        self.page.goto(f"{server.url}/{route}/{name}?token={server.token}")
        self.page.wait_for_function(f"{PANEL}?.sessionContext?.session?.kernel?.status === 'idle'")
        self.page.wait_for_function("document.body.dataset.jpThemeName")
        theme = "JupyterLab Dark" if self._dark else "JupyterLab Light"
        if self.page.evaluate("document.body.dataset.jpThemeName") != theme:
            script = "theme => jupyterapp.commands.execute('apputils:change-theme', {theme})"
            self.page.evaluate(script, theme)
            self.page.wait_for_function(f"document.body.dataset.jpThemeName === '{theme}'")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")
        self.page.evaluate("jupyterapp.shell.collapseLeft()")

    def _panel(self, expression):
        return self.page.evaluate(f"() => window.jupyterapp.shell.currentWidget.{expression}")
