"""The real command, in a process of its own, on a free loopback port."""

import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import openai

STRETTO = [sys.executable, "-m", "stretto"]


def run_stretto(*arguments, **options):
    command = [*STRETTO, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    http: httpx.Client
    openai: openai.OpenAI
    log: list[str]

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
            with httpx.Client(base_url=ready[1], timeout=120, trust_env=False) as http:
                transport = openai.DefaultHttpxClient(trust_env=False)
                client = openai.OpenAI(
                    base_url=f"{ready[1]}/v1", api_key="none", max_retries=0, http_client=transport
                )
                yield Server(process, ready[1], http, client, log)
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
        reader.join()
    assert "Traceback" not in "".join(log), "".join(log)
