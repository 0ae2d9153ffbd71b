"""Where a model's weights go, and how much memory they leave there for the pool."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from stretto.backends.cpu import head_start
from stretto.backends.cpu.backend import CpuBackend
from stretto.core.display import in_units
from stretto.core.errors import ModelError
from stretto.core.folders import cache_folder
from stretto.core.machine import available_memory
from stretto.core.settings import EngineSettings
from stretto.engine.loading.experts import placed_experts
from stretto.models import Wiring

if TYPE_CHECKING:
    from stretto.backends.cuda.backend import CudaBackend

log = logging.getLogger(__name__)

WORKING_MEMORY = 128 * 2**20  # activations, requests and replies
_GPU_WORKING_MEMORY = 2**30  # activations, logits, an unpacked matrix and cuBLAS

Built: TypeAlias = "CpuBackend | CudaBackend"
Progress = Callable[[int], object]


class OnCpu:
    refusal = "lower -c and --cache-ram, or raise the limit (ulimit -v)"

    def __init__(self, wiring: Wiring, settings: EngineSettings, size: int, others: int) -> None:
        """`size` is of the weights, and `others` of what else will need memory."""
        self._wiring, self._settings = wiring, settings
        available = head_start.stop() + available_memory()
        room = available - WORKING_MEMORY - others
        self.experts = placed_experts(wiring.source, settings, size, room)
        self._room = room - (self.experts.size if self.experts else size)
        _check_fit(wiring, "memory", available - self._room, available)

    def build(self, on_loaded: Progress) -> CpuBackend:
        wiring, placement = self._wiring, self.experts.placement if self.experts else None
        shelved = placement, wiring.source.file.stamps
        return CpuBackend(wiring, self._settings, on_loaded, wiring.drafter, *shelved)

    def room(self) -> int:
        return self._room


class OnGpu:
    refusal = "lower -c and --cache-ram, or free some of the GPU's memory"
    experts = None

    def __init__(self, wiring: Wiring, settings: EngineSettings, size: int, others: int) -> None:
        from stretto.backends.cuda.finding import open_gpu

        if settings.spark or settings.spark_memory:
            raise ModelError("--spark works only on the CPU; leave out it or --device")
        self._wiring, self._settings = wiring, settings
        self._device = open_gpu(settings.device, cache_folder() / "kernels")
        self._reserved = _GPU_WORKING_MEMORY + others
        memory = f"memory on {settings.device}"
        _check_fit(wiring, memory, size + self._reserved, self._device.free_bytes())
        log.warning("the GPU back end is unverified: it has been tested only on an emulator")

    def build(self, on_loaded: Progress) -> "CudaBackend":
        from stretto.backends.cuda.backend import CudaBackend

        wiring = self._wiring
        backend = CudaBackend(wiring, self._settings, self._device, on_loaded, wiring.drafter)
        self._reserved += backend.spare_bytes
        return backend

    def room(self) -> int:
        """Once it is built, since weights are a little larger there than in their file."""
        return max(self._device.free_bytes() - self._reserved, 0)


def _check_fit(wiring: Wiring, memory: str, needed: int, free: int) -> None:
    if needed >= free:
        raise ModelError(
            f"{wiring.source.file.path.name} needs {in_units(needed)} of {memory} and "
            f"{in_units(free)} is free; use a smaller quantization, or free some memory"
        )
