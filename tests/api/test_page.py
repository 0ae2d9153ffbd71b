"""The page's files and its status route. tests/slow/test_*page.py use it in a browser."""

import re
import threading
from hashlib import sha256
from urllib.parse import urljoin

import pytest
from support.models import TINY
from support.scripted import scripted_server
from support.server import serving

from stretto.api.page import FOLDER
from stretto.cli.flags.parser import UsageError, parse

LINK = re.compile(r'(?:from |(?:src|href)=|href: )["`]([\w./]+\.(?:js|css|svg))')
TYPES = {"js": "javascript", "css": "text/css", "svg": "image/svg+xml"}


@pytest.fixture(scope="module")
def prefixed():
    with serving("-m", TINY, "-t", 1, "--api-prefix", "/a/llm", "--api-key", "pear") as server:
        yield server


def test_the_page_reaches_all_its_files_under_a_prefix_and_without_a_key(prefixed):
    home = prefixed.http.get(prefixed.url, follow_redirects=True)
    assert home.url == f"{prefixed.url}/"
    responses, reached = [home], set()
    for response in responses:
        for link in LINK.findall(response.text):
            url = urljoin(str(response.url if link.startswith(".") else home.url), link)
            if url not in reached:
                reached.add(url)
                responses.append(file := prefixed.http.get(url))
                assert file.status_code == 200, url
                assert TYPES[url.rpartition(".")[2]] in file.headers["content-type"]
    files = (each for each in FOLDER.rglob("*") if each.suffix[1:] in TYPES)
    assert reached == {f"{prefixed.url}/web/{each.relative_to(FOLDER)}" for each in files}
    assert prefixed.http.get("/status").status_code == 401


def test_the_page_may_load_only_from_its_own_server(server):
    rules = server.http.get("/").headers["content-security-policy"].split("; ")
    policy = {name: allowed for name, *allowed in map(str.split, rules)}
    assert policy.pop("img-src") == ["'self'", "data:"]
    assert policy.pop("media-src") == ["data:"]
    sources = {name: allowed for name, allowed in policy.items() if name.endswith("-src")}
    assert sources == {"default-src": ["'self'"], "object-src": ["'none'"]}


def test_the_vendored_libraries_are_the_published_files():
    digests = {file.name: sha256(file.read_bytes()).hexdigest() for file in FOLDER.glob("*/*.js")}
    assert digests == {
        "marked.esm.js": "a11b69ef5879d859679ce390dad18a481e57bbb34095d6b4634781add058fad9",
        "highlight.min.js": "a1806228df2f7af236ad7ef99afddcbd020a496103a62022edf16dc92308d995",
    }


def test_a_browser_asks_whether_a_file_has_changed(server):
    first = server.http.get("/web/main.js")
    assert first.headers["cache-control"] == "no-cache"
    again = server.http.get("/web/main.js", headers={"If-None-Match": first.headers["etag"]})
    assert again.status_code == 304


@pytest.mark.parametrize(
    "path", ["absent.js", "", "styles", "%2e%2e/__init__.py", f"{FOLDER}/../__init__.py", "%00"]
)
def test_nothing_else_is_served(server, path):
    assert server.http.get(f"/web/{path}").status_code == 404


def test_a_folder_takes_the_place_of_the_page(tmp_path):
    with serving("-m", TINY, "-t", 1, "--path", tmp_path) as server:
        assert server.http.get("/").status_code == 404
        assert server.http.get("/web/main.js").status_code == 404


def test_the_page_can_be_turned_off(server):
    assert server.http.get("/props").json()["ui"] is True
    with serving("-m", TINY, "-t", 1, "--no-webui") as plain:
        assert plain.http.get("/").status_code == 404
        assert plain.http.get("/props").json()["ui"] is False
        assert "--ui or --metrics" in plain.http.get("/status").json()["error"]["message"]


def test_the_flags_of_the_peers_pages():
    def given(line, **variables):
        return parse(["serve", "-m", "x", *line.split()], variables)

    assert all(given(line)["page"] for line in ("--ui", "--webui", "--webui llamacpp"))
    assert not any(given(line)["page"] for line in ("--no-ui", "--webui none"))
    assert not given("", LLAMA_ARG_NO_WEBUI="1")["page"]
    assert "sampling flags" in given("--webui-config {}").notices[0]
    with pytest.raises(UsageError, match="lacks tools that the server runs"):
        given("--tools all")


def test_the_status_counts_every_key_and_tells_no_text():
    def ask(key):
        body = {"messages": [{"role": "user", "content": "a secret plan"}]}
        return server.http.post("/chat/completions", json=body, headers={"X-Api-Key": key}).json()

    with scripted_server(keys=("pear", "plum")) as server:
        server.backend.script = lambda prompt: "a secret answer"
        timings = [ask("pear")["timings"], ask("pear")["timings"]]
        response = server.http.get("/status", headers={"X-Api-Key": "plum"})
    status, total = response.json(), lambda name: sum(each[name] for each in timings)
    tiers = {"ram": total("cache_n"), "disk": 0, "shifted": 0, "computed": total("prompt_n")}
    assert status["prompt_tokens"] == tiers
    assert status["written_tokens"] == total("predicted_n")
    assert 0 < status["cache"]["tokens"] < status["cache"]["capacity"]
    assert not re.search(r'[:\[,]\s*"[^"]*"\s*[,\]}]', response.text), "a value is text"


def test_the_status_counts_a_reply_while_it_is_written(scripted):
    steps, is_held, may_go_on = iter(range(1000)), threading.Event(), threading.Event()

    def script(prompt):
        if next(steps) == 3:
            is_held.set()
            may_go_on.wait(60)
        return "one two three four five"

    scripted.backend.script = script
    before = scripted.http.get("/status").json()
    body = {"messages": [{"role": "user", "content": "Count."}], "stream": True}
    with scripted.http.stream("POST", "/chat/completions", json=body) as reply:
        is_held.wait(60)
        during = scripted.http.get("/status").json()
        may_go_on.set()
        reply.read()
    assert during["requests"]["running"] == 1
    assert during["written_tokens"] == before["written_tokens"] + 3
