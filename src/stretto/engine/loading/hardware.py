"""Where a model's weights go, and how much memory they leave there for the pool."""

import logging
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from stretto.backends.cpu import head_start
from stretto.backends.cpu.backend import CpuBackend, layout_of
from stretto.backends.cpu.stages import open_stages
from stretto.core.display import in_units
from stretto.core.errors import ModelError
from stretto.core.folders import cache_folder
from stretto.core.machine import available_memory
from stretto.core.settings import EngineSettings, SplitSettings
from stretto.engine.capacity import least_capacity
from stretto.engine.loading.experts import placed_experts
from stretto.engine.loading.host_weights import HostWeights
from stretto.models import Wiring
from stretto.weights.model_file import Tensor

if TYPE_CHECKING:
    from stretto.backends.cuda.backend import CudaBackend

log = logging.getLogger(__name__)

WORKING_MEMORY = 128 * 2**20  # activations, requests and replies
_GPU_WORKING_MEMORY = 768 * 2**20  # activations, logits and cuBLAS
_LEAST_CONTEXT = 2 * 8192  # for which weights make way; half may go to idle prompts
_GPU_GROWTH = 1.09  # of weights that are repacked and padded; this is gpt-oss's, the most known
_STREAMED_AT_ONCE = 4  # matrices, with the one that is being repacked

Built: TypeAlias = "CpuBackend | CudaBackend"
Progress = Callable[[int], object]


class OnCpu:
    refusal = "lower -c and --cache-ram, or raise the limit (ulimit -v)"

    def __init__(self, wiring: Wiring, settings: EngineSettings, size: int, others: int) -> None:
        """`size` is of the weights, and `others` of what else will need memory."""
        self._wiring, self._settings = wiring, settings
        _check_rules(settings)
        if settings.split.gpu_blocks > 0:
            log.warning("-ngl is ignored: a GPU is used only with --device")
        available = head_start.stop() + available_memory()
        room = available - WORKING_MEMORY - others
        self.experts = placed_experts(wiring.source, settings, size, room)
        self._room = room - (self.experts.size if self.experts else size)
        _check_fit(wiring, "memory", available - self._room, available, "free some memory")

    def build(self, on_loaded: Progress) -> CpuBackend:
        wiring, placement = self._wiring, self.experts.placement if self.experts else None
        shelved = placement, wiring.source.file.stamps
        return CpuBackend(wiring, self._settings, on_loaded, wiring.drafter, *shelved)

    def room(self) -> int:
        return self._room


class OnGpu:
    refusal = "lower -c, --cache-ram or -ngl, or free some of the GPU's memory"

    def __init__(self, wiring: Wiring, settings: EngineSettings, size: int, others: int) -> None:
        from stretto.backends.cuda.finding import open_gpu
        from stretto.backends.cuda.host import is_streamed
        from stretto.backends.cuda.products import MOST_UNPACKED

        _check_rules(settings)
        self._wiring, self._settings, source = wiring, settings, wiring.source
        self._device = open_gpu(settings.device, cache_folder() / "kernels")
        log.warning("the GPU back end is unverified: it has been tested only on an emulator")
        halves = (2 * math.prod(t.shape) for t in source.file.tensors.values() if len(t.shape) == 2)
        unpacked = max((size for size in halves if size <= MOST_UNPACKED), default=0)
        self._reserved = _GPU_WORKING_MEMORY + unpacked + others
        self._on_host = on_host = HostWeights(source.file, len(source.blocks))
        on_host.add_named(settings.split)
        is_automatic = settings.split == SplitSettings()
        is_sparked = bool(settings.spark or settings.spark_memory)
        if on_host.names or is_sparked or size > self._room_for_weights():
            share = source.amount("expert_used_count") / max(source.amount("expert_count"), 1)
            largest = on_host.largest(with_experts=is_streamed(settings.batch, share))
            self._reserved += _STREAMED_AT_ONCE * largest

        room, self.experts = self._room_for_weights(), None
        if is_sparked or (is_automatic and size > room):
            self.experts = placed_experts(source, settings, size, room)
        if self.experts:
            size = self.experts.size + on_host.add_all_experts()  # the hot ones are held twice
        if is_automatic:
            on_host.add_at_least(size - on_host.size - room)
        free, memory = self._device.free_bytes(), f"memory on {settings.device}"
        _check_fit(wiring, memory, free + size - on_host.size - room - 1, free, "lower -ngl or -c")
        if on_host.names:
            needed = on_host.size + WORKING_MEMORY
            _check_fit(wiring, "the host's memory", needed, available_memory(), "free some")
            log.info("%s of the weights stay on the host", in_units(on_host.size))

    def build(self, on_loaded: Progress) -> "CudaBackend":
        from stretto.backends.cuda.backend import CudaBackend
        from stretto.backends.cuda.host import Host

        wiring, settings, host = self._wiring, self._settings, None
        names, stamps = self._on_host.names, wiring.source.file.stamps

        def holds(tensor: Tensor) -> bool:
            return tensor.name in names and tensor.stamp in stamps  # a drafter has the same names

        if names:
            shelves = self.experts.placement if self.experts else {}
            host = Host(holds, open_stages(settings, on_loaded).add, shelves)
        backend = CudaBackend(wiring, settings, self._device, on_loaded, wiring.drafter, host)
        self._reserved += backend.spare_bytes
        return backend

    def room(self) -> int:
        """Once it is built."""
        return max(self._device.free_bytes() - self._reserved, 0)

    def _room_for_weights(self) -> int:
        """In the bytes that they have in their file."""
        wiring, settings = self._wiring, self._settings
        context = settings.context or min(wiring.source.context, _LEAST_CONTEXT)
        layout = layout_of(wiring, settings)
        pool = layout.bytes_of(least_capacity(layout, settings, context + settings.batch))
        # Until the pool is allocated, each matrix passes through as the file has it.
        passing = max(tensor.size for tensor in wiring.source.file.tensors.values()) * 5 // 4
        return int((self._device.free_bytes() - max(self._reserved + pool, passing)) / _GPU_GROWTH)


def _check_rules(settings: EngineSettings) -> None:
    for _, device in settings.split.tensor_rules:
        if device not in ("cpu", settings.device):
            raise ModelError(
                f"-ot names {device}, and the model runs on {settings.device}; "
                "name one GPU, and give it to --device too"
            )


def _check_fit(wiring: Wiring, memory: str, needed: int, free: int, remedy: str) -> None:
    if needed >= free:
        raise ModelError(
            f"{wiring.source.file.path.name} needs {in_units(needed)} of {memory} and "
            f"{in_units(free)} is free; use a smaller quantization, or {remedy}"
        )
