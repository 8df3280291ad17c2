"""Drives the console in Debian's Chromium. Name it in `pytest_plugins`.

PYTEST_DONT_REWRITE: tests import its helpers before pytest has loaded it."""

import contextlib
import re
import shutil
import subprocess
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from support.gateway import ROOT
from support.stub import Relay, refusing_url

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium")
    assert program, "install the package chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])
        yield browser
        browser.close()


def npm_files(name, folder):
    """Has a script of tests/servers put its package's files in the folder."""
    for arguments in (["install"], ["run", folder]):
        subprocess.run([ROOT / "tests/servers" / name, *arguments], check=True)
    return folder


class Proxy(Relay):
    """Serves a gateway only under a path prefix. Its faults take a pattern for "METHOD /path?query"."""

    PREFIX = "/data/gateway"

    def __init__(self, gateway):
        super().__init__(gateway.port)
        self.home = f"{self.url}{self.PREFIX}/"
        self.faults = {}
        self.calls = []

    def respond(self, request):
        if not request.target.startswith(f"{self.PREFIX}/"):
            return 404, {}, b"outside the prefix"
        request.target = request.target.removeprefix(self.PREFIX)
        call = f"{request.method} {request.target}"
        if request.target.startswith("/api/"):
            self.calls.append(call)
        fault = next(
            (fault for pattern, fault in self.faults.copy().items() if re.search(pattern, call)), None
        )
        return (fault or self.forward)(request)

    @contextlib.contextmanager
    def replacing(self, pattern, respond):
        self.faults[pattern] = respond
        try:
            yield
        finally:
            del self.faults[pattern]

    def failing(self, pattern):
        return self.replacing(
            pattern, lambda _: (502, {"Content-Type": "text/html"}, b"<h1>Bad Gateway</h1>")
        )

    def losing_replies(self, pattern):
        return self.replacing(pattern, lambda request: self.forward(request) and None)

    @contextlib.contextmanager
    def holding(self, pattern, after=0):
        """Of the calls that match, all but the first `after` wait until the block ends."""
        released, passes = threading.Event(), threading.Semaphore(after)

        def respond(request):
            if not passes.acquire(blocking=False):
                released.wait()
            return self.forward(request)

        try:
            with self.replacing(pattern, respond):
                yield
        finally:
            released.set()


@pytest.fixture
def proxy(gateway):
    with Proxy(gateway) as made:
        yield made


@pytest.fixture
def absent_portal():
    with refusing_url() as url:
        yield {"portal": url, "api_key": "k"}


@pytest.fixture
def open_console(chromium):
    """open_console(client, "rejects/meal") signs in and gives the page, at that view.

    With `clock`, page.clock.fast_forward() brings on the next refresh. A script error, a breach of the
    Content-Security-Policy or a request to anywhere else fails the test."""
    pages, faults = [], []

    def open_page(client, view="", proxy=None, clock=False, **options):
        page = chromium.new_page(**{"viewport": {"width": 1280, "height": 800}} | options)
        pages.append(page)
        home = proxy.home if proxy else f"{client.gateway.url}/"
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(home) or faults.append(request.url))
        if clock:
            page.clock.install()
        page.goto(f"{home}console#/{view}")
        page.get_by_label("API key or token").fill(client.key)
        page.keyboard.press("Enter")
        expect(page.locator("nav a").first).to_be_visible()
        settle(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults


def settle(page):
    expect(page.locator("[aria-busy]")).to_have_count(0)


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def press(where, name):
    where.get_by_role("button", name=name, exact=True).click()


def go(page, view):
    page.get_by_role("link", name=view, exact=True).last.click()
    expect(page.get_by_role("heading", level=1, name=view)).to_be_visible()
    settle(page)


def replay(page, bodies):
    """Presses the list's main button, which must name that many bodies, and agrees."""
    press(page, f"Replay {bodies}…")
    press(page.get_by_role("dialog"), f"Replay {bodies}")
