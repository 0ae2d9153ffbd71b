"""One router over a folder of tiny models, of which two may run at once."""

import gzip
import json
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import openai
import pytest
from support import whisper
from support.listeners import wav
from support.models import TINY
from support.router import QUICK, endless, has_ended, process_of, statuses, watching
from support.server import serving
from support.speech import TONE
from support.waiting import until
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

KEY, OTHER_KEY = ({"authorization": f"Bearer {key}"} for key in ("one", "two"))
HELLO = [{"role": "user", "content": "Hello"}]
PRESET = """
[*]
c = 65536
chat-template = chatml
[a]
alias = first
load-on-startup = true
stop-timeout = 0
[b]
embeddings = true
pooling = mean
[tone]
alias = tts-1
[ears]
c = 0
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in "a", "b":
        shutil.copy(TINY, folder / f"{name}.gguf")
    shutil.copy(whisper.converted(), folder / "ears.gguf")
    for file in TONE, TONE.with_suffix(".onnx.json"):
        shutil.copy(file, folder)
    (folder / "broken.gguf").write_text("not a model")
    (folder / "models.ini").write_text(PRESET)
    return folder


@pytest.fixture(scope="module")
def router(folder):
    flags = "--models-dir", folder, "--models-preset", folder / "models.ini", "--models-max", 2
    with serving(*flags, *QUICK, "--api-key", "one,two", "--api-prefix", "/llm") as server:
        server.http.headers.update(KEY)
        server.openai = server.openai.with_options(api_key="one")
        yield server


def session(router, model):
    url = f"{router.url.replace('http', 'ws')}/v1/realtime?model={model}"
    return connect(url, additional_headers=KEY, proxy=None, open_timeout=120)


def test_a_request_goes_to_the_model_that_it_names(router):
    assert statuses(router).keys() == {"a", "b", "broken", "ears", "tone"}
    assert statuses(router)["a"] in ("loading", "loaded")
    for asked, name in ("first", "a"), ("b", "b"):
        reply = router.openai.chat.completions.create(model=asked, messages=HELLO, max_tokens=2)
        assert reply.model == name
        assert router.http.get("/props", params={"model": asked}).json()["model_alias"] == name
    assert router.http.get("/v1/models/first").json()["meta"]["n_ctx"] == 65536
    assert router.http.get("/props").json()["role"] == "router"
    packed = gzip.compress(json.dumps({"model": "b", "content": "a " * 200_000}).encode())
    reply = router.http.post("/tokenize", content=packed, headers={"content-encoding": "gzip"})
    assert len(reply.json()["tokens"]) >= 200_000


@pytest.mark.parametrize("name", [None, "", 7, ["a"], "../a", "a.gguf", str(TINY), "owner/repo"])
def test_a_model_is_only_a_name_from_the_list(router, name):
    reply = router.http.post("/completion", json={"model": name, "prompt": "a"})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "model")


def test_what_is_refused_loads_nothing(router):
    http, ears = router.http, {"model": "ears"}
    assert http.post("/tokenize", json=ears, headers={"authorization": ""}).status_code == 401
    assert http.post("/models/load", json=ears, headers={"authorization": ""}).status_code == 401
    assert http.get("/models?reload=1", headers={"authorization": ""}).status_code == 401
    assert http.get("/models/sse", headers={"authorization": ""}).status_code == 401
    foreign = {"origin": "https://elsewhere.example"}
    assert http.post("/tokenize", json=ears, headers=foreign).status_code == 403
    assert http.post("/nowhere", json=ears).status_code == 404
    assert http.post("/models/load", json={"model": "nobody"}).status_code == 404
    assert "only a cached model" in http.delete("/models?model=ears").text
    assert "not loaded" in http.get("/props?model=ears&autoload=false").text
    assert "not running" in http.post("/models/unload", json=ears).text
    assert "not valid JSON" in http.post("/tokenize", content="{").text
    assert "multipart" in http.post("/v1/audio/transcriptions", json=ears).text
    with pytest.raises(InvalidStatus, match="400"):
        session(router, "nobody").__enter__()
    assert statuses(router)["ears"] == "unloaded"


def test_only_the_router_reaches_a_model(router):
    router.post("/tokenize", model="a", content="")
    connections = process_of(router, "a").net_connections("all")
    [path] = {each.laddr for each in connections if each.laddr}
    assert stat.S_IMODE(Path(path).parent.stat().st_mode) == 0o700


def test_a_stored_response_is_found_without_a_model_and_only_by_its_key(router):
    made = router.post("/v1/responses", model="b", input="Hello", max_output_tokens=16)
    route = f"/v1/responses/{made['id']}"
    assert router.http.get(route, headers=OTHER_KEY).status_code == 404
    assert router.http.get(route).json()["output"] == made["output"]
    assert router.http.delete(route).json()["deleted"]


def test_stored_responses_outlast_an_unloading_but_deleted_ones_do_not_return(router):
    def unload():
        router.post("/models/unload", model="b")

    http, brief = router.http, {"model": "b", "max_output_tokens": 16}
    first, kept = (router.post("/v1/responses", **brief, input=text) for text in ("Hi", "Olá"))
    unload()
    second = router.post("/v1/responses", **brief, input="More", previous_response_id=first["id"])
    assert len(http.get(f"/v1/responses/{second['id']}/input_items").json()["data"]) == 3

    unload()
    route = f"/v1/responses/{kept['id']}"
    assert http.get(route, headers=OTHER_KEY).status_code == 404
    assert http.get("/v1/responses/resp_0").status_code == 404
    assert "not loaded" in http.get(f"{route}?autoload=false").text
    assert statuses(router)["b"] == "unloaded"
    assert http.get(route).json() == kept

    assert http.delete(route).json()["deleted"]
    process_of(router, "b").kill()
    until(lambda: statuses(router)["b"] == "unloaded")
    router.post("/tokenize", model="b", content="")
    assert http.get(route).status_code == 404


def test_a_caller_who_leaves_cancels_the_work(router):
    def is_busy():
        return any(slot["is_processing"] for slot in router.http.get("/slots?model=a").json())

    with endless(router, "a"):
        assert is_busy()
    until(lambda: not is_busy())
    latest = max(router.http.get("/slots?model=a").json(), key=lambda s: s.get("id_task", -1))
    assert latest["next_token"][0]["n_remain"] > 0


def test_a_caller_who_leaves_in_mid_upload_is_no_failure(router):
    with closing(HTTPConnection(urlsplit(router.url).netloc)) as connection:
        connection.request("POST", "/llm/audio/translations", "--", KEY | {"content-length": "99"})
    [line] = until(lambda: [line for line in router.log if "/audio/translations" in line])
    assert "dropped" in line


def test_a_busy_model_stays_and_an_idle_one_makes_room_for_an_upload(router):
    with endless(router, "a") as lines:
        router.post("/tokenize", model="b", content="")  # so `a` is the longest unused
        files = [("file", ("a.wav", wav(seconds=6))), ("model", (None, "ears"))]
        assert "text" in router.http.post("/v1/audio/transcriptions", files=files).json()
        assert [statuses(router)[name] for name in ("a", "b")] == ["loaded", "unloaded"]
        assert "error" not in next(lines)


def test_a_call_waits_while_all_are_busy_and_a_session_hears_of_a_crash(router):
    with ThreadPoolExecutor() as pool, session(router, "ears") as socket:
        assert json.loads(socket.recv())["type"] == "session.created"
        with endless(router, "a"):
            waiting = pool.submit(router.post, "/tokenize", model="b", content="a")
            until(lambda: statuses(router)["b"] == "loading")
            assert statuses(router)["a"] == "loaded"
            assert not process_of(router, "b")
        assert waiting.result()["tokens"]
        assert statuses(router)["a"] == "unloaded"
        socket.send(json.dumps({"type": "input_audio_buffer.clear"}))
        assert json.loads(socket.recv())["type"] == "input_audio_buffer.cleared"
        process_of(router, "ears").kill()
        assert "'ears' was killed" in json.loads(socket.recv())["error"]["message"]
        with pytest.raises(ConnectionClosedError, match="1011"):
            socket.recv()


def test_a_crash_fails_only_its_own_requests(router):
    chat = {"model": "b", "messages": HELLO, "max_tokens": 60_000}
    with (
        endless(router, "a") as spared,
        endless(router, "b", "/v1/messages", messages=HELLO) as messages,
        endless(router, "b", "/v1/responses", input="Hello") as responses,
    ):
        chunks = router.openai.chat.completions.create(
            **chat, stream=True, extra_body={"ignore_eos": True}
        )
        next(chunks)
        process_of(router, "b").kill()
        with pytest.raises(openai.APIError, match="'b' was killed"):
            list(chunks)
        for lines in messages, responses:
            last = json.loads(list(lines)[-1].removeprefix("data: "))
            assert (last["type"], "'b' was killed" in last["error"]["message"]) == ("error", True)
        assert "error" not in next(spared)
    assert router.http.get("/v1/models/b").json()["status"]["exit_code"] == -9
    assert router.post("/completion", model="b", prompt="a", n_predict=1)["tokens_predicted"] == 1


def test_a_model_that_comes_back_finds_each_keys_prefixes(router):
    def cached(key):
        body = {"model": "a", "prompt": list(range(10, 210)), "n_predict": 1}
        return router.http.post("/completion", json=body, headers=key).json()["timings"]["cache_n"]

    assert cached(KEY) == 0
    first = process_of(router, "a")
    with endless(router, "a") as lines:
        assert router.post("/models/unload", model="a") == {"success": True}
        assert "error" in list(lines)[-1]
    assert has_ended(first)
    assert router.post("/models/load", model="a") == {"success": True}
    assert "already running" in router.http.post("/models/load", json={"model": "a"}).text
    assert (cached(OTHER_KEY), cached(KEY)) == (0, 199)


def test_one_port_embeds_and_speaks_and_lists_what_each_can_do(router):
    [embedded] = router.lenient_openai.embeddings.create(model="b", input="Hello").data
    assert sum(x * x for x in embedded.embedding) == pytest.approx(1)
    spoken = router.openai.audio.speech.create(
        model="tts-1", voice="alloy", input="Hello.", response_format="wav"
    )
    assert spoken.content.startswith(b"RIFF")
    for route in "/embedding", "/rerank":
        assert "only transcribes" in router.http.post(route, json={"model": "ears"}).text
    known = {each.id: each.to_dict().get("capabilities") for each in router.openai.models.list()}
    assert known["b"] == ["completion", "embedding"]
    assert (known["ears"], known["tone"]) == (["transcription"], ["speech"])


def test_a_model_that_cannot_load_says_why(router):
    reply = router.http.post("/completion", json={"model": "broken", "prompt": "a"})
    message = reply.json()["error"]["message"]
    assert (reply.status_code, "broken.gguf is not a GGUF" in message) == (500, True), message
    status = {"value": "unloaded", "failed": True, "exit_code": 1}
    assert router.http.get("/v1/models/broken").json()["status"] == status | {"error": message}
    assert "broken.gguf" not in router.http.get("/models").text  # which needs no key


def test_the_list_is_read_again_on_request(router, folder):
    (folder / "broken.gguf").rename(folder / "renamed.gguf")
    before = statuses(router)
    with watching(router) as events:
        assert router.http.get("/models?reload=1").status_code == 200
        assert [next(events) for _ in range(3)] == [
            {"model": "broken", "event": "model_remove"},
            {"model": "renamed", "event": "model_status", "data": {"status": "unloaded"}},
            {"model": "*", "event": "models_reload"},
        ]
    before["renamed"] = before.pop("broken")
    assert statuses(router) == before
    (folder / "models.ini").write_text("[a]\nc = many")
    assert "[a]: -c: expected a whole number" in router.http.get("/models?reload=1").text
    assert statuses(router) == before


def test_the_page_is_served(router):
    assert router.http.get("/").headers["content-type"].startswith("text/html")
