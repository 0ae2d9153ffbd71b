"""`stretto bench`"""

import json
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from stretto.backends.cpu.backend import CpuBackend
from stretto.cli.flags.parser import Given
from stretto.cli.loading import model_path
from stretto.cli.locking import lock_if_asked
from stretto.cli.settings import engine_settings
from stretto.core.machine import cpu_name
from stretto.engine.benchmark import measure_all
from stretto.engine.model import load_model

_COLUMNS = {
    "users": ("users", "d"),
    "prompt_tokens": ("prompt", "d"),
    "tokens_per_second": ("tokens/s", ".1f"),
    "bandwidth_share": ("of bandwidth", ".0%"),
    "bandwidth_gb_per_second": ("(GB/s)", ".1f"),
    "python_ms_per_step": ("Python ms/step", ".2f"),
}


def run(given: Given) -> None:
    model = load_model(model_path(given), engine_settings(given))
    lock_if_asked(given)
    with Console(stderr=True).status("measuring", refresh_per_second=1):
        results = {
            workload.name: {"users": workload.users, "prompt_tokens": workload.prompt_tokens}
            | {name: round(value, 3) for name, value in measured._asdict().items()}
            for workload, measured in measure_all(model, given.get("repetitions", 3))
        }
    report: dict[str, Any] = {
        "model": given.get("hf_repo") or model.file.path.name,
        "cpu": cpu_name(),
    }
    if isinstance(backend := model.backend, CpuBackend):
        report |= {"instruction_set": backend.instruction_set, "threads": backend.threads}
    else:
        report["gpu"] = backend.name
    report["results"] = results
    if given.get("json"):
        print(json.dumps(report, indent=2))
    else:
        print(f"{report['model']} on {report['cpu']} ({model.backend.name})")
        Console().print(_table(results))


def _table(results: dict[str, Any]) -> Table:
    columns = (Column(heading, justify="right") for heading, _ in _COLUMNS.values())
    table = Table("", *columns, box=None)
    for name, result in results.items():
        table.add_row(name, *(format(result[key], style) for key, (_, style) in _COLUMNS.items()))
    return table
