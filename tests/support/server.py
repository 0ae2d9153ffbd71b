"""The real command, in a process of its own, on a free loopback port."""

import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import anthropic
import httpx
import openai

STRETTO = [sys.executable, "-m", "stretto"]


def run_stretto(*arguments, **options):
    command = [*STRETTO, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def self_signed(folder):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    more = "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate
    subprocess.run([*command.split(), *more], check=True, capture_output=True)
    return key, certificate


@dataclass
class Server:
    url: str
    http: httpx.Client
    openai: openai.OpenAI
    anthropic: anthropic.Anthropic
    process: subprocess.Popen | None = None
    log: list[str] | None = None

    @property
    def lenient_openai(self):
        """For where the SDK's types reject what OpenAI sends too: base64, and null reasons."""
        client = self.openai.copy()
        client._strict_response_validation = False
        return client

    def post(self, route, **body):
        response = self.http.post(route, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def stream(self, route, **body):
        """The data of each event."""
        with self.http.stream("POST", route, json=body | {"stream": True}) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            lines = [line[6:] for line in response.iter_lines() if line.startswith("data: ")]
        return [line if line == "[DONE]" else json.loads(line) for line in lines]


@contextmanager
def connected(url, key="none"):
    """The SDKs are strict: a reply that does not fit their types is an error."""
    options = {"api_key": key, "max_retries": 0, "_strict_response_validation": True}
    with httpx.Client(base_url=url, timeout=120, trust_env=False) as http:
        clients = (
            kind(base_url=base, http_client=sdk.DefaultHttpxClient(trust_env=False), **options)
            for sdk, kind, base in [
                (openai, openai.OpenAI, f"{url}/v1"),
                (anthropic, anthropic.Anthropic, url),
            ]
        )
        yield Server(url, http, *clients)


@contextmanager
def serving(*flags):
    command = [*STRETTO, "serve", "--port", "0", *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        log = []
        reader = threading.Thread(target=lambda: log.extend(process.stderr))
        try:
            for line in process.stderr:
                log.append(line)
                if ready := re.search(r"listening on (\S+)", line):
                    break
            else:
                raise RuntimeError("".join(log))
            reader.start()
            with connected(ready[1]) as server:
                server.process, server.log = process, log
                yield server
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
        reader.join()
    assert "Traceback" not in "".join(log), "".join(log)
