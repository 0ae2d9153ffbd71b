"""At a small size, so that it does not rot between the days on which a GPU is at hand."""

import importlib
import re
from argparse import Namespace
from pathlib import Path

import pytest

from stretto.engine.benchmark import Workload

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

SMALL = {"width": 256, "hidden": 256, "heads": 2, "key_heads": 1, "vocabulary": 576}


@pytest.mark.parametrize(
    ("name", "sizes", "figures"),
    [
        ("llama", {"blocks": 1}, 4),
        ("hybrid", {"blocks": 4, "delta_heads": 2}, 4),
        ("mixture", {"blocks": 2, "experts": 8, "used_experts": 2}, 11),
    ],
)
@pytest.mark.usefixtures("on_gpu")
def test_it_runs(name, sizes, figures, monkeypatch, capsys, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    benchmark = importlib.import_module("gpu")
    few, prefill = Workload("two users", 2, 1, 3), Workload("prefill", 1, 70, 0)
    for constant, value in {
        "CONTEXT": 256,
        "ALONE": few,
        "LESSON": few,
        "PREFILL": prefill,
    }.items():
        monkeypatch.setattr(benchmark, constant, value)
    monkeypatch.setattr("stretto.engine.benchmark._PROBE_BYTES", 2**16)
    shape, kind, _ = benchmark.RANDOM_MODELS[name]
    path = benchmark.random_model(tmp_path, shape._replace(**SMALL, **sizes), kind)
    benchmark.report(path, [few, prefill], Namespace(device="CUDA0", rounds=1))
    printed = capsys.readouterr().out
    assert len(re.findall(r"\d+ tokens/s|[\d.]+ steps|\d+% of choices", printed)) == figures
