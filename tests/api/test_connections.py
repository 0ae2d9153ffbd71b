"""Callers that leave, keys, origins, ways to listen, and the life of the process."""

import asyncio
import gc
import http.client
import json
import shutil
import signal
import socket
import ssl
import struct
import time
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from support.models import TINY
from support.server import self_signed, serving
from support.waiting import until
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stretto.api.guard import Access
from stretto.api.listener import listening
from stretto.api.server import HttpServer
from stretto.api.site import Site
from stretto.core.errors import StrettoError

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


def test_a_connection_that_is_reset_between_requests_is_not_kept_in_memory():
    def kept():
        gc.collect()
        return sum(HttpToolsProtocol in type(each).__mro__ for each in gc.get_objects())

    with (
        listening(["127.0.0.1"], 0, False) as listeners,
        HttpServer(listeners, Access(), Site(), None),
    ):
        before = kept()
        with closing(http.client.HTTPConnection(*listeners[0].getsockname())) as link:
            link.request("GET", "/health")
            link.getresponse().read()
            assert kept() == before + 1
            link.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        until(lambda: kept() == before)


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


def await_refusal(server):
    for _ in range(600):
        try:
            socket.create_connection(("127.0.0.1", urlsplit(server.url).port)).close()
        except ConnectionError:
            return
        time.sleep(0.05)
    raise AssertionError("it still accepts connections")


@pytest.mark.parametrize(
    ("signals", "status"), [([signal.SIGTERM, signal.SIGTERM], 0), ([signal.SIGINT], 130)]
)
def test_ctrl_c_or_a_second_signal_ends_streams_with_an_error(signals, status):
    with serving(*ONE_SLOT) as server, pending(server, stream=True) as connection:
        response = connection.getresponse()
        response.readline()
        for number in signals:
            server.process.send_signal(number)
            await_refusal(server)
        assert b'"unavailable_error"' in response.read().strip().splitlines()[-1]
        assert server.process.wait(30) == status


def test_sigterm_lets_open_requests_finish():
    with serving(*ONE_SLOT) as server, pending(server, stream=True) as first:
        running = first.getresponse()
        running.readline()
        with pending(server, stream=True, n_predict=5, sse_ping_interval=0.1) as second:
            queued = second.getresponse()
            server.process.terminate()
            await_refusal(server)
            running.close()
            first.close()
            last = json.loads(queued.read().strip().splitlines()[-1].removeprefix(b"data: "))
        assert last["tokens_predicted"] == 5
        assert server.process.wait(30) == 0


def test_each_key_opens_the_server_and_has_its_own_prefixes():
    with serving("-m", TINY, "--api-key", "plum,pear") as server:

        def ask(headers):
            return server.http.post("/completion", json=ENDLESS | {"n_predict": 1}, headers=headers)

        assert ask({}).status_code == ask({"Authorization": "Bearer fig"}).status_code == 401
        assert server.http.get("/props").status_code == 401
        assert server.http.get("/health").json() == {"status": "ok"}
        for route, status in ("/models", 200), ("/v1/models", 200), ("/v1/models/any", 401):
            assert server.http.get(route).status_code == status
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


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "public/guide").mkdir(parents=True)
    (folder / "public/index.html").write_text("<p>home")
    (folder / "public/guide/index.html").write_text("<p>guide")
    (folder / "keys").write_text("plum\r\npear", encoding="utf-16")
    return folder


@pytest.fixture(scope="module")
def site(folder):
    flags = "--api-prefix", "/llm/", "--path", folder / "public", "--api-key-file", folder / "keys"
    flags += "--cors-origins", "http://page.test/,localhost", "-to", 1, "--log-file", folder / "log"
    with serving("-m", TINY, "-t", 1, "-v", *flags) as server:
        yield server


KEY = {"Authorization": "Bearer pear"}


