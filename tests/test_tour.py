"""The tour, as a new user meets it."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.datasets import load_digits

from tests.browser.chromium import count_colour
from tests.browser.jupyter import FOLDERS

TOUR = Path(__file__).parents[1] / "examples" / "tour.ipynb"
PATIENT = {"timeout": 30_000}


def test_the_tour_in_jupyterlab(lab):
    images = load_digits().images
    blank = images.std(axis=0) == 0
    notebook = lab(TOUR)
    notebook.run()

    output = notebook.cell(notebook.find("tv.show(images"))
    picture = output.locator(".tv-stage canvas").first
    expect(picture).to_be_visible(**PATIENT)
    before = picture.evaluate("canvas => canvas.toDataURL()")
    output.get_by_role("slider").first.press("ArrowRight")
    expect(output.locator(".tv-index")).to_have_value("[1, :, :]", **PATIENT)
    assert picture.evaluate("canvas => canvas.toDataURL()") != before
    output.locator(".tv-overlay").hover()
    readout = output.locator(".tv-readout")
    expect(readout).to_contain_text("images[1, ", **PATIENT)
    index, value = readout.inner_text().removeprefix("images").split(" = ")
    assert float(value) == images[tuple(json.loads(index))]

    output = notebook.cell(notebook.find("tv.show(standard"))
    expect(output.locator(".tv-header")).to_contain_text(f"{blank.sum() * len(images)} NaN")
    assert count_colour(output.locator(".tv-stage canvas").first, "nan") > 1000

    output = notebook.cell(notebook.find("%%trace"))
    verdict = output.locator(".tv-dbg-verdict")
    expect(verdict).to_contain_text(
        f"centred / x.std(axis=0) at [0, {np.argmax(blank)}]", **PATIENT
    )
    expect(verdict).to_contain_text("0 / 0")
    assert count_colour(output.locator(".tv-dbg-pane canvas").last, "nan") > 1000
    output.locator("[data-control=back]").click()
    expect(output.locator(".tv-excerpt mark")).to_have_text("x.std(axis=0)", **PATIENT)
    assert "No NaN or Inf" in notebook.printed(notebook.find("varying"))

    notebook.reopen()
    for text in ("tv.show(images", "tv.show(standard", "%%trace", "tv.show(big"):
        expect(notebook.cell(notebook.find(text)).locator("img")).to_be_visible()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("edited", [False, True], ids=["fresh", "edited and with no home"])
def test_the_demo_serves_a_copy_on_loopback_behind_a_token(tmp_path, edited):
    copy = tmp_path / "tensorviz-demo" / "tour.ipynb"
    text = TOUR.read_text(encoding="utf-8").replace("A tour", "My notes" if edited else "A tour")
    if edited:
        copy.parent.mkdir()
        copy.write_text(text, encoding="utf-8")
    env = {name: value for name, value in os.environ.items() if name not in FOLDERS}
    if edited:
        (tmp_path / "home").touch()  # Nothing can be written under a file, even by root.
        env |= dict.fromkeys(["HOME", "USERPROFILE"], str(tmp_path / "home"))
        env["TMPDIR"] = str(tmp_path)
    else:
        env |= {name: str(tmp_path / name) for name in FOLDERS}
    command = [sys.executable, "-m", "tensorviz", "demo", "--no-browser", "--port=0"]
    with subprocess.Popen(command, cwd=tmp_path, env=env, stderr=subprocess.DEVNULL) as demo:
        try:
            deadline = time.monotonic() + 120
            while not any(tmp_path.rglob("jpserver-*-open.html")):
                assert demo.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
            server = json.loads(next(tmp_path.rglob("jpserver-*.json")).read_text())
            assert server["hostname"] == "127.0.0.1"
            url = f"http://127.0.0.1:{server['port']}/api/contents/tour.ipynb?type=file"
            fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
            while not listens(server["port"]):
                assert time.monotonic() < deadline
                time.sleep(0.1)
            with pytest.raises(urllib.error.HTTPError, match="403") as refusal:
                fetch(url)
            refusal.value.close()
            with fetch(f"{url}&token={server['token']}") as reply:
                assert json.load(reply)["content"] == text
        finally:
            demo.terminate()
