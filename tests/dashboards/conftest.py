import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the path")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path,
            args=["--disable-quic", "--disable-gpu", "--disable-software-rasterizer"],
        )


@pytest.fixture(scope="module")
def _context(browser):
    """Shared, so that Streamlit's scripts are fetched and compiled once."""
    return browser.new_context(viewport={"width": 1280, "height": 1400}, reduced_motion="reduce")


@pytest.fixture
def tab(_context):
    """Opens an address in a new tab. No tab may fetch from elsewhere or what users' text names, or fail in a script."""
    requested, failures = [], []

    def tab(url):
        (page := _context.new_page()).on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: failures.append(error.message))
        page.goto(url)
        return page

    yield tab
    for page in _context.pages:
        page.close()
    assert not failures
    assert not [
        url
        for url in requested
        if "injected.png" in url or not url.startswith(("http://127.0.0.1", "blob:", "data:"))
    ]
