"""The playground and the API reference, in a real browser."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from castwell.models.protocol import WorkerSettings
from tests.app.documents.files import pdf
from tests.models.vision.tiny import file_of, noise
from tests.support import running_server

pytestmark = pytest.mark.model
expect.set_options(timeout=60_000)

KEY = "secret"
# What the default model answers to each example, or the part of it that matters.
ANSWERS = {
    "Extract: an invoice": (
        '{"seller": "Harbour Light Supplies Ltd", "invoice_number": "HL-20417", '
        '"date": "2024-03-14", "customer": "Marta Okafor", "total": 1284.50, "email": null}'
    ),
    "JSON Schema: a person": '"year": 1815',
    "Regex: a date": "July 20, 1969",
    "Grammar: a sum": "12 + 30 = 42",
    "Bundled grammar: any JSON": '"river": "Seine"',
    "Choices: a review": "negative",
}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def url(browser):
    with running_server("--model", WorkerSettings().model, "--api-key", KEY) as server:
        yield server.url


@pytest.fixture
def page(browser, url):
    with browser.new_page() as page:
        requested = []
        errors = []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.goto(url)
        page.fill("#key", KEY)
        yield page
    assert all(each.startswith(url) for each in requested)
    assert not errors


def run(page, kind=None, constraint=None):
    if kind:
        page.select_option("#kind", kind)
        page.fill("#constraint", constraint)
    page.click("#run")
    expect(page.locator("#stop")).to_be_disabled()


def test_every_example_is_answered_rightly_by_the_default_model(page):
    assert page.locator("#example option:enabled").all_text_contents() == list(ANSWERS)
    for name, answer in ANSWERS.items():
        page.select_option("#example", label=name)
        run(page)
        assert answer in page.inner_text("#text")
        assert page.inner_text("#error") + page.inner_text("#notice") == ""


def test_a_files_values_light_up_their_sources_and_the_copied_calls_run(page, tmp_path):
    file = tmp_path / "Ada's.pdf"
    file.write_bytes(pdf("Notes", "Ada Lovelace was born in 1815."))
    page.set_input_files("#file", file)
    expect(page.locator("#file-name")).to_have_text(file.name)
    run(page, "extract", '{"properties": {"year": {"type": "integer"}}, "type": "object"}')
    page.hover("#fields tr")
    expect(page.locator("#document mark.lit")).to_have_text("1815")
    expect(page.locator("#fields .page")).to_have_text("page 2")

    for button, shell in (("#curl", ["sh", "-c"]), ("#python", [sys.executable, "-c"])):
        page.click(button)
        call = page.inner_text("#call")
        assert "First set CASTWELL_API_KEY" in call
        environment = os.environ | {"CASTWELL_API_KEY": KEY}
        done = subprocess.run(
            [*shell, call], env=environment, cwd=tmp_path, capture_output=True, check=True
        )
        assert b"sources" in done.stdout


def test_a_photo_is_shown_and_its_values_have_only_a_page(page, tmp_path):
    file = tmp_path / "receipt.jpg"
    file.write_bytes(file_of(noise(0), "JPEG"))
    page.set_input_files("#file", file)
    expect(page.locator("#photo")).to_have_js_property("naturalWidth", 48)
    run(page, "extract", "true")
    assert "takes no images" in page.inner_text("#error")

    done = {"sources": {"/a": {"page": 1}}, "document": "\f", "usage": {"completion_tokens": 1}}
    events = [("field", {"pointer": "/a", "value": 1}), ("done", done)]
    body = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in events)
    page.route("**/extract", lambda route: route.fulfill(body=body))
    run(page)
    expect(page.locator("#fields .page")).to_have_text("page 1")
    expect(page.locator("#document")).to_be_hidden()


def test_what_was_typed_outlasts_a_reload_an_example_and_another_task(page):
    page.fill("#prompt", "My text")
    page.fill("#constraint", "true")
    page.select_option("#kind", "regex")
    page.reload()
    page.select_option("#kind", "json")
    page.select_option("#example", label="JSON Schema: a person")
    page.select_option("#example", label="Your draft 1: My text")
    assert (page.input_value("#prompt"), page.input_value("#constraint")) == ("My text", "true")


def test_values_are_shown_exactly_and_as_text(page):
    run(page, "json", '{"const": {"n": 1234567890123456789, "s": "<img src=x>"}}')
    cells = page.locator("#fields td:nth-child(2)")
    assert cells.all_text_contents() == ["1234567890123456789", '"<img src=x>"']
    run(page, "json", '{"type": "boolean"}')
    expect(page.locator("#fields meter")).to_have_count(1)


FAULTY = {"type": "object", "properties": {"a b": {"anyOf": [{"type": "null"}, {"type": "real"}]}}}


@pytest.mark.parametrize(
    ("kind", "before", "fault", "after"),
    [
        (
            "json",
            "\n" * 60 + json.dumps(FAULTY).partition('"type": "real"')[0],
            '"type"',
            ': "real"}]}}}',
        ),
        ("json", '{"title": "é😀", ', "?", "}"),
        ("regex", "é😀", ")", "a"),
        ("grammar", 'root ::= a\na ::= "😀" ', "!", ' "b"'),
    ],
    ids=["pointer", "byte", "position", "column"],
)
def test_an_error_is_marked_at_its_place_and_takes_no_focus(page, kind, before, fault, after):
    run(page, kind, before + fault + after)
    lines = before.split("\n")
    place = f"Go to line {len(lines)}, column {len(lines[-1]) + 1}"
    assert (page.inner_text("#go-to-place"), page.inner_text("#excerpt mark")) == (place, fault)
    expect(page.locator("#run")).to_be_focused()


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ({"status": 502, "body": "<html>Bad gateway"}, "answered 502"),
        ({"body": 'event: token\ndata: {"text": "a"}\n\n'}, "ended before the answer"),
        ({"status": 422, "json": {"error": {"message": "No", "param": "schema"}}}, "No"),
        ({"status": 401}, "That API key is wrong."),
    ],
)
def test_trouble_is_told_plainly_and_marks_nothing(page, reply, words):
    page.route("**/extract", lambda route: route.fulfill(**reply))
    run(page)
    expect(page.locator("#error")).to_contain_text(words)
    expect(page.locator("#place")).to_be_hidden()


def test_on_a_phone_the_answer_is_in_view_and_can_be_stopped(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.select_option("#kind", "regex")
    page.fill("#constraint", "[a-z ]{400}")
    page.click("#run")
    expect(page.locator("#answer")).to_have_attribute("aria-busy", "true")
    expect(page.locator("#text")).to_be_in_viewport()
    expect(page.locator("#stop")).to_be_in_viewport()
    page.click("#stop")
    expect(page.locator("#progress")).to_have_text("stopped")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_notice_of_loading_clears(page):
    loading = {"error": {"message": "the model is still loading", "code": "not_ready"}}
    page.route("**/health", lambda route: route.fulfill(status=503, json=loading))
    page.reload()
    expect(page.locator("#model")).to_contain_text("loading")
    page.unroute("**/health")
    expect(page.locator("#model")).to_have_text(WorkerSettings().model)


def test_the_reference_shows_fields_and_replies(page):
    page.click("text=API reference")
    page.click("[data-path='/extract']")
    expect(page.locator(".opblock-body")).to_contain_text("Instead of the schema's")
    expect(page.locator(".responses-wrapper")).to_contain_text("unsupported")
