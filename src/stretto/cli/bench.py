"""`stretto bench`"""

import argparse
import json
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from stretto.backends.cpu import CpuBackend
from stretto.cli.flags import engine_settings
from stretto.cli.loading import model_path
from stretto.core.machine import available_memory, cpu_name
from stretto.engine.benchmark import measure_all
from stretto.engine.model import load_model

_BANDWIDTH_SAMPLE = 2**30  # far more than any CPU cache


def run(args: argparse.Namespace) -> None:
    model = load_model(model_path(args), engine_settings(args))
    backend = model.backend
    assert isinstance(backend, CpuBackend)
    with Console(stderr=True).status("measuring", refresh_per_second=1):
        bandwidth = backend.measure_bandwidth(min(_BANDWIDTH_SAMPLE, available_memory() // 2))
        results = {
            workload.name: {
                "users": workload.users,
                "prompt_tokens": workload.prompt_tokens,
                "tokens_per_second": round(measured.tokens_per_second, 1),
                "bandwidth_share": round(measured.bytes_per_second / bandwidth, 3),
                "python_ms_per_step": round(measured.python_ms_per_step, 3),
            }
            for workload, measured in measure_all(model, args.repetitions)
        }
    report = {
        "model": args.hf_repo or model.file.path.name,
        "cpu": cpu_name(),
        "instruction_set": backend.instruction_set,
        "threads": backend.threads,
        "bandwidth_gb_per_second": round(bandwidth / 1e9, 1),
        "results": results,
    }
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        _print_table(report)


def _print_table(report: dict[str, Any]) -> None:
    headings = ("users", "prompt", "tokens/s", "of bandwidth", "Python ms/step")
    table = Table("", *(Column(heading, justify="right") for heading in headings), box=None)
    for name, result in report["results"].items():
        table.add_row(
            name,
            str(result["users"]),
            str(result["prompt_tokens"]),
            f"{result['tokens_per_second']:.1f}",
            f"{result['bandwidth_share']:.0%}",
            f"{result['python_ms_per_step']:.2f}",
        )
    print("{model} on {cpu} ({instruction_set}, {threads} threads)".format_map(report))
    print("memory is read at {bandwidth_gb_per_second} GB/s\n".format_map(report))
    Console().print(table)
