"""What keeping only some experts costs, and what their profile saves. Linux only.

    python benchmarks/experts.py MIXTURE.gguf --share 0.5

The profile is learnt on some topics, and judged on others.
"""

import argparse
import os
import re
import shutil
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from race import TOPICS, Server, user

from stretto.weights.model_file import ModelFile

HELD_OUT = ["how glaciers move", "a day on a fishing boat", "learning to juggle"]


def write(server: Server, topics: list[str]) -> tuple[list[str], float]:
    start = time.perf_counter()
    replies = [server.chat([user(f"Write a page about {topic}.")], 96, 0.8) for topic in topics]
    texts, counts = zip(*replies, strict=True)
    return list(texts), sum(counts) / (time.perf_counter() - start)


@contextmanager
def never_cached(path: Path) -> Iterator[None]:
    """As on a machine that has no memory to spare for the file."""
    done = threading.Event()

    def drop() -> None:
        while not done.wait(0.05):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    with path.open("rb") as file:
        (thread := threading.Thread(target=drop)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def measure(model: Path, flags: list[str], learnt: str | None) -> tuple[list[str], list[float]]:
    """The replies; and MB, the share of cold choices, and tokens/s with and without file cache."""
    with tempfile.TemporaryDirectory() as cache:
        if learnt:
            shutil.copytree(learnt, cache, dirs_exist_ok=True)
        (server := Server("stretto serve", flags, cache)).start()
        model.read_bytes()
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        texts, warm = write(server, HELD_OUT)
        found = re.findall(r"(?m)^\S+choices_total (\S+)", server.http.get("/metrics").text)
        with never_cached(model):
            cold = write(server, HELD_OUT[:1])[1]
        server.stop()
    peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
    return texts, [peak, 100 * float(found[1]) / float(found[0]) if found else 0, warm, cold]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--share", type=float, default=0.5, help="of the experts, in memory")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    file = ModelFile.open(given.model)
    left_out = (1 - given.share) * sum(t.size for n, t in file.tensors.items() if "_exps." in n)
    plain = ["-m", str(given.model), "-c", "4096", "--metrics", "--cache-disk", "0"]
    plain += ["--spec-type", "none"]
    limited = [*plain, "--spark-memory", str((file.size - left_out) / 2**30)]
    print(f"the budget leaves out {left_out / 1e6:.0f} MB")
    with tempfile.TemporaryDirectory() as learnt:
        (server := Server("stretto serve", limited, learnt)).start()
        write(server, TOPICS)
        server.stop()
        cases = {"whole": (plain, None), "uniform": (limited, None), "profile": (limited, learnt)}
        rounds = [
            [measure(given.model, *case) for case in cases.values()] for _ in range(given.rounds)
        ]
    print(f"{'':8}{'MB':>8}{'cold %':>8}{'tok/s':>8}{'uncached':>9}  same replies")
    for name, results in zip(cases, zip(*rounds, strict=True), strict=True):
        medians = map(statistics.median, zip(*(figures for _, figures in results), strict=True))
        is_same = all(texts == rounds[0][0][0] for texts, _ in results)
        print(f"{name:8}{''.join(f'{median:8.1f}' for median in medians)}   {is_same}")


if __name__ == "__main__":
    main()
