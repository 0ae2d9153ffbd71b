"""Real replicas on a real Ray, in a network that has only loopback."""

import ipaddress
import json
import os
import random
import runpy
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import openai
import psutil
import pytest
import yaml
from support.live import pcm, recorded, refusal, session
from support.network import only_loopback
from support.server import STRETTO, connected, run_stretto, serving
from support.waiting import until
from support.whisper import converted

from stretto.weights.locate import locate

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
REPLICA = "stretto-replica"
HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {"ignore_eos": True, "max_tokens": 7000, "n_predict": 7000}
# Each dialect's route, its prompt, and how its errors name a 503
DIALECTS = [
    ("/completion", {"prompt": "Hello"}, {"type": "unavailable_error", "code": 503}),
    ("/v1/completions", {"prompt": "Hello"}, {"type": "unavailable_error", "code": None}),
    ("/v1/chat/completions", {"messages": HELLO}, {"type": "unavailable_error", "code": None}),
    ("/v1/responses", {"input": "Hello"}, {"type": "unavailable_error", "code": None}),
    ("/v1/messages", {"messages": HELLO}, {"type": "overloaded_error"}),
]


eventually = partial(until, seconds=600, pause=0.2)


@contextmanager
def started(command, log):
    """On port 8080, which is free in a network of our own. It leaves no process behind."""

    def is_up():
        with suppress(httpx.TransportError):
            return server.http.get("/health").is_success

    with connected("http://127.0.0.1:8080", "one") as server, ExitStack() as running:
        server.http.timeout, server.http.headers["x-api-key"] = 600, "one"
        for _ in range(3):  # Ray gives its node a fixed time to start, too short on a busy machine
            server.process = running.enter_context(process_of(command, log))
            eventually(lambda: server.process.poll() is not None or is_up())
            if "node timed out during startup" not in log.read_text():
                break
        assert server.process.poll() is None, log.read_text()
        yield server
        family = psutil.Process(server.process.pid).children(recursive=True)
    assert server.process.returncode == 0, log.read_text()
    eventually(lambda: not any(map(is_alive, family)))


@contextmanager
def process_of(command, log):
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(120)
        finally:
            process.kill()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def replicas(server):
    return {each["id"]: each for each in server.http.get("/replicas").json()}


def all_of(server, count=2):
    return eventually(lambda: len(found := replicas(server)) == count and found)


def call(server, route, replica="", **body):
    return server.http.post(route, json=body, headers={REPLICA: replica} if replica else {})


def last_event(response):
    lines = [line for line in response.iter_lines() if line.startswith("data: ")]
    return lines[-1].removeprefix("data: ")


def cached_share(server):
    """In the `agents` workload."""
    usages = []

    def chat(messages, count):
        reply = server.post(
            "/v1/chat/completions", messages=messages, max_tokens=count, temperature=0
        )
        usages.append(reply["usage"])
        return reply["choices"][0]["message"]["content"], reply["usage"]["completion_tokens"]

    agents = runpy.run_path(ROOT / "benchmarks/race.py")["agents"]
    agents(SimpleNamespace(chat=chat), random.Random(0))
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    return cached / sum(usage["prompt_tokens"] for usage in usages)


@pytest.fixture(scope="class")
def flags():
    """No disk tier, where replicas on one machine would find each other's prompts."""
    model = locate("HuggingFaceTB/SmolLM2-135M-Instruct")
    return "-m", model, "-t", 1, "-c", 8192, "--cache-disk", 0


