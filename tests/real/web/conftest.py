import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.real.postgres.bed import new_database
from tests.server.conftest import serve as serve

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium", args=flags)


@pytest.fixture(autouse=True)
def database(request, monkeypatch):
    """SQLite, unless the test asks for PostgreSQL. WEB_DATABASE=postgresql does that for all of them."""
    if getattr(request, "param", os.environ.get("WEB_DATABASE")) != "postgresql":
        yield
        return
    with new_database() as url:
        monkeypatch.setenv("ENCAMP_DATABASE", url)
        yield


@pytest.fixture
def page(browser):
    """A script error, a breach of the page's policy or a request to another host fails the test."""
    context = browser.new_context(viewport={"width": 1280, "height": 860}, timezone_id="Europe/Prague", locale="en-GB")
    context.set_default_timeout(60_000)
    made, faults = context.new_page(), []
    made.on("pageerror", lambda error: faults.append(error))
    made.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    made.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
    yield made
    context.close()
    assert not faults


@pytest.fixture
def photograph(page, tmp_path):
    """With SCREENSHOTS=FOLDER, the pictures are kept there."""
    folder = Path(os.environ.get("SCREENSHOTS") or tmp_path)
    return lambda name, whole=False: page.screenshot(path=folder / f"{name}.png", full_page=whole)
