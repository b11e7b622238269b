"""A page in a real browser."""

import os
import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def browser_page():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1500, "height": 800})
