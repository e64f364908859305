"""Fixtures for tests that use a browser. They import nothing until a test asks for them."""

import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.browser)


# Not for the whole session: Playwright keeps an event loop running, which other tests would meet.
@pytest.fixture(scope="module")
def browser():
    from tests.browser.chromium import launch

    with launch() as browser:
        yield browser


@pytest.fixture
def open_page(browser):
    """Give `open_page(width=, height=)`. An uncaught exception in a page fails the test."""
    from tests.browser.chromium import new_page

    pages = []

    def open_page(**options):
        pages.append(new_page(browser, **options))
        return pages[-1]

    yield open_page
    for page in pages:
        page.close()
    assert not [error for page in pages for error in page.errors]


@pytest.fixture
def mount(open_page):
    """Give `mount(widget, dark=, width=)`, which draws a widget with no Jupyter."""
    from tests.browser.mounted import Mounted

    mounted = []

    def mount(widget, dark=False, **options):
        mounted.append(Mounted(open_page(**options), widget, dark))
        return mounted[-1]

    yield mount
    for view in mounted:
        view.widget.close()


@pytest.fixture(scope="session")
def jupyter_server(tmp_path_factory):
    from tests.browser.jupyter import serve

    with serve(tmp_path_factory.mktemp("jupyter")) as server:
        yield server


@pytest.fixture
def lab(browser, jupyter_server):
    """Give `lab(cells or path, app="lab" or "notebook", dark=, width=)`, which opens a notebook."""
    from tests.browser.jupyter import Notebook

    notebooks = []

    def lab(source, **options):
        notebooks.append(Notebook(browser, jupyter_server, source, **options))
        return notebooks[-1]

    yield lab
    for notebook in notebooks:
        notebook.close()
    ours = [
        error for notebook in notebooks for error in notebook.page.errors if "tensorviz" in error
    ]
    assert not ours
