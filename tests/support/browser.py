"""The web page in headless Chromium, which must be on PATH."""

import shutil
from contextlib import contextmanager
from urllib.parse import urljoin

from playwright.sync_api import expect, sync_playwright

PHONE = {"viewport": {"width": 390, "height": 760}, "is_mobile": True, "has_touch": True}

_PATIENCE_MS = 120_000
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-fake-device-for-media-stream",  # a microphone that beeps
]


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "these tests need Chromium on PATH; on Debian, `apt-get install chromium`"
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_FLAGS)
        yield browser
        browser.close()


class Tab:
    """Does what a user does. `faults` are uncaught errors and breaches of the page's policy."""

    def __init__(self, page):
        self.page, self.faults, self.requests = page, [], []
        self.replies = page.get_by_role("article", name="Model")
        self.questions = page.get_by_role("article", name="You")
        self.answer = self.replies.last.locator(".answer")
        self.facts = self.replies.last.locator(".facts")
        self.draft = page.get_by_role("textbox", name="Message", exact=True)
        self.notice = page.locator("#notice")
        self.titles = page.locator("#conversations a")
        page.on("pageerror", self.faults.append)
        page.on("console", lambda said: "Content Sec" in said.text and self.faults.append(said))
        page.on("request", lambda request: self.requests.append(request))

    @property
    def last_body(self):
        return next(each for each in self.requests[::-1] if each.method == "POST").post_data_json

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def send(self, text):
        count = self.replies.count()
        self.draft.fill(text)
        self.button("Send").click()
        expect(self.replies).to_have_count(count + 1)

    def ask(self, text):
        self.send(text)
        return self.finished()

    def finished(self):
        expect(self.replies.last).to_have_attribute("aria-busy", "false")
        return self.answer.inner_text()

    def configure(self, **settings):
        self.button("Settings").click()
        for name, value in settings.items():
            self.page.locator(f"#settings [name={name}]").fill(str(value))
        self.button("Save").click()

    def choose_file(self, button, file):
        with self.page.expect_file_chooser() as chooser:
            self.button(button).click()
        chooser.value.set_files(file)


@contextmanager
def visiting(browser, url, **options):
    """With a profile of its own."""
    with browser.new_context(**options) as context:
        context.set_default_timeout(_PATIENCE_MS)
        tab = Tab(context.new_page())
        tab.page.goto(url)
        yield tab
    assert not tab.faults, tab.faults
    own = url, "data:", f"blob:{urljoin(url, '/')}"
    foreign = [each.url for each in tab.requests if not each.url.startswith(own)]
    assert not foreign, foreign
