"""Playwright helpers for the tests of the HTML pages and the app."""

import csv
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

DESKTOP_VIEWPORT = {"width": 1280, "height": 800}
PHONE_VIEWPORT = {"width": 375, "height": 667}
expect.set_options(timeout=60_000)  # milliseconds; long, so that a loaded machine does not fail a test


@contextmanager
def launch_browser():
    """Yield the system's Chromium, headless, or skip the test if it is not installed."""
    executable_path = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable_path:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=["--disable-quic"])


@contextmanager
def open_page(browser, url):
    """Yield a page at `url` in a new context, which has empty storage. A script error fails the test."""
    script_errors = []
    with browser.new_context(viewport=DESKTOP_VIEWPORT) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("pageerror", lambda error: script_errors.append(error))
        page.goto(url)
        yield page
    assert not script_errors


def assert_audio_plays(page):
    """Click the first visible clip on `page`, and wait until playback starts."""
    page.locator("[data-clip]:visible").first.click()
    page.wait_for_function("player.duration > 1 && !player.paused")


def fits_viewport(page):
    """Return whether `page` needs no horizontal scrolling."""
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def download_file(page, button, directory):
    """Click `button`, save the resulting download in `directory`, and return its path."""
    with page.expect_download() as download:
        button.click()
    path = directory / download.value.suggested_filename
    download.value.save_as(path)
    return path


def download_csv_rows(page, button, directory):
    """Click `button`, and return the rows of the downloaded CSV file as dicts."""
    with download_file(page, button, directory).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
