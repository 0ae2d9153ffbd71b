"""`stretto doctor`, on sound and on broken installations."""

import json
import os
import subprocess
import sys

import pytest
from support.server import run_stretto

from stretto.backends.cpu.kernels import instruction_sets
from stretto.cli.doctor import gpu_makers
from stretto.core.machine import usable_cores


def report_of(before="", **variables):
    code = f"import sys\n{before}\nfrom stretto.cli.main import main\nsys.exit(main())"
    command = [sys.executable, "-c", code, "doctor", "--json"]
    environment = os.environ | {"STRETTO_ISA": ""} | variables
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def remedy_for(words, report):
    (remedy,) = (each["remedy"] for each in report["problems"] if words in each["problem"])
    return remedy


def test_it_reports_what_a_server_would_use_and_makes_nothing(tmp_path):
    report = report_of(STRETTO_CACHE=str(tmp_path / "new"))
    assert report["kernels"] == {"chosen": instruction_sets()[0], "usable": instruction_sets()}
    assert report["cpu"]["cores"] == usable_cores()
    assert 0 < report["memory"]["available"] <= report["memory"]["total"]
    assert report["gpu"]["used"] is False
    assert (report["cache"]["folder"], report["cache"]["writable"]) == (str(tmp_path / "new"), True)
    assert report["extra_audio"] == {"installed": True, "command": None}
    assert not list(tmp_path.iterdir())


def test_each_bad_setting_gets_a_remedy(tmp_path):
    (file := tmp_path / "caf\xe9").touch()
    settings = {"STRETTO_ISA": "mmx", "STRETTO_CACHE": f"{file}/below", "HF_HUB_CACHE": str(file)}
    result = run_stretto("doctor", env=os.environ | settings | {"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stderr) == (0, "")
    remedies = [line for line in result.stdout.splitlines() if line.startswith("remedy")]
    for words in "unset it", "set STRETTO_CACHE", "set HF_HUB_CACHE":
        assert any(words in remedy for remedy in remedies)


@pytest.mark.skipif(len(instruction_sets()) == 1, reason="this CPU has only portable kernels")
def test_kernels_that_are_held_back():
    assert remedy_for("STRETTO_ISA", report_of(STRETTO_ISA="portable")) == "unset it"


def test_a_broken_part_leaves_the_rest_reported():
    report = report_of("sys.modules['stretto.backends.cpu._features'] = None")
    assert "install Stretto again" in remedy_for("kernels", report)
    assert {"cpu", "gpu", "memory", "cache", "extra_audio"} <= set(report)


def test_packages_that_are_too_old(tmp_path):
    for name in "av", "wsproto":
        (folder := tmp_path / f"{name}-0.1.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 0.1\n")
    report = report_of(PYTHONPATH=str(tmp_path))
    assert "'wsproto>=" in remedy_for("wsproto", report)
    assert report["extra_audio"]["installed"] is False
    assert " -m pip install 'av>=" in report["extra_audio"]["command"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's /sys")
def test_gpus_are_told_from_other_devices(tmp_path):
    assert gpu_makers(tmp_path) == []
    (tmp_path / "dev").mkdir()
    for name in "nvidia0", "nvidiactl":
        (tmp_path / "dev" / name).touch()
    assert gpu_makers(tmp_path) == ["NVIDIA"]
    # An Intel network card, a virtual machine's screen, and two GPUs.
    devices = "0x020000 0x8086", "0x030000 0x1234", "0x030200 0x10de", "0x038000 0x1002"
    for number, device in enumerate(devices):
        (folder := tmp_path / f"sys/bus/pci/devices/0000:00:0{number}.0").mkdir(parents=True)
        for name, value in zip(("class", "vendor"), device.split(), strict=True):
            (folder / name).write_text(f"{value}\n")
    assert gpu_makers(tmp_path) == ["NVIDIA", "AMD"]
