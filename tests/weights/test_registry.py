"""`--docker-repo`, against a stand-in on loopback that wants a token, as Docker Hub does."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stretto.cli.flags.parser import parse
from stretto.cli.loading import model_path
from stretto.core.errors import ModelError
from stretto.weights.inventory import own_models
from stretto.weights.registry import Reference

WEIGHTS = b"GGUF tiny"
DIGEST = f"sha256:{hashlib.sha256(WEIGHTS).hexdigest()}"
LICENCE = {"mediaType": "application/vnd.docker.ai.license", "digest": f"sha256:{'0' * 64}"}
GGUF = {"mediaType": "application/vnd.docker.ai.gguf.v3", "digest": DIGEST}
FILES = {
    "/v2/ai/tiny/manifests/q4": json.dumps({"layers": [LICENCE, GGUF]}).encode(),
    f"/v2/ai/tiny/blobs/{DIGEST}": WEIGHTS,
    "/v2/ai/damaged/manifests/latest": json.dumps({"layers": [GGUF]}).encode(),
    f"/v2/ai/damaged/blobs/{DIGEST}": b"GGUF tinY",
    "/v2/ai/image/manifests/latest": json.dumps({"layers": [LICENCE, 7]}).encode(),
    "/v2/ai/page/manifests/latest": b"<html>",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/token?service=stand-in":
            status, body = 200, b'{"token": "plum"}'
        elif self.headers["Authorization"] != "Bearer plum":
            status, body = 401, b""
        else:
            status, body = 200 if self.path in FILES else 404, FILES.get(self.path, b"")
        realm = f"http://{self.headers['Host']}/token"
        self.send_response(status)
        self.send_header("WWW-Authenticate", f'Bearer realm="{realm}",service="stand-in"')
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def pull(tmp_path, monkeypatch):
    monkeypatch.setenv("STRETTO_CACHE", str(tmp_path))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        yield lambda name, *more: model_path(parse(["serve", "-dr", f"{host}/{name}", *more], {}))
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "url", "tag"),
    [
        ("gemma3", "https://registry-1.docker.io/v2/ai/gemma3", "latest"),
        ("qwen2.5:7B-Q4_0", "https://registry-1.docker.io/v2/ai/qwen2.5", "7B-Q4_0"),
        ("docker.io/maker/tiny:1", "https://registry-1.docker.io/v2/maker/tiny", "1"),
        ("models.example:5000/tiny", "https://models.example:5000/v2/tiny", "latest"),
    ],
)
def test_names_are_read_as_by_docker(name, url, tag):
    assert Reference.parse(name) == (url, tag)


def test_a_model_is_fetched_once(pull):
    with pytest.raises(ModelError, match="without --offline"):
        pull("ai/tiny:q4", "--offline")
    assert (path := pull("ai/tiny:q4")).read_bytes() == WEIGHTS
    assert [pull("ai/tiny:q4", "--offline")] == own_models() == [path]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("ai/absent", "answers 404"),
        ("ai/damaged", "checksum"),
        ("ai/image", "holds no GGUF"),
        ("ai/page", "cannot look up"),
        ("ai/../tiny", "not a Docker model"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_no_file(pull, name, cause, tmp_path):
    with pytest.raises(ModelError, match=cause):
        pull(name)
    assert not any(path.is_file() for path in tmp_path.rglob("*"))
