#!/usr/bin/env python3
"""Measure the step loop on a GPU, with random weights in the shapes of real models.

    gpu.py
    gpu.py hybrid mixture
    gpu.py --model M.gguf

There is no speculation, but the cost of verifying a draft is timed by itself. A mixture of experts
also runs with its experts on the CPU, and with half of them on the GPU: whole blocks, and then the
hot ones. Each random model is written to the temporary folder and removed; the largest takes 19 GB.
"""

from __future__ import annotations

import argparse
import gc
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpu_models import CONTEXT, HYBRID, LLAMA, MIXTURE, random_model

from stretto.core.batch import Batch, Span
from stretto.core.settings import EngineSettings, SplitSettings
from stretto.engine.benchmark import Workload, measure_all
from stretto.engine.model import Model, load_model
from stretto.weights.model_file import ModelFile

ALONE = Workload("one user", 1, 16, 128)
PREFILL = Workload("prefill of 2,048", 1, 2048, 0)
LESSON = Workload("learning the profile", 8, 64, 64)
WORKLOADS = [
    ALONE,
    Workload("one user after 16,384 tokens", 1, 16_384, 128),
    Workload("8 users", 8, 1, 128),
    Workload("32 users", 32, 1, 128),
    PREFILL,
]
DRAFTS = {"a chain": range(8), "a tree": [0, 1, 2, 3, 0, 5, 1, 0]}  # each token's parent
RANDOM_MODELS = {
    "llama": (LLAMA, "Q4_K_M", WORKLOADS),
    "q8_0": (LLAMA, "Q8_0", [ALONE]),
    "f16": (LLAMA, "F16", [ALONE]),
    "hybrid": (HYBRID, "Q4_K_M", [ALONE, PREFILL]),
    "mixture": (MIXTURE, "Q4_K_M", [ALONE, PREFILL]),
}


def loaded(path: Path, settings: EngineSettings, flags: str = "") -> Model:
    gc.collect()  # frees the memory of the one before
    model = load_model(path, settings)
    print(f"{path.name} on {model.backend.name} {flags}")
    return model


def report_rates(model: Model, workloads: Sequence[Workload], rounds: int) -> None:
    for workload, found in measure_all(model, rounds, workloads):
        rates = (
            f"{found.tokens_per_second:8.0f} tokens/s, {found.bandwidth_share:4.0%} of bandwidth"
        )
        print(f"  {workload.name:30}{rates}, {found.python_ms_per_step:.2f} ms in the engine")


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


def report_whole(model: Model, workloads: Sequence[Workload], rounds: int) -> None:
    report_rates(model, workloads, rounds)
    alone = step_seconds(model, [], 10 * rounds)
    for name, parents in DRAFTS.items():
        steps = step_seconds(model, [*parents], 10 * rounds) / alone
        print(f"  {f'verifying {name} of 8':30}{steps:8.2f} steps")


def report_hot(model: Model, workload: Workload, rounds: int) -> None:
    assert model.experts
    report_rates(model, [workload], rounds)
    counts, cold = model.experts.choices()
    share = cold / sum(map(sum, counts.values()))
    print(f"  {model.experts.summary} are on the GPU, and {share:.0%} of choices missed them")
    model.experts.save(at_once=True)


def report_splits(file: ModelFile, settings: EngineSettings, rounds: int) -> None:
    """`--spark` gets the memory that the weights take with `--n-cpu-moe`."""
    path, experts = file.path, [t for name, t in file.tensors.items() if "_exps." in name]
    blocks = sorted({int(tensor.name.split(".")[1]) for tensor in experts})
    half = blocks[len(blocks) // 2]
    for flags, split, workloads in (
        ("--cpu-moe", SplitSettings(cpu_experts=True), [ALONE, PREFILL]),
        (f"--n-cpu-moe {half}", SplitSettings(cpu_expert_blocks=half), [ALONE]),
    ):
        report_rates(loaded(path, replace(settings, split=split), flags), workloads, rounds)
    on_host = sum(tensor.size for tensor in experts if int(tensor.name.split(".")[1]) < half)
    with tempfile.TemporaryDirectory() as profile:
        hot = replace(settings, spark_memory=(file.size - on_host) / 2**30, cache_dir=profile)
        for workload, count in (LESSON, 1), (ALONE, rounds):
            report_hot(loaded(path, hot, f"--spark-memory {hot.spark_memory:.2f}"), workload, count)


def report(path: Path, workloads: Sequence[Workload], args: argparse.Namespace) -> None:
    users = max(workload.users for workload in [*workloads, LESSON])
    settings = EngineSettings(CONTEXT, users, device=args.device, batch=2048, cache_disk=0)
    report_whole(loaded(path, settings), workloads, args.rounds)
    file = ModelFile.open(path)
    if any("_exps." in name for name in file.tensors):
        report_splits(file, settings, args.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"of {', '.join(RANDOM_MODELS)}; by default all")
    parser.add_argument("--model", type=Path, help="in place of the random ones")
    parser.add_argument("--device", default="CUDA0")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := {*args.names} - RANDOM_MODELS.keys():
        parser.error(f"no random model is called {min(unknown)}")
    if args.model:
        return report(args.model, WORKLOADS, args)
    for name in args.names or RANDOM_MODELS:
        shape, kind, workloads = RANDOM_MODELS[name]
        with tempfile.TemporaryDirectory() as folder:
            report(random_model(Path(folder), shape, kind), workloads, args)
    return None


if __name__ == "__main__":
    main()
