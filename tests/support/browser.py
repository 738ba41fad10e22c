"""Headless Chromium, kept to files and loopback."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def browser_page(**options):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "install Chromium, and put it on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(**options)
        page.route(
            lambda url: not url.startswith(("http://127.0.0.1:", "file:", "data:", "blob:")),
            lambda route: route.abort(),
        )
        try:
            yield page
        finally:
            browser.close()
