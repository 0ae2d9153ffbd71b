"""What context paging and prompt compression gain in time and memory. Linux only.

    python benchmarks/long_prompts.py MODEL.gguf 8000: "8000:--kvflash 1024"

Each case is a number of tokens and the server's flags. They take turns, each in a new process.
"""

import argparse
import random
import re
import shlex
import statistics
import tempfile
import threading
import time
from pathlib import Path

from race import Server, code, user

REPLY_TOKENS = 192


def resident(server: Server) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


def prompt_of(server: Server, tokens: int) -> str:
    rng = random.Random(0)
    text = "\n\n".join(code(rng, 4000) for _ in range(tokens // 500 + 1))
    ids = server.post("/tokenize", content=text)["tokens"][:tokens]
    return server.post("/detokenize", tokens=ids)["content"] + "\n\nExplain this code at length."


def measure(model: str, case: str, reply_tokens: int) -> list[float]:
    """Seconds to the first token, tokens/s, and the MiB that the request adds: mostly, at most."""
    tokens, _, flags = case.partition(":")
    context = int(tokens) + reply_tokens + 64
    given = ["-m", model, "-c", str(context), "--spec-type", "none", *shlex.split(flags)]
    with tempfile.TemporaryDirectory() as cache:
        (server := Server("stretto serve", given, cache)).start()
        # So that the buffers of a step are there before
        server.post("/completion", prompt=[1000] * 200, n_predict=1, cache_prompt=False)
        messages, before = [user(prompt_of(server, int(tokens)))], resident(server)
        done, samples = threading.Event(), list[tuple[float, float]]()

        def sample() -> None:
            while not done.wait(0.1):
                samples.append((time.perf_counter(), resident(server) - before))

        (thread := threading.Thread(target=sample)).start()
        start = time.perf_counter()
        body = {"max_tokens": reply_tokens, "ignore_eos": True, "temperature": 0}
        timings = server.post("/v1/chat/completions", messages=messages, **body)["timings"]
        first = time.perf_counter() - timings["predicted_ms"] / 1000
        done.set()
        thread.join()
        server.stop()
    writing = [size for at, size in samples if at >= first] or [samples[-1][1]]
    most = max(size for _, size in samples)
    return [first - start, timings["predicted_per_second"], statistics.median(writing), most]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--reply", type=int, default=REPLY_TOKENS, help="tokens")
    given = parser.parse_args()
    rounds = [
        [measure(given.model, case, given.reply) for case in given.cases]
        for _ in range(given.rounds)
    ]
    print(f"{'first s':>9}{'tok/s':>9}{'MiB':>9}{'peak':>9}")
    for case, results in zip(given.cases, zip(*rounds, strict=True), strict=True):
        medians = map(statistics.median, zip(*results, strict=True))
        print(f"{''.join(f'{median:9.1f}' for median in medians)}  {case}")


if __name__ == "__main__":
    main()
