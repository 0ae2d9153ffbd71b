"""Callers that leave, keys, origins, and the life of the process."""

import http.client
import json
import signal
import time
from contextlib import closing, contextmanager

import psutil
import pytest
from support.models import TINY
from support.server import serving

# Hours of work, so a later request is answered only if this one has been dropped.
ENDLESS = {"prompt": [7] * 40, "ignore_eos": True}
ONE_SLOT = ("-m", TINY, "-np", 1, "-c", 500_000, "-t", 2)


@pytest.fixture(scope="module")
def one_slot():
    with serving(*ONE_SLOT) as server:
        yield server


@contextmanager
def pending(server, **fields):
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)) as c:
        c.request("POST", "/completion", json.dumps(ENDLESS | fields))
        yield c


@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_that_leaves_frees_its_slot_and_its_place_in_the_queue(one_slot, stream):
    with pending(one_slot, stream=stream), pending(one_slot, stream=stream):
        time.sleep(0.3)
    assert one_slot.post("/completion", prompt="a", n_predict=1)["tokens_predicted"] == 1


def test_a_queued_stream_gets_pings(one_slot):
    with pending(one_slot, stream=True) as first, first.getresponse() as running:
        running.readline()
        with pending(one_slot, stream=True, sse_ping_interval=0.1) as second:
            assert second.getresponse().readline() == b":\n"


def test_idle_threads_are_all_asleep(one_slot):
    one_slot.post("/completion", prompt="a", n_predict=4)
    time.sleep(0.2)
    threads = [psutil.Process(t.id) for t in psutil.Process(one_slot.process.pid).threads()]
    for thread in threads:  # a busy machine may need a moment to let them fall asleep
        assert any(thread.status() == "sleeping" or time.sleep(0.03) for _ in range(20))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_a_signal_ends_streams_with_an_error_and_then_the_process(number, status):
    with serving(*ONE_SLOT) as server, pending(server, stream=True) as connection:
        response = connection.getresponse()
        response.readline()
        server.process.send_signal(number)
        assert b'"unavailable_error"' in response.read().strip().splitlines()[-1]
        assert server.process.wait(30) == status


def test_each_key_opens_the_server_and_has_its_own_prefixes():
    with serving("-m", TINY, "--api-key", "plum,pear") as server:

        def ask(headers):
            return server.http.post("/completion", json=ENDLESS | {"n_predict": 1}, headers=headers)

        assert ask({}).status_code == ask({"Authorization": "Bearer fig"}).status_code == 401
        assert server.http.get("/props").status_code == 401
        assert server.http.get("/health").json() == {"status": "ok"}
        keys = [{"Authorization": "Bearer plum"}, {"X-Api-Key": "pear"}, {"X-Api-Key": "plum"}]
        assert [ask(key).json()["timings"]["cache_n"] for key in keys] == [0, 0, 39]


@pytest.mark.parametrize(
    ("headers", "flag"),
    [
        ({"Origin": "http://page.test"}, "--cors-origins"),
        ({"Host": "box.test:80"}, "--allowed-hosts"),
    ],
)
def test_foreign_pages_and_host_names_are_refused_by_default(server, headers, flag):
    response = server.http.get("/props", headers=headers)
    assert response.status_code == 403
    assert flag in response.json()["error"]["message"]


def test_local_names_and_the_own_origin_pass(server):
    for headers in {"Host": "localhost:1"}, {"Host": "[::1]:1"}, {"Origin": server.url}:
        assert server.http.get("/props", headers=headers).status_code == 200


def test_flags_admit_pages_and_host_names():
    flags = "--cors-origins", "http://page.test", "--allowed-hosts", "box.test"
    with serving("-m", TINY, *flags) as server:
        headers = {"Origin": "http://page.test", "Host": "BOX.test:80"}
        preflight = headers | {"Access-Control-Request-Method": "POST"}
        for response in (
            server.http.options("/completion", headers=preflight),
            server.http.get("/props", headers=headers),
        ):
            assert response.status_code == 200
            assert response.headers["access-control-allow-origin"] == "http://page.test"
