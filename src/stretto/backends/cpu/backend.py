"""The CPU back end."""

from collections.abc import Callable

import numpy as np

from stretto.backends.cpu.kernels import chosen_instruction_set, load_kernels
from stretto.backends.cpu.recorder import Recorder
from stretto.backends.ops import Floats, Network
from stretto.core.batch import PAGE_TOKENS, Batch, Candidates
from stretto.core.errors import StrettoError
from stretto.core.machine import usable_cores
from stretto.core.settings import EngineSettings


class CpuBackend:
    def __init__(
        self,
        network: Network,
        settings: EngineSettings,
        on_loaded: Callable[[int], object] = lambda size: None,
    ) -> None:
        self.instruction_set = chosen_instruction_set()
        self.threads = settings.threads or usable_cores()
        self.name = f"{self.instruction_set}, {self.threads} thread{'s' * (self.threads > 1)}"
        self._kernels = kernels = load_kernels(self.instruction_set)
        assert kernels.PAGE_TOKENS == PAGE_TOKENS
        try:
            self._workers = kernels.Workers(self.threads)
        except RuntimeError as error:
            raise StrettoError(f"cannot start {self.threads} threads ({error}); lower -t") from None
        self._cache = kernels.PageCache(settings.cache_type_k, settings.cache_type_v)
        recorder = Recorder(kernels, self._workers, self._cache, on_loaded)
        self._logits = network.forward(recorder)
        self._plan = kernels.Plan(self._workers, recorder.finish(self._logits))
        self.page_bytes: int = self._cache.page_bytes

    def allocate(self, pages: int) -> None:
        self._cache.allocate(pages)

    def run(self, batch: Batch) -> list[Candidates]:
        spans, copies, wanted, draws = batch
        rows = self._plan.run(spans, self._cache, copies, self._logits.buffer, wanted, draws)
        return [Candidates(*row) for row in rows]

    def logits(self, row: int) -> Floats:
        logits = np.empty(self._logits.width, np.float32)
        self._logits.buffer.read_row(row, logits)
        return logits

    @property
    def kernel_seconds(self) -> float:
        """Spent in native code by all steps so far; the rest of a step is Python's."""
        return float(self._plan.seconds)

    def bandwidth_probe(self, size: int) -> Callable[[], float]:
        """Each call reads that much memory and gives the bytes per second. Not during a step."""
        probe: Callable[[], float] = self._kernels.BandwidthProbe(self._workers, size).measure
        return probe
