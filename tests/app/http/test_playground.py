"""The playground, in a real browser."""

import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.model


@pytest.fixture
def page(server):
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(server.url)
        yield page
        assert all(url.startswith(server.url) for url in requested)


def test_fields_fill_in_and_the_copied_calls_run(page):
    page.click("#run")
    expect(page.locator("#fields tr").last).to_contain_text("1815", timeout=30_000)
    expect(page.locator("#fields meter")).to_have_count(4)
    expect(page.locator("#reference")).to_contain_text("POST /v1/responses")
    page.fill("#prompt", "Ada's year was 1815.")
    for button, shell in (("#curl", ["sh", "-c"]), ("#python", [sys.executable, "-c"])):
        page.click(button)
        command = [*shell, page.inner_text("#call")]
        result = subprocess.run(command, capture_output=True, check=True)
        assert b"confidence" in result.stdout
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_model_text_stays_text_and_an_error_is_shown_at_its_place(page):
    page.fill("#constraint", '{"const": "<img src=x>"}')
    page.click("#run")
    expect(page.locator("#text")).to_have_text('"<img src=x>"', timeout=30_000)
    page.fill("#constraint", '{"properties": {"a": {"type": "float"}}}')
    page.click("#run")
    expect(page.locator("#error")).to_contain_text("#/properties/a/type")
    selection = "(box = document.activeElement).value.slice(box.selectionStart, box.selectionEnd)"
    assert page.evaluate(selection) == '"type"'
