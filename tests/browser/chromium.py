"""Find and start Chromium, and open pages that record their errors."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
MISSING = """The browser tests need Chromium, which is neither on PATH nor in TENSORVIZ_CHROMIUM.
Install it with one of:
    python -m playwright install --with-deps chromium
    sudo apt-get install chromium
or set TENSORVIZ_CHROMIUM to the path of Chromium or Chrome."""


def find_chromium(downloaded=""):
    """Give Chromium's path: the setting, else PATH, else the copy that Playwright downloaded."""
    setting = os.environ.get("TENSORVIZ_CHROMIUM")
    for name in [setting] if setting else [*NAMES, downloaded]:
        if path := shutil.which(name):
            return path
    raise FileNotFoundError(MISSING)


def is_installed():
    with sync_playwright() as playwright, contextlib.suppress(FileNotFoundError):
        return bool(find_chromium(playwright.chromium.executable_path))
    return False


@contextlib.contextmanager
def launch():
    with sync_playwright() as playwright:
        path = find_chromium(playwright.chromium.executable_path)
        with contextlib.closing(playwright.chromium.launch(executable_path=path)) as browser:
            yield browser


def new_page(browser, width=1100, height=1000, **options):
    """Open a page whose uncaught exceptions gather in `page.errors`."""
    page = browser.new_page(
        viewport={"width": width, "height": height},
        permissions=["clipboard-read", "clipboard-write"],
        **options,
    )
    page.set_default_timeout(20_000)
    page.errors = []
    page.on("pageerror", lambda error: page.errors.append(f"{error}\n{error.stack}"))
    return page


def pixel(canvas, x, y):
    """Give the (red, green, blue) of a canvas at a point in CSS pixels."""
    script = """(canvas, [x, y]) => [...canvas.getContext("2d")
        .getImageData(x * devicePixelRatio, y * devicePixelRatio, 1, 1).data.slice(0, 3)]"""
    return tuple(canvas.evaluate(script, [x, y]))


def count_colour(canvas, token):
    """Count the pixels of a canvas that have the colour of a CSS token, such as "nan"."""
    script = """(canvas, token) => {
        const hex = getComputedStyle(document.body).getPropertyValue(`--tv-${token}`).trim();
        const [r, g, b] = [1, 3, 5].map((i) => parseInt(hex.slice(i, i + 2), 16));
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        let count = 0;
        for (let i = 0; i < data.length; i += 4)
            count += data[i] === r && data[i + 1] === g && data[i + 2] === b;
        return count;
    }"""
    return canvas.evaluate(script, token)


def grid_point(canvas, index):
    """Give the centre of an element of a grid, as `position=` of `hover` and `click` takes it."""
    box = canvas.evaluate("(canvas, index) => canvas.grid.box(index)", list(index))
    return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
