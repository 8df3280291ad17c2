"""Drives the console in Debian's Chromium. Import both fixtures, `chromium` and `open_console`."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium")
    assert program, "install the package chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])
        yield browser
        browser.close()


@pytest.fixture
def open_console(chromium):
    """open_console(client, "rejects/meal") signs in and gives the page, at that view.

    A script error, a breach of the Content-Security-Policy or a request to another host fails the test."""
    pages, faults = [], []

    def open_page(client, view="", sign_in=True, **options):
        page = chromium.new_page(**{"viewport": {"width": 1280, "height": 800}} | options)
        pages.append(page)
        home = f"{client.gateway.url}/"
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(home) or faults.append(request.url))
        page.goto(f"{home}console#/{view}")
        if sign_in:
            page.get_by_label("API key or token").fill(client.key)
            page.keyboard.press("Enter")
            expect(page.get_by_role("navigation")).to_be_visible()
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults
