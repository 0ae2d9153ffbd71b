"""`stretto doctor`

Each check imports what it examines, so that a broken part is reported and the rest still run.
"""

import json
import os
import platform
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from stretto.cli.flags.parser import Given
from stretto.core.errors import StrettoError, first_line
from stretto.core.version import VERSION

_LITTLE = 2**30  # of memory or disk: hardly a model fits
_GPU_MAKERS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}
_REINSTALL = "install Stretto again, from a wheel for this Python and platform or from its source"


class Fact(NamedTuple):
    topic: str
    text: str
    values: dict[str, Any]  # the same, for --json


class Problem(NamedTuple):
    problem: str
    remedy: str


Findings = Iterator[Fact | Problem]


def run(given: Given) -> None:
    checks = _stretto, _cpu, _kernels, _gpu, _memory, _caches, _packages
    findings = [finding for check in checks for finding in _guarded(check)]
    facts = [each for each in findings if isinstance(each, Fact)]
    problems = [each for each in findings if isinstance(each, Problem)]
    if given.get("json"):
        report = {fact.topic.replace(" ", "_"): fact.values for fact in facts}
        print(json.dumps(report | {"problems": [each._asdict() for each in problems]}))
        return
    lines = [f"{fact.topic:<15}{fact.text}" for fact in facts]
    lines += [f"\n{'problem':<15}{each.problem}\n{'remedy':<15}{each.remedy}" for each in problems]
    text = "\n".join(lines if problems else [*lines, "\nno problems"])
    # A folder's name may hold what the terminal's encoding lacks.
    print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


def _guarded(check: Callable[[], Findings]) -> Findings:
    try:
        yield from check()
    except Exception as error:
        topic = check.__name__.lstrip("_")
        yield Problem(f"cannot examine the {topic}: {first_line(error)}", _REINSTALL)


def _stretto() -> Findings:
    python, system = platform.python_version(), platform.platform()
    values = {"version": VERSION, "python": python, "executable": sys.executable, "system": system}
    yield Fact("stretto", f"{VERSION}, on Python {python} ({sys.executable}), {system}", values)


def _cpu() -> Findings:
    from stretto.core.machine import cpu_name, usable_cores

    name, cores, logical = cpu_name(), usable_cores(), os.cpu_count()
    text = f"{name}; {cores} usable core{'s' * (cores != 1)}, of {logical} logical"
    yield Fact("cpu", text, {"name": name, "cores": cores, "logical_cores": logical})


def _kernels() -> Findings:
    from stretto.backends.cpu.kernels import chosen_instruction_set, instruction_sets, load_kernels

    usable = instruction_sets()
    try:
        chosen = chosen_instruction_set()
    except StrettoError as error:
        yield Problem(*str(error).split("; ", 1))
        return
    load_kernels(chosen)
    text = f"{chosen}; this CPU runs {', '.join(usable)}"
    yield Fact("kernels", text, {"chosen": chosen, "usable": usable})
    if chosen != usable[0]:
        yield Problem(f"STRETTO_ISA holds the kernels back from {usable[0]}", "unset it")
    elif chosen == "portable":
        yield Problem(
            "this CPU has neither AVX2 nor NEON's dot products, so models run slowly",
            "in a virtual machine, pass the host's CPU type through; else use a newer CPU",
        )


def _gpu() -> Findings:
    makers = gpu_makers()
    text = f"{', '.join(makers) or 'none found'}; --device uses an NVIDIA one, unverified"
    yield Fact("gpu", text, {"found": makers, "used": False})


def gpu_makers(root: Path = Path("/")) -> list[str]:
    """One for each GPU. No driver is loaded to ask."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return ["Apple"]
    vendors = (
        (device / "vendor").read_text().strip()
        for device in sorted(root.glob("sys/bus/pci/devices/*"))
        if (device / "class").read_text().startswith("0x03")  # a display controller
    )
    on_the_bus = [_GPU_MAKERS[vendor] for vendor in vendors if vendor in _GPU_MAKERS]
    return on_the_bus or ["NVIDIA" for _ in root.glob("dev/nvidia[0-9]*")]  # sandboxes hide the bus


def _memory() -> Findings:
    import psutil

    from stretto.core.display import in_units
    from stretto.core.machine import available_memory

    available, total = available_memory(), psutil.virtual_memory().total
    text = f"{in_units(available)} available, of {in_units(total)}"
    yield Fact("memory", text, {"available": available, "total": total})
    if available < _LITTLE:
        remedy = "stop other programs, or raise the container's limit"
        yield Problem(f"only {in_units(available)} of memory is available", remedy)


def _caches() -> Findings:
    from stretto.core.folders import cache_folder

    yield from _folder("cache", cache_folder(), "STRETTO_CACHE")

    from huggingface_hub.constants import HF_HUB_CACHE

    yield from _folder("hub cache", Path(HF_HUB_CACHE).absolute(), "HF_HUB_CACHE")


def _folder(topic: str, folder: Path, variable: str) -> Findings:
    from stretto.core.display import in_units

    nearest = next(filter(os.path.lexists, (folder, *folder.parents)))  # the rest is made on use
    writable = os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()
    free = shutil.disk_usage(nearest).free if writable else 0
    text = f"{folder}; {f'{in_units(free)} free' if writable else 'not writable'}"
    yield Fact(topic, text, {"folder": str(folder), "writable": writable, "free": free})
    if not writable:
        yield Problem(f"cannot write to {folder}", f"set {variable} to a folder of your own")
    elif free < _LITTLE:
        remedy = f"make room, as `stretto cache clear` does, or set {variable} to another disk"
        yield Problem(f"only {in_units(free)} is free in {folder}", remedy)


def _packages() -> Findings:
    from stretto.core.extras import extras, install_command, unmet

    for extra in extras():
        command = install_command(lacking) if (lacking := unmet(extra)) else None
        text = f"not installed; run `{command}`" if lacking else "installed"
        yield Fact(f"extra {extra}", text, {"installed": not lacking, "command": command})
    if lacking := unmet():
        names = ", ".join(each.name for each in lacking)
        yield Problem(f"missing or too old: {names}", f"run `{install_command(lacking)}`")
