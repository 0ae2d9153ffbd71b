#!/usr/bin/env python3
"""Keep a server under mixed load on loopback, and check that nothing wears out.

    soak.py --minutes 30
    soak.py --minutes 30 -hf HuggingFaceTB/SmolVLM-256M-Instruct --image-max-tokens 64 -cram 96

The clients mix all dialects, tools, grammars, bans, images and talks of several turns. Some leave
at any moment, and some read slowly. The cache is so small that requests are preempted and prefixes
come back from disk. Then a fresh server, with no cache and no drafts, is asked each seeded request
alone, and every event must be the same.

Other flags go to the server. Without a model among them, it serves a tiny random one of the
tests', which answers thousands of requests a minute. The exit status is 1 if a check fails.
"""

from __future__ import annotations

import argparse
import random
import re
import shlex
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from race import Server
from soak_client import MANNERS, Client, FaultError, Reply
from soak_talks import Ask, talk

CRAMPED = "-c 4096 -np 24 --cache-ram 1 --cache-disk 64 --metrics"
ALONE = "-np 1 --cache-ram 0 --cache-disk 0 --spec-type none"
SEEDED_SHARE = 0.7  # the other talks are new each time, so that no memo can stop growing unseen
MOST_GROWTH = 0.02  # of memory, between the halves of the time after the warm-up
WARM_UP = 1 / 3
SAMPLE_SECONDS = 2

Turn = tuple[int, int]  # a talk's number, and the count of replies before
Heard = tuple[tuple[int, ...], bool]  # the fingerprints of a reply's events, and if that is all
Check = tuple[bool, str]


class Sample(NamedTuple):
    mebibytes: float
    threads: int
    descriptors: int


class Load:
    """The clients, and what they have seen."""

    def __init__(self, port: int, args: argparse.Namespace) -> None:
        self._port, self._args, self._lock = port, args, threading.Lock()
        self.is_over = False
        self.counts, self.faults = Counter[str](), list[str]()
        self.heard: defaultdict[Turn, Counter[Heard]] = defaultdict(Counter)
        self.slowest = 0.0

    def run_client(self, index: int) -> None:
        rng = random.Random(f"{self._args.seed} {index}")
        with closing(Client(self._port, self._args.patience, rng)) as client:
            while not self.is_over:
                is_seeded = rng.random() < SEEDED_SHARE
                number = rng.randrange(self._args.talks) if is_seeded else rng.getrandbits(62)
                self._talk(client, rng, number, is_seeded)

    def _talk(self, client: Client, rng: random.Random, number: int, is_seeded: bool) -> None:
        script, turn = talk(number, is_seeded=is_seeded), 0
        ask = next(script)
        with suppress(StopIteration):
            while not self.is_over:
                [manner], start = rng.choices([*MANNERS], [*MANNERS.values()]), time.monotonic()
                try:
                    reply = client.ask(ask.route, ask.body, manner)
                except FaultError as fault:
                    self.faults.append(f"talk {number}, turn {turn}, {ask.route}: {fault}")
                    return
                self._note(ask, manner, time.monotonic() - start)
                if is_seeded and reply.events:
                    self._hear((number, turn), reply)
                if reply.is_whole:
                    ask, turn = script.send(reply.events), turn + 1
                elif rng.random() < 0.5:  # the others try again
                    return

    def _note(self, ask: Ask, manner: str, seconds: float) -> None:
        with self._lock:
            self.counts.update(["requests", manner, *ask.traits])
            self.slowest = max(self.slowest, seconds)

    def _hear(self, turn: Turn, reply: Reply) -> None:
        heard = reply.fingerprints(), reply.is_whole
        with self._lock:
            self.heard[turn][heard] += 1


@contextmanager
def serving(flags: list[str]) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as cache:
        server = Server(f"{shlex.quote(sys.executable)} -m stretto serve", flags, cache)
        server.start()
        try:
            yield server
        finally:
            server.stop()


def fixture_flags(name: str) -> list[str]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support import vision
    from support.scripted import TEMPLATE

    model, projector = str(vision.language(name)), str(vision.projector(name))
    return ["-m", model, "--mmproj", projector, "--chat-template", TEMPLATE]


def sample(server: Server) -> Sample:
    """Without the pages of files: the system takes those back, which could hide a leak."""
    process = psutil.Process(server.process.pid)
    memory = process.memory_info()
    own = memory.rss - getattr(memory, "shared", 0)
    return Sample(own / 2**20, process.num_threads(), process.num_fds())


def metrics(server: Server) -> dict[str, float]:
    found = re.findall(r"^llamacpp:(\S+) (\S+)$", server.http.get("/metrics").text, re.M)
    return {name: float(value) for name, value in found}