def test_a_prefix_moves_every_route_and_health_needs_no_key(site):
    assert site.url.endswith("/llm")
    assert site.http.get("/health").status_code == 200
    assert site.http.get("/props").status_code == 401
    assert site.http.post("/tokenize", json={"content": "a"}, headers=KEY).json()["tokens"]
    for outside in "/props", "/llmprops":
        response = site.http.get(site.url.removesuffix("/llm") + outside, headers=KEY)
        assert response.status_code == 404
        assert "--api-prefix" in response.text


def test_static_files_need_no_key_and_stay_in_their_folder(site):
    assert site.http.get("/").text == "<p>home"
    assert site.http.get("/guide", follow_redirects=True).text == "<p>guide"
    assert site.http.get("/", headers={"Origin": "http://other.test"}).status_code == 403
    for path in "/absent", "/%2e%2e/keys", "/%00", "/" + "x" * 5000:
        assert site.http.get(path, headers=KEY).status_code == 404


@pytest.mark.parametrize("origin", ["http://page.test", "http://localhost:5173", "https://[::1]"])
def test_named_and_local_pages_may_call(site, origin):
    asking = {"Origin": origin, "Access-Control-Request-Headers": "authorization"}
    preflight = site.http.options("/props", headers=asking)
    assert (preflight.status_code, preflight.text) == (200, "")
    assert preflight.headers["access-control-allow-methods"] == "GET, POST, DELETE, OPTIONS"
    assert preflight.headers["access-control-allow-headers"] == "authorization"
    for response in preflight, site.http.get("/props", headers={"Origin": origin} | KEY):
        assert response.status_code == 200
        assert response.headers["access-control-allow-origin"] == origin


@pytest.mark.parametrize("origin", ["http://localhost.page.test", "null", "https://page.test"])
def test_other_pages_may_not(site, origin):
    response = site.http.options("/props", headers={"Origin": origin})
    assert response.status_code == 403
    assert "--cors-origins" in response.text
    assert "access-control-allow-origin" not in response.headers


def test_a_body_that_stalls_times_out(site):
    with closing(http.client.HTTPConnection(urlsplit(site.url).netloc, timeout=60)) as connection:
        connection.request("POST", "/llm/completion", "{", {"Content-Length": "9"} | KEY)
        response = connection.getresponse()
        assert response.status == 408
        assert b"--timeout" in response.read()


def test_a_caller_that_stops_reading_is_dropped(caplog):
    async def reply(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": []})
        raise AssertionError("the reply went on")

    app = Site(timeout=0.01).around(reply, Access())
    scope = {"type": "http", "method": "POST", "path": "/", "headers": []}
    asyncio.run(app(scope, None, lambda _: asyncio.Event().wait()))
    assert "--timeout" in caplog.text


def test_the_log_has_a_line_for_each_request_and_no_key(site, folder):
    site.http.get("/v1/models?key=pear", headers=KEY)
    site.http.get("/health")
    log = (folder / "log").read_text()
    assert "GET /llm/v1/models 200 in " in log
    assert "pear" not in log


def test_several_hosts_and_a_unix_socket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    with socket.socket(socket.AF_UNIX) as crashed:
        crashed.bind("llm.sock")
    flags = "--host", "127.0.0.1,llm.sock", "--allowed-hosts", "box.test"
    with serving("-m", TINY, "-t", 1, *flags) as server:
        assert server.http.get("/props", headers={"Host": "BOX.test:80"}).status_code == 200
        with httpx.Client(transport=httpx.HTTPTransport(uds="llm.sock"), trust_env=False) as local:
            assert local.get("http://localhost/health").status_code == 200
        with pytest.raises(StrettoError, match="in use"), listening(["llm.sock"], 0, False):
            pass
    assert not (tmp_path / "llm.sock").exists()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls(tmp_path):
    key, certificate = self_signed(tmp_path)
    trusting = ssl.create_default_context(cafile=certificate)
    flags = "--ssl-key-file", key, "--ssl-cert-file", certificate
    with serving("-m", TINY, "-t", 1, *flags) as server:
        assert server.url.startswith("https://")
        with httpx.Client(base_url=server.url, verify=trusting, trust_env=False) as client:
            reply = client.post("/completion", json=ENDLESS | {"n_predict": 2})
            assert reply.json()["tokens_predicted"] == 2
