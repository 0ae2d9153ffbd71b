#!/usr/bin/env python3
"""Check that the work outside the model grows no faster than the input.

    scaling.py
    scaling.py --template Qwen3.jinja messages

Each dialect gets a request of the usual size, and one that is ten times as large in one respect.
The server is real but for its back end, which replays a reply and whose time is left out. So what
counts is HTTP, parsing, repair, the template, tokenizing, grammars, admission, the step loop, and
reading and writing the reply. Every request is new to every cache.

Time is CPU time, the least of some rounds, and so holds on a busy machine. Memory is the peak of
Python's heap, or that of the resident set if it rose by more. The exit status is 1 if either grows
faster than the input. Needs Linux with glibc.
"""

from __future__ import annotations

import argparse
import ctypes
import gc
import inspect
import json
import random
import re
import sys
import time
import tracemalloc
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from dialects import DIALECTS, Conversation, Json, Said

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.scripted import call, scripted_server

from stretto.chat.turn import Chat
from stretto.core.serving import ChatSettings

FACTOR = 10
NOISE = 1.15  # what is linear measures within this of the input's growth


class Size(NamedTuple):
    """Each is the least that exercises it, so that it does not dilute the one that grows."""

    prompt: int = 100  # characters
    messages: int = 0
    tools: int = 1
    reply: int = 20  # characters


USUAL = Size(prompt=30_000, messages=40, tools=20, reply=500)  # of a coding agent


class Case(NamedTuple):
    body: bytes
    reply: str


class Cost(NamedTuple):
    seconds: float
    memory: int


@cache
def lines_of_code() -> list[str]:
    return inspect.getsource(argparse).splitlines(keepends=True)


def text(rng: random.Random, size: int) -> str:
    return "".join(rng.choices(lines_of_code(), k=size // 10 + 9))[:size]


def tool(rng: random.Random, name: str) -> Json:
    edit = {"line": {"type": "integer", "maximum": rng.randrange(10**6)}, "to": {"type": "string"}}
    properties = {
        "text": {"type": "string", "description": text(rng, 60)},
        "mode": {"enum": [f"mode_{rng.randrange(10**6)}" for _ in range(3)]},
        f"{name}_edits": {"type": "array", "items": {"type": "object", "properties": edit}},
    }
    parameters = {"type": "object", "properties": properties, "required": ["text"]}
    return {"name": name, "description": text(rng, 200), "parameters": parameters}


def case(rng: random.Random, dialect: str, size: Size) -> Case:
    """An agent's history. The reply is an answer and a call."""
    tools = [tool(rng, f"tool_{rng.getrandbits(32):08x}") for _ in range(size.tools)]
    talk = Conversation(f"You are agent {rng.getrandbits(64)}.", tools=tools)
    for _ in range(size.messages // 4):
        used = rng.choice(tools)["name"], {"text": text(rng, 60)}
        talk.messages += [
            Said("user", text(rng, 100)),
            Said("assistant", text(rng, 60), call=used, result=text(rng, 400)),
            Said("assistant", text(rng, 100)),
        ]
    talk.messages.append(Said("user", text(rng, size.prompt)))
    answer, argument = (re.sub("[^ -~\n]|[`/]", "", text(rng, size.reply // 2)) for _ in range(2))
    reply = f"{answer}\n{call(tools[-1]['name'], json.dumps({'text': argument}))}"
    body = DIALECTS[dialect].body(talk) | {"stream": True, "max_tokens": 10**5, "temperature": 0}
    return Case(json.dumps(body).encode(), reply)


class Bench:
    def __init__(self, server: Any) -> None:
        self._server, self._model_seconds = server, 0.0
        for name in "run", "logits":
            setattr(server.backend, name, self._timed(getattr(server.backend, name)))

    def cost(self, dialect: str, size: Size, rounds: int, rng: random.Random) -> Cost:
        route = DIALECTS[dialect].route
        *timed, resident, traced = (case(rng, dialect, size) for _ in range(rounds + 2))
        seconds = min(self._seconds(route, each) for each in timed)
        memory = max(self._resident(route, resident), self._heap(route, traced))
        return Cost(seconds, memory)

    def _seconds(self, route: str, given: Case) -> float:
        """The client is this thread."""
        gc.collect()
        start = time.process_time() - time.thread_time() - self._model_seconds
        self._send(route, given)
        return time.process_time() - time.thread_time() - self._model_seconds - start

    def _heap(self, route: str, given: Case) -> int:
        tracemalloc.start()
        self._send(route, given)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    def _resident(self, route: str, given: Case) -> int:
        """For the tokenizer and the grammars, which have heaps of their own."""
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _peak_resident()
        self._send(route, given)
        return _peak_resident() - before

    def _send(self, route: str, given: Case) -> None:
        self._server.backend.script = lambda prompt: given.reply
        with self._server.http.stream("POST", route, content=given.body) as response:
            for line in response.iter_lines():
                if response.status_code != 200 or re.search(r'"error":\{', line):
                    sys.exit(f"{route}: {line[:500]}")

    def _timed(self, work: Any) -> Any:
        def timed(*arguments: Any) -> Any:
            start = time.thread_time()
            result = work(*arguments)
            self._model_seconds += time.thread_time() - start
            return result

        return timed


def _peak_resident() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("respects", nargs="*", help=f"of {', '.join(Size._fields)}; by default all")
    parser.add_argument("--dialects", nargs="+", choices=DIALECTS, default=[*DIALECTS])
    parser.add_argument("--template", type=Path, help="a Jinja file; by default ChatML with tools")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := {*args.respects} - {*Size._fields}:
        parser.error(f"{unknown.pop()!r} is not one of {', '.join(Size._fields)}")

    has_failed, rng = False, random.Random(0)
    print(f"{'':22}{'CPU ms':>16}{'':7}{'MiB':>14}")
    with scripted_server() as server:
        service, bench = server.service, Bench(server)
        if args.template:
            settings = ChatSettings(args.template.read_text())
            service.chat = Chat(service.model, service.prompts, settings)
        for respect, dialect in product(args.respects or Size._fields, args.dialects):
            usual, large = (
                bench.cost(dialect, Size(**{respect: count}), args.rounds, rng)
                for count in (getattr(USUAL, respect), FACTOR * getattr(USUAL, respect))
            )
            growth = Cost(*(after / before for before, after in zip(usual, large, strict=True)))
            is_linear = max(growth) <= FACTOR * NOISE
            has_failed |= not is_linear
            print(
                f"{respect:10}{dialect:12}"
                f"{usual.seconds * 1000:8.1f}{large.seconds * 1000:8.1f}{growth.seconds:6.1f}x"
                f"{usual.memory / 2**20:7.1f}{large.memory / 2**20:7.1f}{growth.memory:6.1f}x"
                f"{'' if is_linear else '  FAIL'}",
                flush=True,
            )
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
