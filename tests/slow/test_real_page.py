"""The web page in Chromium, against real SmolVLM."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.browser import chromium, visiting
from support.server import serving

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct:F16"
CAT = Path(__file__).parents[1] / "fixtures/real/cat.jpg"
ENDLESS = json.dumps({"ignore_eos": True, "max_tokens": -1})


@pytest.fixture(scope="module")
def server():
    flags = "--image-max-tokens", 64, "-t", 1, "--temp", 0, "-n", 24, "--cache-disk", 0
    with serving("-hf", MODEL, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser, server):
    with visiting(browser, server.url) as tab:
        expect(tab.page.get_by_role("heading", level=1)).to_contain_text("SmolVLM")
        yield tab


def test_a_chat_about_an_image_outlasts_a_reload(tab):
    tab.choose_file("Attach a file", CAT)
    expect(tab.page.get_by_alt_text("cat.jpg")).to_be_visible()
    assert "cat" in tab.ask("What animal is this?").lower()
    assert "Paris" in tab.ask("What is the capital of France?")
    facts = tab.facts.inner_text()
    assert re.search(r"[\d.]+ tokens/s", facts)
    assert int(re.search(r"(\d+) of \d+ cached", facts)[1]) > 64  # the image is not read again
    shown = tab.page.locator("#messages").inner_text()
    tab.page.reload()
    expect(tab.page.locator("#messages")).to_have_text(shown, use_inner_text=True)
    expect(tab.page.get_by_alt_text("cat.jpg")).to_have_js_property("naturalWidth", 451)
    expect(tab.titles).to_have_text(["What animal is this?"])


def test_stopping_keeps_the_text_and_frees_the_slot(tab):
    tab.configure(extra=ENDLESS)
    tab.send("Tell a long story.")
    expect(tab.facts).to_contain_text("tokens/s")
    tab.button("Stop").click()
    text = tab.finished()
    assert text
    tab.page.reload()
    expect(tab.facts).to_contain_text("Stopped")
    assert tab.answer.inner_text() == text
    tab.page.get_by_role("link", name="Status").click()
    expect(tab.page.get_by_role("region", name="Load")).to_contain_text("0 of")


def test_a_script_in_a_reply_is_only_text(tab):
    markup = "<script>document.title='run'</script> <img src=x onerror=\"document.title='run'\">"
    tab.configure(max_tokens=100, extra=json.dumps({"grammar": f"root ::= {json.dumps(markup)}"}))
    assert tab.ask("Write some HTML.") == markup
    assert tab.replies.locator("script, img").count() == 0
    assert tab.page.title() == "Write some HTML. · Stretto"
