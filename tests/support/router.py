"""Looking at a router from outside."""

import json
from contextlib import contextmanager, suppress

import psutil

QUICK = "-t", 1, "--spec-type", "none"
ENDLESS = {"max_tokens": 60_000, "ignore_eos": True, "stream": True}


def statuses(server):
    return {
        each["id"]: each["status"]["value"] for each in server.http.get("/models").json()["data"]
    }


def process_of(server, name):
    for child in psutil.Process(server.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            if name in child.cmdline():
                return child
    return None


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def watching(server):
    """The events of /models/sse from now on."""
    with server.http.stream("GET", "/models/sse") as response:
        lines = response.iter_lines()
        next(lines)
        yield (json.loads(line[6:]) for line in lines if line.startswith("data: "))


@contextmanager
def endless(server, model, route="/completion", **body):
    """The lines of a reply that has begun, and that goes on until it is left."""
    body = (body or {"prompt": "Once"}) | ENDLESS | {"model": model}
    with server.http.stream("POST", route, json=body) as response:
        assert response.status_code == 200, response.read()
        lines = (line for line in response.iter_lines() if line.startswith("data: "))
        next(lines)
        yield lines
