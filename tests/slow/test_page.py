"""The web page in Chromium, against a server whose replies are scripted."""

import json
import re
import shutil
import threading
from itertools import count

import pytest
from playwright.sync_api import expect
from support import listeners
from support.browser import PHONE, chromium, visiting
from support.fixtures import converted
from support.models import TINY
from support.scripted import call, scripted_server
from support.server import serving

pytestmark = pytest.mark.slow

MARKDOWN = """\
# Plan

**Bold**, `a < b &amp; c`, R&amp;D &#x41; and <b onclick="x()">tags</b>.

3. three
   - [x] nested
4. four

| Name | Size |
|---|--:|
| a<br>b | 1 |

```python
print("<hi>")
```

[safe](https://example.test/?a=1&amp;b=2) [script](javascript:alert(1)) [data](data:text/html,x)
[near](/slots) ![pixel](URL/pixel.png)
"""
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
SAVED_REPLY = """async () => {
  const [conversation] = await (await import("./web/store.js")).readAll();
  return conversation.messages.at(-1).content;
}"""
DRAWN_TEXT = """async (text) => {
  const parent = document.createElement("div");
  (await import("./web/markdown.js")).drawMarkdown(parent, text);
  return parent.textContent;
}"""
HAND_OVER = """(target, [kind, name, type]) => {
  const files = new DataTransfer();
  files.items.add(new File(["x"], name, { type }));
  const init = { bubbles: true, cancelable: true, clipboardData: files, dataTransfer: files };
  target.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, init));
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server():
    with scripted_server() as server:
        yield server


@pytest.fixture
def tab(browser, server):
    """`say(text)` sets the model's reply."""
    with visiting(browser, server.url, permissions=["clipboard-read", "clipboard-write"]) as tab:
        tab.say = lambda text: setattr(server.backend, "script", lambda prompt: text)
        tab.say("Hello.")
        yield tab


def upload(name, content, kind="application/json"):
    return {"name": name, "mimeType": kind, "buffer": content}


def test_markdown_is_drawn_and_nothing_in_it_runs_or_loads(tab, server):
    tab.say(MARKDOWN.replace("URL", server.url))
    assert 'Bold, a < b &amp; c, R&D A and <b onclick="x()">tags</b>.' in tab.ask("Plan.")
    expect(tab.answer.get_by_role("heading")).to_have_text("Plan")
    expect(tab.answer.locator("ol[start='3'] ul").get_by_role("checkbox")).to_be_checked()
    assert tab.answer.get_by_role("cell").all_inner_texts() == ["a\nb", "1"]
    links = [each.get_attribute("href") for each in tab.answer.get_by_role("link").all()]
    assert links == ["https://example.test/?a=1&b=2", f"{server.url}/pixel.png"]
    assert tab.answer.locator("b, img").count() == 0
    assert not any("pixel" in each.url for each in tab.requests)
    expect(tab.answer.locator(".syntax-string")).to_have_text('"<hi>"')
    tab.button("Copy code").click()
    assert tab.page.evaluate("navigator.clipboard.readText()") == 'print("<hi>")'
    tab.say(">" * 3000 + " deep")
    assert tab.ask("Nest.").endswith("deep")


def test_a_list_of_any_depth_is_drawn(tab):
    """At some depths the lexer still fits into the stack, and the drawing does not."""
    for depth in range(1000, 3000, 125):
        assert tab.page.evaluate(DRAWN_TEXT, "- " * depth + "deep").endswith("deep")


