"""Sleeping, stopping and dying."""

import re
import shutil
import signal
from functools import partial
from pathlib import Path

import httpx
import pytest
from support import whisper
from support.models import TINY
from support.router import QUICK, endless, has_ended, process_of, statuses, watching
from support.server import run_stretto, serving
from support.waiting import until
from websockets.sync.client import connect

from stretto.cli.serve import DRAIN_SECONDS
from stretto.router.link import SAVING_SECONDS

SLEEPY = "-m", TINY, *QUICK, "-c", 65536, "--sleep-idle-seconds", 1, "--metrics"
FAULT = """
from pathlib import Path
from stretto.engine.loop import StepLoop

def step(self, step=StepLoop.step, armed=Path(__file__).with_name("armed")):
    if armed.exists():
        armed.unlink()
        raise RuntimeError("a fault in the engine")
    step(self)

StepLoop.step = step
"""
SLOW_END = """
import time
from pathlib import Path
from stretto.engine.engine import Engine

def close(self, close=Engine.close, closing=Path(__file__).with_name("closing")):
    closing.touch()
    while closing.exists():
        time.sleep(0.01)
    close(self)

Engine.close = close
"""
SLOW_START = """
import asyncio, sys

async def late(*arguments, start=asyncio.start_unix_server, **options):
    await asyncio.sleep(3)
    return await start(*arguments, **options)

asyncio.start_unix_server = late
if "stretto.cli.child" in sys.orig_argv:
    print("a greeting from the site", flush=True)
"""


def test_one_model_sleeps_wakes_and_finishes_its_replies_on_sigterm():
    prompt = {"prompt": list(range(10, 210)), "n_predict": 4, "seed": 1}
    with serving(*SLEEPY) as server:
        http, first = server.http, server.post("/completion", **prompt, model="any")
        models = http.get("/v1/models").json()
        until(lambda: http.get("/props").json()["is_sleeping"])  # so looking keeps nobody awake
        until(lambda: not process_of(server, TINY.name))
        assert http.get("/health").json() == {"status": "ok"}
        assert http.get("/v1/models").json() == models
        assert http.get("/v1/models/model.gguf").json() == models["data"][0]
        assert "llamacpp:tokens_predicted_total 4" in http.get("/metrics").text
        assert not process_of(server, TINY.name)

        body = {"prompt": "Once", "n_predict": 1500, "ignore_eos": True, "stream": True}
        with http.stream("POST", "/completion", json=body) as response:
            again = server.post("/completion", **prompt)
            assert (again["content"], again["timings"]["cache_n"]) == (first["content"], 199)
            child = process_of(server, TINY.name)
            server.process.terminate()
            assert b'"tokens_predicted":1500' in response.read()
        assert server.process.wait(60) == 0
        assert has_ended(child)


def test_a_conversation_goes_on_after_a_sleep():
    with serving(*SLEEPY, "--chat-template", "chatml") as server:
        respond = partial(server.openai.responses.create, model="any", max_output_tokens=16)
        first = respond(input="Hello")
        until(lambda: not process_of(server, TINY.name))
        second = respond(input="More", previous_response_id=first.id)
        assert second.usage.input_tokens > first.usage.total_tokens


def test_stored_responses_while_a_model_is_slow_to_end(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / f"{name}.gguf").symlink_to(TINY)
    (tmp_path / "sitecustomize.py").write_text(SLOW_END)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    flags = "--models-dir", tmp_path, "--models-max", 1, "--chat-template", "chatml"
    with serving(*flags, *QUICK, "-c", 65536) as server:
        http, closing = server.http, tmp_path / "closing"
        respond = partial(server.post, "/v1/responses", model="a", input="Hi", max_output_tokens=16)
        kept, deleted = (f"/v1/responses/{respond()['id']}" for _ in range(2))
        process_of(server, "a").terminate()
        until(closing.exists)
        assert http.delete(deleted).json()["deleted"]
        (tmp_path / "sitecustomize.py").unlink()
        closing.unlink()
        until(lambda: statuses(server)["a"] == "unloaded")

        with endless(server, "b"):
            with pytest.raises(httpx.ReadTimeout):
                http.get(kept, timeout=1)
            until(lambda: statuses(server)["a"] == "unloaded")  # as its caller has left
        assert [http.get(route).status_code for route in (kept, deleted)] == [200, 404]