@pytest.fixture(scope="class")
def cluster(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    more = "--api-key", "one,two", "--metrics", "--slot-save-path", folder
    with only_loopback(), started([*STRETTO, "cluster", *flags, *more], folder / "log") as up:
        yield up
    assert "Traceback" not in (log := (folder / "log").read_text()), log


class TestLocalRay:
    """A class, so that its cluster and its network end before the other tests begin."""

    def test_it_listens_only_on_loopback(self, cluster):
        leader = psutil.Process(cluster.process.pid)
        hosts = set()
        for process in leader, *leader.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                hosts |= {each.laddr.ip for each in process.net_connections() if not each.raddr}
        addresses = [ipaddress.ip_address(host.removeprefix("::ffff:")) for host in hosts]
        assert addresses and all(address.is_loopback for address in addresses), hosts

    def test_agents_find_as_much_in_the_cache_as_on_one_server(self, cluster, flags):
        with serving(*flags) as alone:
            expected = cached_share(alone)
        assert cached_share(cluster) >= 0.9 * expected > 0.5

    def test_a_prefix_stays_with_its_replica_until_that_is_full(self, cluster):
        def server_of(prompt):
            return call(cluster, "/completion", prompt=prompt, n_predict=1).headers[REPLICA]

        def running():
            return replicas(cluster)[holder]["running"]

        for holder in all_of(cluster):
            prompt = f"The replica {holder} has read this. " * 8
            call(cluster, "/completion", holder, prompt=prompt, n_predict=1)
            assert server_of(prompt) == holder
        with ExitStack() as streams:
            body, named = {"prompt": "Hi", "stream": True} | ENDLESS, {REPLICA: holder}
            for count in range(1, 5):
                assert server_of(prompt) == holder
                streams.enter_context(
                    cluster.http.stream("POST", "/completion", json=body, headers=named)
                )
                eventually(lambda count=count: running() == count)
            assert server_of(prompt) != holder
        eventually(lambda: running() == 0)  # leaving cancels

    @pytest.mark.parametrize("stream", [False, True])
    def test_a_stored_response_is_found_on_its_replica_by_its_key(self, cluster, stream):
        for replica in all_of(cluster):
            body = {"input": "Hello", "max_output_tokens": 2}
            made = call(cluster, "/v1/responses", replica, stream=stream, **body)
            id_ = (json.loads(last_event(made))["response"] if stream else made.json())["id"]
            path = f"/v1/responses/{id_}"
            assert cluster.http.get(path, headers={"x-api-key": "two"}).status_code == 404
            for reply in (
                cluster.http.get(path),
                call(cluster, "/v1/responses", previous_response_id=id_, **body),
                cluster.http.delete(path),
            ):
                assert (reply.status_code, reply.headers[REPLICA]) == (200, replica)

    def test_keys_guard_every_route_and_keep_caches_apart(self, cluster):
        for path in "/replicas", "/metrics", "/props":
            assert cluster.http.get(path, headers={"x-api-key": "wrong"}).status_code == 401
        body, replica = {"prompt": "A secret. " * 20, "n_predict": 1}, min(all_of(cluster))
        replies = (
            cluster.http.post("/completion", json=body, headers={"x-api-key": k, REPLICA: replica})
            for k in ("one", "two", "one")
        )
        assert [each.json()["timings"]["cache_n"] > 0 for each in replies] == [False, False, True]

    def test_a_slot_belongs_to_the_replica_that_is_named(self, cluster):
        first, second = all_of(cluster)
        call(cluster, "/completion", second, prompt="Keep this", n_predict=1, id_slot=0)
        save = "/slots/0?action=save"
        for replica, status in ("", 400), ("gone", 404):
            reply = call(cluster, save, replica, filename="kept.bin")
            assert reply.status_code == status and "/replicas" in reply.json()["error"]["message"]
            assert cluster.http.get("/list").json() == []
        saved = call(cluster, save, second, filename="kept.bin").json()
        restored = call(cluster, "/slots/1?action=restore", first, filename="kept.bin").json()
        assert restored["n_restored"] == saved["n_saved"] > 0

    def test_metrics_cover_all_replicas_and_the_status_one(self, cluster):
        names, report = all_of(cluster), cluster.http.get("/metrics").text
        assert all(f'llamacpp:n_decode_total{{replica="{name}"}} ' in report for name in names)
        assert {cluster.http.get("/status").headers[REPLICA] for _ in range(4)} == {min(names)}

    def test_a_replica_explains_bad_requests(self, cluster):
        reply = cluster.http.post("/v1/chat/completions", content=b"{")
        assert reply.status_code == 400 and "not valid JSON" in reply.text
        assert cluster.http.get("/nowhere").status_code == 404
        assert refusal(cluster, additional_headers={"x-api-key": "one"})[0] == 501

    def test_a_killed_replica_fails_only_its_own_requests_and_is_replaced(self, cluster):
        (victim, place), (survivor, _) = all_of(cluster).items()
        stored = call(cluster, "/v1/responses", victim, input="Hello", max_output_tokens=2).json()
        lost = f"the replica {victim} was lost; send the request again"

        def opened(route, replica, body):
            options = {"json": body | {"stream": True}, "headers": {REPLICA: replica}}
            return streams.enter_context(cluster.http.stream("POST", route, **options))

        def load(name):
            found = replicas(cluster).get(name, {"running": 0, "waiting": 0})
            return found["running"] + found["waiting"]

        with ThreadPoolExecutor(len(DIALECTS)) as pool, ExitStack() as streams:
            wholes = [pool.submit(call, cluster, r, victim, **b, **ENDLESS) for r, b, _ in DIALECTS]
            streamed = [opened(route, victim, body | ENDLESS) for route, body, _ in DIALECTS]
            by_sdk = cluster.openai.responses.create(
                model="any", input="Hi", stream=True, extra_body=ENDLESS,
                extra_headers={REPLICA: victim},
            )  # fmt: skip
            eventually(lambda: load(victim) == 2 * len(DIALECTS) + 1)
            spared = opened("/completion", survivor, ENDLESS | {"prompt": "Hi", "n_predict": 64})
            os.kill(place["pid"], signal.SIGKILL)

            # Ray may not have noticed yet, and the victim holds this prompt.
            meanwhile = [call(cluster, "/completion", prompt="Hello", n_predict=1) for _ in "abc"]
            assert [reply.status_code for reply in meanwhile] == [200] * 3
            assert json.loads(last_event(spared))["tokens_predicted"] == 64
            for (route, _, shape), whole, stream in zip(DIALECTS, wholes, streamed, strict=True):
                assert whole.result().status_code == 503
                for body in whole.result().json(), json.loads(last_event(stream)):
                    assert body["error"].items() >= (shape | {"message": lost}).items(), route
                    assert route != "/v1/messages" or body["type"] == "error"
            with pytest.raises(openai.APIError, match=lost):
                list(by_sdk)

        assert cluster.http.get(f"/v1/responses/{stored['id']}").status_code == 404
        (new,) = eventually(lambda: replicas(cluster).keys() - {victim, survivor})
        assert call(cluster, "/completion", new, prompt="Hello", n_predict=1).status_code == 200
        assert replicas(cluster).keys() == {survivor, new}


def test_a_model_that_cannot_be_loaded_ends_the_command(tmp_path):
    (model := tmp_path / "model.gguf").write_bytes(b"not a model")
    with only_loopback():
        alone, cluster = (run_stretto(command, "-m", model) for command in ("serve", "cluster"))
    assert cluster.returncode == alone.returncode == 1
    assert cluster.stderr.splitlines()[-1] == alone.stderr.splitlines()[-1]


# `serve run FILE`, on our Ray: the one that it would start asks the clouds' metadata servers.
SERVE_RUN = """
import signal, sys
from stretto.cluster.local import confine, local_ray
confine()
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with local_ray(cpus=6):
    from ray.serve.scripts import cli
    cli(["run", sys.argv[1]])
"""


def test_the_config_deploys_and_scales(tmp_path, monkeypatch):
    for check in "READY", "HEALTH":  # on a loaded machine, Ray would restart its proxy for ever
        monkeypatch.setenv(f"RAY_SERVE_PROXY_{check}_CHECK_TIMEOUT_S", "120")
    config = yaml.safe_load((ROOT / "deploy/ray-serve.yaml").read_text())
    (chat,) = config["applications"]
    chat["args"]["flags"] = f"-m {ROOT}/tests/fixtures/llama/model.gguf --api-key one"
    chat["deployments"][0]["ray_actor_options"]["num_cpus"] = 1
    chat["deployments"][0]["autoscaling_config"] |= {"min_replicas": 1, "max_replicas": 2}
    chat["deployments"][0]["autoscaling_config"] |= {"upscale_delay_s": 0, "look_back_period_s": 11}
    whisper = {"flags": f"-m {converted()} --api-prefix /hear"}
    second = {"name": "hear", "route_prefix": "/hear", "args": whisper}
    config["applications"].append(second | {"import_path": chat["import_path"]})
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))

    with only_loopback(), started([sys.executable, "-c", SERVE_RUN, path], tmp_path / "log") as up:
        assert up.http.get("/props", headers={"x-api-key": "wrong"}).status_code == 401
        assert "<html" in up.http.get("/", headers={"accept": "text/html"}).text
        assert up.stream("/v1/chat/completions", messages=HELLO, max_tokens=4)[-1] == "[DONE]"

        eventually(lambda: up.http.get("/hear/health").is_success)
        with session(up, path="/hear/v1/realtime") as client:
            client.update(turn_detection=None)
            client.append(pcm(recorded("americans")))
            client.send("input_audio_buffer.commit")
            client.until("input_audio_buffer.committed")

        with ExitStack() as streams:
            body = {"prompt": "Hi", "stream": True, "n": 64} | ENDLESS
            for _ in range(6):
                streams.enter_context(up.http.stream("POST", "/completion", json=body))
            eventually(lambda: "Upscaling" in (tmp_path / "log").read_text())
        names = all_of(up)
        eventually(lambda: not any(each["running"] for each in replicas(up).values()))
        for name in names:
            prompt = f"The replica {name} has read this. " * 5
            call(up, "/completion", name, prompt=prompt, n_predict=1)
            assert call(up, "/completion", prompt=prompt, n_predict=1).headers[REPLICA] == name
