"""The CPU back end."""

from collections.abc import Callable

import numpy as np

from stretto.backends.cpu.kernels import chosen_instruction_set, load_kernels
from stretto.backends.cpu.recorder import Recorder
from stretto.backends.cpu.tape import Value
from stretto.backends.ops import Floats, Network
from stretto.core.batch import PAGE_TOKENS, Batch, Candidates, Capacity, Layout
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
        recorder = Recorder(kernels, settings, self._workers, on_loaded)
        self._logits = network.forward(recorder)
        self._hidden = recorder.hidden or self._logits
        self._plan = kernels.Plan(self._workers, recorder.finish(self._logits))
        self._stores = recorder.pages, recorder.window_pages, recorder.states
        self.layout = recorder.layout

    def allocate(self, capacity: Capacity) -> None:
        for store, count in zip(self._stores, capacity, strict=True):
            store.allocate(count)

    def run(self, batch: Batch) -> list[Candidates]:
        (spans, copies, window_copies, wanted), (pages, window_pages, _) = batch, self._stores
        rows = self._plan.run(
            spans, pages, copies, window_pages, window_copies, self._logits.buffer, wanted
        )
        return [Candidates(*row) for row in rows]

    def logits(self, row: int) -> Floats:
        return _read(self._logits, row, 1).ravel()

    def hidden(self, first: int, count: int) -> Floats:
        return _read(self._hidden, first, count)

    @property
    def kernel_seconds(self) -> float:
        """Spent in native code by all steps so far; the rest of a step is Python's."""
        return float(self._plan.seconds)

    def bandwidth_probe(self, size: int) -> Callable[[], float]:
        """Each call reads that much memory and gives the bytes per second. Not during a step."""
        probe: Callable[[], float] = self._kernels.BandwidthProbe(self._workers, size).measure
        return probe


def layout_of(network: Network, settings: EngineSettings) -> Layout:
    """What a `CpuBackend` would keep of a sequence. No weights are repacked to find out."""
    recorder = Recorder(load_kernels(chosen_instruction_set()), settings, None, lambda size: None)
    network.forward(recorder)
    return recorder.layout


def _read(value: Value, first: int, count: int) -> Floats:
    rows = np.empty((count, value.width), np.float32)
    value.buffer.read_rows(first, rows)
    return rows
