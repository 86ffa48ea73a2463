"""A real browser that asks nobody but the page's own server."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

from support.waiting import PATIENCE_S

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
expect.set_options(timeout=PATIENCE_S * 1000)


@contextlib.contextmanager
def chromium():
    names = ["chromium", "chromium-browser", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=[*QUIET, "--disable-gpu"]
        )
        yield browser
        browser.close()
