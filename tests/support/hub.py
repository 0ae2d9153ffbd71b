"""A stand-in for the Hugging Face Hub, on loopback."""

import hashlib
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from support.models import FIXTURE

COMMIT = "1" * 40
QUANTS = [
    "mmproj-tiny-Q4_K_M.gguf",
    "tiny-Q4_K_M.gguf",
    "tiny-Q6_K_L.gguf",
    "tiny-Q6_K.gguf",
    "tiny.bf16.gguf",
    "tiny.f16.gguf",
    "Q8_0/tiny-Q8_0-00001-of-00002.gguf",
    "Q8_0/tiny-Q8_0-00002-of-00002.gguf",
]
REPOSITORIES = {
    "maker/quants": {name: name.encode() for name in QUANTS},
    "maker/lone": {"lone-Q5_K_M.gguf": b"lone"},
    "maker/checkpoint": {path.name: path.read_bytes() for path in (FIXTURE / "hf").iterdir()},
    "maker/voices": {
        name: name.encode()
        for voice in ("en/en_US-ann-low", "de/de_DE-jo-high")
        for name in (f"{voice}.onnx", f"{voice}.onnx.json")
    },
    "maker/empty": {"README.md": b"soon"},
    "maker/pickle": {"config.json": b"{}", "pytorch_model.bin": b""},
    "maker/strange": {"config.json": b'{"model_type": "strange"}', "model.safetensors": b""},
    "maker/private": {"private.gguf": b"GGUF private"},
    "maker/plain": {f"big-0000{part}-of-00002.gguf": b"GGUF %d" % part for part in (1, 2)},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(path := unquote(urlsplit(self.path).path))
        repository, _, name = path.removeprefix("/api/models")[1:].partition("/resolve/main/")
        files, status, headers, body = REPOSITORIES.get(repository), 200, {}, b"{}"
        self.server.tokens.append(token := self.headers["Authorization"])
        if self.server.down:
            status = 500
        elif files is None or (repository == "maker/private" and token != "Bearer plum"):
            gated = repository == "maker/gated"
            status, headers = 401, {"X-Error-Code": "GatedRepo" if gated else "RepoNotFound"}
        elif name:
            body = files[name]
            headers = {"ETag": f'"{hashlib.sha256(body).hexdigest()}"', "X-Repo-Commit": COMMIT}
        else:
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": repository, "sha": COMMIT, "siblings": siblings}).encode()
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body) + ("cut" in self.path)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.send_body(name, body)

    def send_body(self, name, body):
        with suppress(ConnectionError):
            if gate := self.server.held.get(name):
                self.wfile.write(body[: len(body) // 2])
                self.server.begun.add(name)
                gate.wait()
            self.wfile.write(body[len(body) // 2 :] if gate else body)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *arguments):
        pass


@contextmanager
def stand_in():
    """A file in `held` stops halfway, and joins `begun`, until its event is set."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.tokens, server.down = [], [], False
        server.held, server.begun = {}, set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        for gate in server.held.values():
            gate.set()
        server.shutdown()
