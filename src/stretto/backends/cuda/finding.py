"""Finds the GPUs. Whatever keeps one from being used gets one line, with its remedy."""

from pathlib import Path
from typing import Any, NamedTuple

from stretto.backends.cuda.device import Device
from stretto.core.errors import StrettoError, first_line

_LEAST_DRIVER = 13_000  # the CUDA version of the drivers from 580 on
_LEAST_CAPABILITY = 7, 5
_OR_CPU = "or leave out --device"


class Card(NamedTuple):
    device: str  # as `--device` takes it
    name: str
    capability: tuple[int, int]
    memory: int


def cards() -> list[Card]:
    runtime = _runtime()
    if not (version := runtime.driverGetVersion()):
        raise StrettoError(f"no NVIDIA driver is installed; install 580 or later, {_OR_CPU}")
    if version < _LEAST_DRIVER:
        raise StrettoError(
            f"the NVIDIA driver is for CUDA {version // 1000}.{version % 1000 // 10}, and 13 is "
            f"needed; install 580 or later, {_OR_CPU}"
        )
    try:
        found = [runtime.getDeviceProperties(n) for n in range(runtime.getDeviceCount())]
    except runtime.CUDARuntimeError as error:
        raise StrettoError(
            f"CUDA finds no GPU ({first_line(error)}); check nvidia-smi and "
            f"CUDA_VISIBLE_DEVICES, {_OR_CPU}"
        ) from None
    return [
        Card(f"CUDA{n}", it["name"].decode(), (it["major"], it["minor"]), it["totalGlobalMem"])
        for n, it in enumerate(found)
    ]


def open_gpu(device: str, kernel_folder: Path) -> Device:
    found = {card.device: card for card in cards()}
    if not (card := found.get(device)):
        raise StrettoError(f"there is no device {device}; use one of: cpu, {', '.join(found)}")
    if card.capability < _LEAST_CAPABILITY:
        raise StrettoError(
            "{} has compute capability {}.{}, and {}.{} is needed; use a newer GPU, {}".format(
                card.name, *card.capability, *_LEAST_CAPABILITY, _OR_CPU
            )
        )
    try:
        from stretto.backends.cuda.gpu import Gpu  # this loads cuBLAS and NVRTC

        return Gpu([*found].index(device), kernel_folder)
    except ImportError:
        raise _needs_extra() from None
    except RuntimeError as error:  # of CUDA or one of its libraries
        problem = f"{card.name} cannot be used ({first_line(error)})"
        raise StrettoError(f"{problem}; free its memory, {_OR_CPU}") from None


def _runtime() -> Any:
    try:
        from cupy.cuda import runtime
    except ImportError:
        raise _needs_extra() from None
    return runtime


def _needs_extra() -> StrettoError:
    from stretto.core.extras import needs_extra

    return StrettoError(needs_extra("a GPU", "cuda"))