def test_one_model_that_cannot_wake_is_unhealthy_until_it_can(tmp_path):
    (path := tmp_path / "a.gguf").write_bytes(TINY.read_bytes())
    with serving("-m", path, *QUICK, "--sleep-idle-seconds", 1) as server:
        until(lambda: not process_of(server, path.name))
        path.unlink()
        assert server.http.post("/tokenize", json={"content": "a"}).status_code == 500
        health = server.http.get("/health")
        assert (health.status_code, str(tmp_path) in health.text) == (503, False)
        path.write_bytes(TINY.read_bytes())
        assert server.http.get("/health").json() == {"status": "ok"}


def test_one_of_many_sleeps_and_is_woken_even_without_autoload(tmp_path):
    (tmp_path / "a.gguf").symlink_to(TINY)
    flags = "--models-dir", tmp_path, "--no-models-autoload", "--sleep-idle-seconds", 1
    with serving(*flags, *QUICK) as server, watching(server) as events:
        assert "not loaded" in server.http.post("/tokenize", json={"model": "a"}).text
        server.post("/models/load", model="a")
        states = [next(events)["data"]["status"] for _ in range(3)]
        assert states == ["loading", "loaded", "sleeping"]
        assert server.http.get("/props?model=a").json()["is_sleeping"]
        until(lambda: not process_of(server, "a"))
        assert server.post("/tokenize", model="a", content="a")["tokens"]
        server.process.terminate()
        assert all(event["model"] == "a" for event in events)  # the stream ends, and is not cut
        assert server.process.wait(60) == 0


def test_a_model_loads_though_it_listens_late_and_its_python_prints(tmp_path, monkeypatch):
    (tmp_path / "a.gguf").symlink_to(TINY)
    (tmp_path / "sitecustomize.py").write_text(SLOW_START)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with serving("--models-dir", tmp_path, *QUICK) as server:
        assert server.post("/tokenize", model="a", content="a")["tokens"]


def test_systemd_waits_for_requests_and_for_prompts_to_be_saved():
    unit = (Path(__file__).parents[2] / "deploy/stretto.service").read_text()
    assert int(re.search(r"TimeoutStopSec=(\d+)", unit)[1]) > DRAIN_SECONDS + SAVING_SECONDS


def test_a_model_dies_with_its_router():
    with serving(*SLEEPY) as server, endless(server, "any"):
        child = process_of(server, TINY.name)
        [path] = {each.laddr for each in child.net_connections("unix") if each.laddr}
        server.process.kill()
        until(lambda: has_ended(child))
        assert not Path(path).parent.exists()


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_prefixes_outlive_a_router_that_is_not_asked_politely(ending, tmp_path):
    (tmp_path / "a.gguf").symlink_to(TINY)
    flags = "--models-dir", tmp_path, "--cache-dir", tmp_path / "prompts", *QUICK
    for cached in 0, 199:
        with serving(*flags) as server:
            reply = server.post("/completion", model="a", prompt=list(range(10, 210)), n_predict=1)
            assert reply["timings"]["cache_n"] == cached
            child = process_of(server, "a")
            server.process.send_signal(ending)
            until(partial(has_ended, child))


@pytest.mark.slow
def test_a_model_whose_engine_dies_is_replaced(tmp_path, monkeypatch):
    (tmp_path / "a.gguf").symlink_to(TINY)
    (tmp_path / "sitecustomize.py").write_text(FAULT)
    (tmp_path / "armed").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    body = {"model": "a", "prompt": "Once", "n_predict": 1}
    with serving("--models-dir", tmp_path, *QUICK) as server:
        assert server.http.post("/completion", json=body).status_code in (500, 503)
        until(lambda: statuses(server)["a"] == "unloaded")
        assert server.post("/completion", **body)["tokens_predicted"] == 1
        until(lambda: any("a fault in the engine" in line for line in server.log))
        server.log.clear()  # of that traceback


@pytest.mark.slow
def test_one_model_that_cannot_load_ends_the_server(tmp_path):
    ended = run_stretto("serve", "--port", 0, "-m", tmp_path / "no.gguf", *SLEEPY[2:])
    assert ended.returncode == 1
    assert "no.gguf" in ended.stderr.splitlines()[-1]
    assert "Traceback" not in ended.stderr


def test_a_call_does_not_wait_for_live_sessions_to_end(tmp_path):
    shutil.copy(TINY, tmp_path / "a.gguf")
    shutil.copy(whisper.converted(), tmp_path / "ears.gguf")
    with serving("--models-dir", tmp_path, "--models-max", 1, *QUICK) as router:
        url = f"{router.url.replace('http', 'ws')}/v1/realtime?model=ears"
        with connect(url, proxy=None, open_timeout=120):
            reply = router.http.post("/tokenize", json={"model": "a", "content": ""})
            assert (reply.status_code, "--models-max" in reply.text) == (503, True)
