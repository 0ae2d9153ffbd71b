"""The queue, slots and metrics, while a request is held up in the back end."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.scripted import OPENING, scripted_server
from support.waiting import until

USER = [{"role": "user", "content": "Hi"}]


def metric(server, name):
    return float(re.search(rf"^llamacpp:{name} (\S+)", server.http.get("/metrics").text, re.M)[1])


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


def test_a_full_queue_is_refused_by_name(gate):
    with scripted_server(max_queue=0) as server:
        server.backend.script = lambda prompt: gate.wait(60) and ""
        request = server.http.build_request(
            "POST", "/v1/messages", json={"messages": USER, "stream": True}
        )
        streams = [server.http.send(request, stream=True) for _ in range(4)]
        refusal = server.http.send(request)
        assert (refusal.status_code, refusal.json()["error"]["type"]) == (429, "rate_limit_error")
        assert "--max-queue" in refusal.text
        assert server.http.get("/health").status_code == 200
        gate.set()
        assert all(b"message_stop" in stream.read() for stream in streams)
        until(lambda: server.http.send(request).status_code == 200)


@pytest.mark.parametrize(
    ("route", "beat"),
    [
        ("/v1/chat/completions", ":"),
        ("/v1/messages", "event: ping"),
        ("/v1/responses", "event: response.in_progress"),
    ],
)
def test_a_silent_stream_is_kept_alive(scripted, gate, route, beat):
    scripted.backend.script = lambda prompt: gate.wait(60) and ""
    body = {"messages": USER, "input": USER, "stream": True, "sse_ping_interval": 0.1}
    with scripted.http.stream("POST", route, json=body) as response:
        beats = (line for line in response.iter_lines() if line == beat)
        assert [next(beats) for _ in range(3)] == [beat] * 3


def test_a_pinned_request_waits_for_its_slot(scripted):
    scripted.say("x" * 10**5)
    endless = {"prompt": OPENING, "id_slot": 6, "stream": True}
    with ThreadPoolExecutor(1) as pool:
        with scripted.http.stream("POST", "/completion", json=endless):
            until(lambda: scripted.http.get("/slots").json()[2]["is_processing"])
            second = pool.submit(
                scripted.post, "/completion", prompt=OPENING, id_slot=2, n_predict=3
            )
            until(lambda: metric(scripted, "requests_deferred") == 1)
            assert scripted.post("/completion", prompt=OPENING, n_predict=1)["id_slot"] == 0
        assert second.result()["id_slot"] == 2
    slot = scripted.http.get("/slots").json()[2]
    assert (slot["is_processing"], slot["next_token"][0]["n_decoded"]) == (False, 3)


def test_metrics_count_tokens(scripted):
    names = "prompt_tokens_total", "prompt_tokens_cached_total", "tokens_predicted_total"
    before = [metric(scripted, name) for name in names]
    scripted.say("abc")
    usage = scripted.post("/v1/chat/completions", messages=USER)["timings"]
    counted = [metric(scripted, name) - old for name, old in zip(names, before, strict=True)]
    assert counted == [usage["prompt_n"], usage["cache_n"], usage["predicted_n"]]


def test_slots_tell_nothing_of_another_keys_requests():
    with scripted_server(keys=("none", "other")) as server:
        server.openai.chat.completions.create(model="any", messages=USER, stop="secret")
        own, other = (
            server.http.get("/slots", headers={"x-api-key": k}).text for k in ("none", "other")
        )
        assert ("secret" in own, "secret" in other) == (True, False)


def test_reasoning_can_be_ended_from_outside(scripted):
    scripted.say("<think>" + "x" * 10**5)
    chunks = scripted.openai.chat.completions.create(
        model="any", messages=USER, stream=True, extra_body={"reasoning_control": True}
    )
    with chunks:
        thinking = next(c for c in chunks if getattr(c.choices[0].delta, "reasoning_content", ""))
        control = {"action": "reasoning_end"}
        assert not scripted.post("/v1/chat/completions/control", id="other", **control)["success"]
        assert scripted.post("/v1/chat/completions/control", id=thinking.id, **control)["success"]
        assert next(chunk for chunk in chunks if chunk.choices[0].delta.content)