def test_reasoning_and_calls_are_folded_and_a_call_can_be_answered(tab):
    tab.configure(extra=json.dumps({"tools": [WEATHER]}))
    tab.say("<think>Look it up.</think>" + call("weather", '{"id": 12345678901234567891}'))
    tab.ask("Is it cold?")
    for fold, text in ("Reasoning", "Look it up."), ("Call to weather", "12345678901234567891"):
        expect(tab.page.get_by_text(text)).to_be_hidden()
        tab.page.get_by_text(fold).first.click()
        expect(tab.page.get_by_text(text)).to_be_visible()
    tab.say("Yes.")
    tab.page.get_by_label("Result of weather").fill("-5")
    tab.button("Send results").click()
    assert tab.finished() == "Yes."
    _, asked, result = tab.last_body["messages"]
    assert result == {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": "-5"}


def test_editing_and_regenerating_by_keyboard(tab):
    keys = tab.page.keyboard
    expect(tab.draft).to_be_focused()
    for key in "a", "Shift+Enter", "b", "Enter":
        keys.press(key)
    tab.finished()
    tab.say("Again.")
    keys.press("Shift+Tab")
    expect(tab.button("Regenerate")).to_be_focused()
    keys.press("Enter")
    assert tab.finished() == "Again."
    assert tab.last_body["messages"] == [{"role": "user", "content": "a\nb"}]
    tab.ask("Second.")
    tab.button("Edit").first.press("Enter")
    expect(tab.questions.first).to_contain_text("replaces the 3 messages below")
    keys.type("c")
    keys.press("Enter")
    tab.finished()
    assert tab.last_body["messages"] == [{"role": "user", "content": "a\nbc"}]
    assert tab.replies.count() == 1


def test_only_the_settings_that_were_filled_in_are_sent(tab):
    tab.configure(system="Be brief.", top_k=3, extra="[1")
    expect(tab.page.get_by_label("Temperature")).to_have_attribute("placeholder", "0.8")
    tab.page.get_by_label("Other request fields").fill('{"stop": 5}')
    tab.button("Save").click()
    tab.page.reload()
    tab.ask("Hi.")
    assert tab.last_body["messages"][0] == {"role": "system", "content": "Be brief."}
    assert tab.last_body["top_k"] == 3
    assert "temperature" not in tab.last_body
    expect(tab.replies.get_by_role("alert")).to_contain_text("stop")


def test_a_reply_goes_on_behind_the_status_view_and_outlasts_a_reload(tab, server, request):
    steps, may_go_on = count(), threading.Event()

    def stalling(prompt):
        if next(steps) == 20:
            may_go_on.wait()
        return "word " * 50

    server.backend.script = stalling
    request.addfinalizer(may_go_on.set)
    tab.send("Go on.")
    tab.page.get_by_role("link", name="Status").click()
    load = tab.page.get_by_role("region", name="Load")
    expect(load).to_contain_text("1 of")
    expect(load.locator("path.first")).to_have_attribute("d", re.compile("M.*M.*M"))
    while not tab.page.evaluate(SAVED_REPLY):
        tab.page.wait_for_timeout(100)
    tab.titles.click()
    expect(tab.button("Stop")).to_be_visible()
    tab.page.reload()
    expect(tab.facts).to_contain_text("Interrupted")
    expect(tab.answer).to_contain_text("word word word")


def test_import_adds_all_of_a_file_or_nothing(tab):
    tab.ask("Keep this.")
    with tab.page.expect_download() as download:
        tab.button("Export").click()
    exported = download.value.path().read_bytes()
    archive = json.loads(exported)
    (kept,) = archive["conversations"]
    kept["messages"][1]["timings"] |= {"draft_n": 5, "draft_n_accepted": 3}
    changed = kept | {"title": "Changed"}
    remote = {"role": "user", "content": "", "attachments": [{"name": "", "url": "/pixel.png"}]}

    def holding(*conversations, **fields):
        return json.dumps(archive | {"conversations": conversations} | fields).encode()

    for content, said in [
        (exported[:-9], "it is not valid JSON"),
        (b"null", "it was not exported by this page"),
        (holding(changed, version=2), "it has version 2"),
        (holding(changed, kept | {"messages": [7]}), "conversations[1].messages[0] must be"),
        (holding(kept | {"messages": [remote]}), "url must be a data URL"),
        (exported, "Imported 0 new conversations"),
        (b"\xef\xbb\xbf" + holding(changed), "Imported 1 new conversation."),
    ]:
        tab.choose_file("Import", upload("chats.json", content))
        expect(tab.notice).to_contain_text(said)
    expect(tab.titles).to_have_text(["Keep this.", "Changed"])
    tab.page.once("dialog", lambda question: question.accept())
    tab.button("Delete Keep this.").press("Enter")
    expect(tab.titles).to_have_text(["Changed"])
    tab.titles.click()
    expect(tab.answer).to_have_text("Hello.")
    expect(tab.facts).to_contain_text("Drafted: 3 of 5 accepted")


def test_the_theme_follows_the_system_until_one_is_chosen(tab):
    body, white = tab.page.locator("body"), "rgb(255, 255, 255)"
    expect(body).to_have_css("background-color", white)
    tab.page.emulate_media(color_scheme="dark")
    expect(body).not_to_have_css("background-color", white)
    tab.button("Settings").click()
    tab.page.get_by_label("Theme").select_option("Light")
    tab.button("Save").click()
    tab.page.reload()
    expect(body).to_have_css("background-color", white)


def test_a_phone_with_a_key_a_prefix_and_a_sound(browser):
    flags = "--api-prefix", "/llm", "--api-key", "pear", "--chat-template", "chatml", "-n", 4
    with (
        serving("-m", listeners.checkpoint("gemma4"), "-t", 1, *flags) as server,
        visiting(browser, server.url, permissions=["microphone"], **PHONE) as tab,
    ):
        expect(tab.page.get_by_role("dialog")).to_be_visible()
        tab.page.keyboard.press("Escape")
        expect(tab.page.get_by_role("status")).to_have_text("Invalid API Key")
        tab.page.reload()
        for key, hint in ("plum", "--api-key"), ("pear", "refused that key"):
            expect(tab.page.get_by_role("dialog")).to_contain_text(hint)
            tab.page.get_by_role("textbox", name="API key").fill(key)
            tab.button("Continue").click()
        expect(tab.page.locator("#abilities")).to_contain_text("audio")
        tab.page.reload()
        tab.choose_file("Attach a file", upload("note.wav", listeners.wav(), "audio/wav"))
        expect(tab.page.locator("audio")).to_have_js_property("duration", 1)
        tab.ask("W" * 200)
        expect(tab.facts).to_contain_text("4 tokens")
        assert tab.last_body["messages"][0]["content"][0]["type"] == "audio_url"
        assert tab.page.locator("#scroller").evaluate("(it) => it.scrollWidth") == 390
        tab.button("Record").click()
        expect(tab.button("Record")).to_have_attribute("aria-pressed", "true")
        tab.page.wait_for_timeout(2000)  # the recording's length
        tab.ask("")
        expect(tab.facts).to_contain_text("4 tokens")
        assert tab.last_body["messages"][-1]["content"][0]["audio_url"]["url"].startswith(
            "data:audio/webm;base64,"
        )
        tab.draft.evaluate(HAND_OVER, ["drop", "notes.pdf", "application/pdf"])
        expect(tab.notice).to_contain_text("notes.pdf cannot be attached")
        tab.button("Dismiss").click()
        tab.draft.evaluate(HAND_OVER, ["paste", "broken.png", "image/png"])
        expect(tab.button("Remove broken.png")).to_be_visible()
        tab.ask("And this?")
        expect(tab.replies.last.get_by_role("alert")).to_contain_text("the file is corrupt")
        tab.button("Conversations").click()
        tab.page.get_by_role("link", name="New chat").click()
        expect(tab.page.get_by_role("navigation")).to_be_hidden()
        expect(tab.replies).to_have_count(0)
        tab.button("Settings").click()
        tab.button("Forget API key").click()
        expect(tab.page.get_by_role("textbox", name="API key")).to_be_visible()


def test_a_routers_models_can_be_picked(browser, tmp_path):
    for name in "alto", "bass":
        shutil.copy(TINY, tmp_path / f"{name}.gguf")
    (tmp_path / "cracked.gguf").write_bytes(TINY.read_bytes()[:-999])
    flags = "--no-models-autoload", "--api-prefix", "/llm", "--api-key", "pear", "-t", 1, "-n", 4
    with serving("--models-dir", tmp_path, *flags) as server, visiting(browser, server.url) as tab:
        picker = tab.page.get_by_role("combobox", name="Model")
        expect(picker).to_contain_text("bass (unloaded)")
        picker.select_option("cracked")
        tab.page.get_by_role("textbox", name="API key").fill("pear")
        tab.button("Continue").click()
        expect(picker).to_contain_text("cracked (failed)")
        expect(tab.notice).to_contain_text("cracked")
        picker.select_option("bass")
        expect(tab.page.locator("#abilities")).to_contain_text("tokens")
        tab.ask("Hi.")
        expect(tab.facts).to_have_attribute("title", "bass")
        tab.page.get_by_role("link", name="Status").click()
        expect(tab.page.get_by_role("region", name="Speed")).to_contain_text("start4")
        expect(picker).to_contain_text("alto (unloaded)")


def test_an_embedder_says_that_it_does_not_chat(browser):
    with serving("-m", converted("bert"), "-t", 1) as server, visiting(browser, server.url) as tab:
        expect(tab.page.get_by_role("heading", level=2)).to_have_text("This model does not chat")
