"""Races a server against sentence-transformers, which must be installed beside this script.

The server is timed over HTTP, and the library in this process. They take turns on the same texts:
sentences and paragraphs of Python's documentation.
"""

import argparse
import base64
import random
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pydoc_data.topics import topics

import numpy as np
import torch
from race import Server
from sentence_transformers import CrossEncoder, SentenceTransformer

QUERY = "How is a name looked up?"
Work = Callable[[list[str]], np.ndarray]


def workloads() -> dict[str, list[list[str]]]:
    """The texts of each call."""
    paragraphs = sorted({" ".join(p.split()) for t in topics.values() for p in t.split("\n\n")})
    random.Random(0).shuffle(paragraphs := [p for p in paragraphs if re.match(r"[A-Z].*\.$", p)])
    sentences = [paragraph.partition(". ")[0] for paragraph in paragraphs]
    return {
        "single": [[sentence] for sentence in sentences[:64]],
        "sentences": [sentences[:256]],
        "paragraphs": [[p for p in paragraphs if 300 < len(p) < 1000][:96]],
    }


def embed(server: Server, texts: list[str]) -> np.ndarray:
    data = server.post("/v1/embeddings", input=texts, encoding_format="base64")["data"]
    return np.stack([np.frombuffer(base64.b64decode(item["embedding"]), "<f4") for item in data])


def rank(server: Server, texts: list[str]) -> np.ndarray:
    results = server.post("/v1/rerank", query=QUERY, documents=texts)["results"]
    return np.array([r["relevance_score"] for r in sorted(results, key=lambda r: r["index"])])


def library(name: str, *, ranks: bool) -> Work:
    if ranks:
        reranker = CrossEncoder(name)
        return lambda texts: reranker.predict([(QUERY, text) for text in texts])
    model = SentenceTransformer(name)
    model.max_seq_length = 512  # by default it cuts texts short
    return partial(model.encode, normalize_embeddings=True)


def timed(work: Work, calls: list[list[str]]) -> tuple[float, np.ndarray]:
    time.sleep(0.5)  # until the other side's threads have stopped spinning
    start = time.perf_counter()
    results = np.concatenate([work(texts) for texts in calls])
    return len(results) / (time.perf_counter() - start), results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="REPO[:TYPE]")
    parser.add_argument("--rerank", action="store_true")
    parser.add_argument("--server", default="stretto serve")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    peer = library(args.model.partition(":")[0], ranks=args.rerank)

    with tempfile.TemporaryDirectory() as cache:
        server = Server(args.server, ["-hf", args.model, "-t", str(args.threads)], cache)
        server.start()
        try:
            sides = partial(rank if args.rerank else embed, server), peer
            print(f"{'texts/s':11}{'server':>8}{'peer':>8}{'ratio':>7}")
            for name, calls in workloads().items():
                (_, ours), (_, theirs) = (timed(side, calls) for side in sides)
                rates = [[timed(side, calls)[0] for side in sides] for _ in range(args.rounds)]
                medians = "".join(f"{rate:8.1f}" for rate in np.median(rates, axis=0))
                ratio = statistics.median(a / b for a, b in rates)
                print(f"{name:11}{medians}{ratio:7.2f}  {agreement(ours, theirs)}")
        finally:
            server.stop()


def agreement(ours: np.ndarray, theirs: np.ndarray) -> str:
    if ours.ndim > 1:
        return f"lowest cosine {(ours * theirs).sum(axis=1).min():.6f}"
    swaps = np.count_nonzero((ours[:, None] < ours) & (theirs[:, None] > theirs))
    return f"largest difference {np.abs(ours - theirs).max():.4f}, pairs swapped {swaps}"


if __name__ == "__main__":
    main()
