"""Races two servers to the first token about a new picture, and counts what later questions cost.

python benchmarks/images.py M.gguf MMPROJ.gguf PICTURE --peer llama-server
"""

import argparse
import base64
import io
import statistics
import tempfile
import time

import numpy as np
from PIL import Image
from race import Json, Server


def variant(path: str, seed: int) -> str:
    """With faint noise all over, so that no tile has been seen before."""
    pixels = np.asarray(Image.open(path).convert("RGB"), np.int16)
    noisy = (pixels + np.random.default_rng(seed).integers(-2, 3, pixels.shape)).clip(0, 255)
    Image.fromarray(noisy.astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def ask(server: Server, url: str, question: str) -> tuple[float, Json]:
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": question}]
    start = time.perf_counter()
    reply = server.post(
        "/v1/chat/completions", messages=[{"role": "user", "content": parts}], max_tokens=1
    )
    return time.perf_counter() - start, reply["timings"]


def run_round(command: str, given: argparse.Namespace, url: str) -> float:
    flags = ["-m", given.model, "--mmproj", given.projector, "-t", str(given.threads), "-c", "8192"]
    with tempfile.TemporaryDirectory() as cache:
        (server := Server(command, flags, cache)).start()
        try:
            server.complete([1000, 1001, 1002], 4)
            results = {"new": ask(server, url, "What is this?")}
            results["again"] = ask(server, url, "Which colour is the commonest?")
            if command == given.server:
                server.stop()
                server.start()
                results["restarted"] = ask(server, url, "Is it day or night?")
        finally:
            server.stop()
    told = (f"{name} {s:.2f} s, {own['prompt_n']} tokens" for name, (s, own) in results.items())
    print(f"{command.split()[0]}: {'; '.join(told)}")
    return results["new"][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "model", "projector", "picture":
        parser.add_argument(name)
    parser.add_argument("--server", default="stretto serve")
    parser.add_argument("--peer", default="llama-server")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    given, ratios = parser.parse_args(), []
    for url in (variant(given.picture, seed) for seed in range(given.rounds)):
        ours, theirs = (run_round(command, given, url) for command in (given.server, given.peer))
        ratios.append(theirs / ours)
    print(f"ratio {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
