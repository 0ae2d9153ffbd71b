"""The cache: how much of race.py's `agents` it spares, and what a crowded disk tier costs."""

import argparse
import hashlib
import random
import statistics
import tempfile
import time
from os.path import commonprefix
from pathlib import Path

from race import Json, Server, agents

from stretto.cache.disk.files import key_of
from stretto.cache.disk.index import Entry, Index
from stretto.cache.disk.search import search
from stretto.cache.pieces import Part, Piece
from stretto.cache.tree import page_tokens
from stretto.core.batch import Layout, pages_for

CONVERSATIONS, LENGTH, SHARED = 10_000, 1024, 200
ROOT = hashlib.md5(b"a scope").digest()


class CountingServer(Server):
    """A token has been seen if its text, with all before it, was in a prompt or a reply."""

    def start(self) -> None:
        super().start()
        self.seen: list[str] = [""]
        self.computed = self.new = 0

    def chat(self, messages: list[Json], count: int, temperature: float = 0) -> tuple[str, int]:
        prompt = self.post("/apply-template", messages=messages)["prompt"]
        known = max((commonprefix([prompt, each]) for each in self.seen), key=len)  # noqa: RUF071
        whole, old = (self.post("/tokenize", content=text)["tokens"] for text in (prompt, known))
        reply = self.post(
            "/v1/chat/completions", messages=messages, max_tokens=count, temperature=temperature
        )
        self.seen.append(prompt + (text := reply["choices"][0]["message"]["content"]))
        self.new += len(whole) - len(old)
        self.computed += reply["timings"]["prompt_n"]
        return text, reply["usage"]["completion_tokens"]


def count_tokens(command: str, model: str, rounds: int) -> None:
    for number in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            server = CountingServer(command, ["-m", model, "-c", "8192"], cache)
            server.start()
            agents(server, random.Random(f"0 {number} agents"))
            server.stop()
        excess = server.computed / server.new - 1
        print(f"agents: {server.computed} computed, {server.new} never seen ({excess:+.1%})")


def conversation(number: int) -> list[int]:
    system, own = random.Random(-1), random.Random(number)
    return system.choices(range(49152), k=SHARED) + own.choices(range(49152), k=LENGTH - SHARED)


def crowd(index: Index) -> None:
    """Only the rows: neither a look-up nor a start touches the files."""
    with index.writing():
        for tokens in map(conversation, range(CONVERSATIONS)):
            parent = ROOT
            for page in range(pages_for(LENGTH)):
                piece = Piece(Part.PAGE, page, page_tokens(tokens, page, LENGTH))
                entry = Entry(key_of(parent, Part.PAGE, piece.tokens), parent, piece, 1)
                if not index.has(parent := entry.key):
                    index.reserve(entry, 1, 2**40, "model", "some text " * 12)
                    index.finish(entry)


def measure_crowded(command: str, model: str, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as crowded, tempfile.TemporaryDirectory() as empty:
        crowd(index := Index(Path(crowded)))
        times, rng = [], random.Random(0)
        for _ in range(1000):
            kept = rng.randrange(LENGTH + 1)
            tokens = conversation(rng.randrange(CONVERSATIONS))[:kept] + [49152] * 50
            start = time.perf_counter()
            with index.reading():
                length, _ = search(index, ROOT, tokens, Layout(1))
            times.append((time.perf_counter() - start) * 1000)
            assert length == kept
        median, worst = statistics.median(times), statistics.quantiles(times, n=100)[-1]
        print(f"look-up: {median:.2f} ms, 99th percentile {worst:.2f}")

        def launch(cache: str) -> float:
            server, start = Server(command, ["-m", model], cache), time.perf_counter()
            server.start()
            server.complete([1000, 1001], 1)
            seconds = time.perf_counter() - start
            server.stop()
            return seconds

        longer = statistics.median(launch(crowded) - launch(empty) for _ in range(rounds))
        print(f"start to first token: {longer:+.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["agents", "crowded"])
    parser.add_argument("model")
    parser.add_argument("--server", default="stretto serve")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    measure = count_tokens if args.measure == "agents" else measure_crowded
    measure(args.server, args.model, args.rounds)


if __name__ == "__main__":
    main()
