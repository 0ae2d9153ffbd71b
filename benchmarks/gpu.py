#!/usr/bin/env python3
"""Measure the step loop on a GPU, with random weights in the shape of Llama-3-8B.

    gpu.py
    gpu.py --model M.gguf

There is no speculation, but the cost of verifying a draft is timed by itself. Each random model is
written to the temporary folder and then removed; the largest takes 16 GB.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from stretto.core.batch import Batch, Span
from stretto.core.settings import EngineSettings
from stretto.engine.benchmark import Workload, measure_all
from stretto.engine.model import Model, load_model
from stretto.weights.model_file import ModelFile

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.models import TINY, write_gguf
from support.weights import random_weights

WIDTH, HIDDEN, HEADS, KEY_HEADS, BLOCKS, VOCABULARY = 4096, 14336, 32, 8, 32, 128_256
CONTEXT = 20_480
WORKLOADS = [
    Workload("one user", 1, 16, 128),
    Workload("one user after 16,384 tokens", 1, 16_384, 128),
    Workload("8 users", 8, 1, 128),
    Workload("32 users", 32, 1, 128),
    Workload("prefill of 2,048", 1, 2048, 0),
]
DRAFTS = {"a chain": range(8), "a tree": [0, 1, 2, 3, 0, 5, 1, 0]}  # each token's parent


def random_model(path: Path, kind: str) -> Path:
    """For Q4_K_M, the matrices take the formats that llama-quantize gives them."""
    rng, tensors = np.random.default_rng(0), {}

    def add(name: str, rows: int, columns: int, *, is_finer: bool = False) -> None:
        own = ("Q6_K" if is_finer else "Q4_K") if kind == "Q4_K_M" else kind
        data, form = random_weights(rng, 64, columns, own)
        tensors[f"{name}.weight"] = np.tile(data, (rows // 64, 1)), form

    add("token_embd", VOCABULARY, WIDTH)
    add("output", VOCABULARY, WIDTH, is_finer=True)
    tensors["output_norm.weight"], keys = np.ones(WIDTH), WIDTH // HEADS * KEY_HEADS
    for block in range(BLOCKS):
        name, edge = f"blk.{block}", BLOCKS // 8
        is_finer = not edge <= block < BLOCKS - edge or (block - edge) % 3 == 2
        for part, rows in ("attn_q", WIDTH), ("attn_k", keys), ("attn_output", WIDTH):
            add(f"{name}.{part}", rows, WIDTH)
        add(f"{name}.attn_v", keys, WIDTH, is_finer=is_finer)
        add(f"{name}.ffn_down", WIDTH, HIDDEN, is_finer=is_finer)
        for part in "gate", "up":
            add(f"{name}.ffn_{part}", HIDDEN, WIDTH)
        tensors |= {f"{name}.{part}_norm.weight": np.ones(WIDTH) for part in ("attn", "ffn")}

    metadata = {k: v for k, v in ModelFile.open(TINY).metadata.items() if "tokenizer." in k}
    added = range(len(metadata["tokenizer.ggml.tokens"]), VOCABULARY)
    metadata["tokenizer.ggml.tokens"] = [
        *metadata["tokenizer.ggml.tokens"],
        *map("_{}_".format, added),
    ]
    metadata["tokenizer.ggml.token_type"] = [
        *metadata["tokenizer.ggml.token_type"],
        *[1] * len(added),
    ]
    sizes = {"block_count": BLOCKS, "context_length": CONTEXT, "embedding_length": WIDTH}
    sizes |= {"feed_forward_length": HIDDEN, "attention.head_count": HEADS}
    sizes |= {"attention.head_count_kv": KEY_HEADS, "attention.layer_norm_rms_epsilon": 1e-5}
    return write_gguf(path, metadata | {f"llama.{k}": v for k, v in sizes.items()}, tensors)


def step_seconds(model: Model, parents: list[int], rounds: int) -> float:
    pages, rows, times = [0], len(parents) + 1, []
    span = Span(range(rows), 0, pages, rows, pages, -1, 0, parents=parents)
    for _ in range(2 + rounds):  # the first two launch it and capture it
        start = time.perf_counter()
        model.backend.run(Batch([span]))
        if parents:
            model.backend.accept([3])
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


def report(path: Path, workloads: list[Workload], args: argparse.Namespace) -> None:
    settings = EngineSettings(CONTEXT, 32, device=args.device, batch=2048, cache_disk=0)
    model = load_model(path, settings)
    print(f"{path.name} on {model.backend.name}")
    for workload, found in measure_all(model, args.rounds, workloads):
        rates = (
            f"{found.tokens_per_second:8.0f} tokens/s, {found.bandwidth_share:4.0%} of bandwidth"
        )
        print(f"  {workload.name:30}{rates}, {found.python_ms_per_step:.2f} ms in the engine")
    alone = step_seconds(model, [], 10 * args.rounds)
    for name, parents in DRAFTS.items():
        steps = step_seconds(model, [*parents], 10 * args.rounds) / alone
        print(f"  {f'verifying {name} of 8':30}{steps:8.2f} steps")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", type=Path, help="in place of the random ones")
    parser.add_argument("--device", default="CUDA0")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.model:
        return report(args.model, WORKLOADS, args)
    for kind, workloads in ("Q4_K_M", WORKLOADS), ("Q8_0", WORKLOADS[:1]), ("F16", WORKLOADS[:1]):
        with tempfile.TemporaryDirectory() as folder:
            report(random_model(Path(folder, f"{kind}.gguf"), kind), workloads, args)
    return None


if __name__ == "__main__":
    main()