def soon(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return is_met


def apply_load(server: Server, load: Load, args: argparse.Namespace) -> list[Sample]:
    samples, start, minute = list[Sample](), time.monotonic(), 1
    with ThreadPoolExecutor(args.clients) as pool:
        clients = [pool.submit(load.run_client, index) for index in range(args.clients)]
        try:
            while not wait(clients, SAMPLE_SECONDS).done and server.process.poll() is None:
                samples.append(now := sample(server))
                minutes, count = (time.monotonic() - start) / 60, load.counts["requests"]
                if minutes >= minute:
                    state = "{:.1f} MiB, {} threads, {} descriptors".format(*now)
                    print(f"{minute:3} min: {count} requests, {len(load.faults)} faults, {state}")
                    minute += 1
                if count >= args.requests if args.requests else minutes >= args.minutes:
                    break
                if len(load.faults) > 1000:
                    break
        finally:
            load.is_over = True
    for client in clients:
        client.result()
    return samples


def check_replies(server: Server, load: Load) -> Iterator[Check]:
    faults = "".join(f"\n      {fault}" for fault in load.faults[:10])
    yield (
        not faults,
        f"{len(load.faults)} errors or hangs; the slowest took {load.slowest:.1f} s{faults}",
    )
    log = Path(server.cache, "server.log").read_text()
    _, failure, rest = log.partition("Traceback")
    yield not failure, f"{log.count('Traceback')} tracebacks in the log{rest[:3000]}"
    if (status := server.process.poll()) is not None:
        yield False, f"the server ended with status {status}: {log[-1000:]}"


def check_rest(server: Server, fresh: Sample, patience: float) -> Iterator[Check]:
    """Once all clients have left."""
    busy = "requests_processing", "requests_deferred"
    soon(lambda: not any(map(metrics(server).get, busy)), patience)
    found = metrics(server)
    left, held = sum(found[name] for name in busy), found["kv_cache_held_tokens"]
    yield not left, f"{left:.0f} requests are left in the engine"
    yield not held, f"{held:.0f} positions are in pages that are neither free nor evictable"
    preempted = found["requests_preempted_total"]
    yield preempted > 0, f"{preempted:.0f} preemptions for want of pages"
    ram, disk, computed = (
        found[f'prompt_tokens_by_tier_total{{tier="{tier}"}}']
        for tier in ("ram", "disk", "computed")
    )
    tiers = f"{ram:.0f} from memory, {disk:.0f} from disk after eviction, {computed:.0f} computed"
    yield ram > 0 and disk > 0, f"prompt tokens: {tiers}"
    process = psutil.Process(server.process.pid)
    soon(lambda: len(process.net_connections()) <= 2, patience)  # its listener, and this script
    others = len(process.net_connections()) - 2
    counts = f"{sample(server).descriptors} descriptors, {fresh.descriptors} at the start"
    yield others <= 0, f"{others} clients' connections are left open; {counts}"


def check_flatness(samples: list[Sample], clients: int) -> Iterator[Check]:
    """Medians, since all three move with the requests of the moment."""
    warm = samples[int(len(samples) * WARM_UP) :]
    halves = warm[: len(warm) // 2], warm[len(warm) // 2 :]
    before, after = (Sample(*map(statistics.median, zip(*half, strict=True))) for half in halves)
    slack = Sample(before.mebibytes * MOST_GROWTH, 4, clients // 8)
    for name, first, last, most in zip(Sample._fields, before, after, slack, strict=True):
        yield last - first <= most, f"{name} after the warm-up: {first:.1f}, then {last:.1f}"


def check_alone(server: Server, load: Load, patience: float) -> Iterator[Check]:
    """Of a stream that was left, the events that had come."""
    compared, wrong = 0, list[str]()
    with closing(Client(server.http.base_url.port, patience, random.Random(0))) as client:
        for number in sorted({number for number, _ in load.heard}):
            script, events, turn = talk(number, is_seeded=True), None, 0
            while heard := load.heard.get((number, turn)):
                ask = script.send(events)
                reply = client.ask(ask.route, ask.body | {"cache_prompt": False})
                events, alone = reply.events, reply.fingerprints()
                for (prints, is_whole), count in heard.items():
                    compared += count
                    if prints != (alone if is_whole else alone[: len(prints)]):
                        wrong += [f"talk {number}, turn {turn}: {', '.join(ask.traits)}"] * count
                turn += 1
    listed = "".join(f"\n      {each}" for each in [*dict.fromkeys(wrong)][:10])
    counts = f"{len(wrong)} of {compared} seeded replies, to {len(load.heard)} requests,"
    yield compared > 0 and not wrong, f"{counts} differ from the one given alone{listed}"


def soak(args: argparse.Namespace, flags: list[str]) -> Iterator[Check]:
    with serving([*CRAMPED.split(), *flags]) as server:
        load, fresh = Load(server.http.base_url.port, args), sample(server)
        samples = apply_load(server, load, args)
        print(", ".join(f"{count} {name}" for name, count in load.counts.most_common()))
        yield from check_replies(server, load)
        if server.process.poll() is not None:
            return
        yield from check_rest(server, fresh, args.patience)
        if not args.requests:
            yield from check_flatness(samples, args.clients)
    with serving([*CRAMPED.split(), *flags, *ALONE.split()]) as server:
        yield from check_alone(server, load, args.patience)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,  # -h would take -hf
        allow_abbrev=False,
    )
    parser.add_argument("--help", action="help")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--requests", type=int, help="stop after these, and do not judge growth")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--talks", type=int, default=2000, help="how many seeded ones there are")
    parser.add_argument("--fixture", default="qwen35", help="a folder of tests/fixtures/vision")
    parser.add_argument("--patience", type=float, default=300, help="seconds that make a hang")
    parser.add_argument("--seed", default="0", help="chooses the clients' talks and manners")
    args, flags = parser.parse_known_args()
    if not {"-m", "--model", "-hf", "--hf-repo"} & {*flags}:
        flags = [*fixture_flags(args.fixture), *flags]
    sys.stdout.reconfigure(line_buffering=True)
    has_failed = False
    for is_met, finding in soak(args, flags):
        print("ok   " if is_met else "FAIL ", finding)
        has_failed |= not is_met
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
