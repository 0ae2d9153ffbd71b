"""The CUDA back end."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stretto.backends.cuda.device import Device
from stretto.backends.cuda.host import Host
from stretto.backends.cuda.matrices import Matrices
from stretto.backends.cuda.memory import Arena
from stretto.backends.cuda.pools import Pools
from stretto.backends.cuda.recorder import Recorder
from stretto.backends.cuda.selection import Selection
from stretto.backends.cuda.split import SplitRecorder
from stretto.backends.ops import Floats, Indices, Network, Stage
from stretto.core.batch import Batch, Candidates, Capacity, Move, Span, Stores
from stretto.core.checksum import checksum
from stretto.core.placement import Choices
from stretto.core.settings import EngineSettings


class CudaBackend:
    """Its queue is empty whenever a method returns, so other threads may read the pages."""

    verifies_drafts = True

    def __init__(
        self,
        network: Network,
        settings: EngineSettings,
        device: Device,
        on_loaded: Callable[[int], object] = lambda size: None,
        drafter: Network | None = None,
        host: Host | None = None,
    ) -> None:
        self.device, arena = device, Arena(device)
        self.name = f"{device.name}, with the CPU" if host else device.name
        self._pools = Pools(arena, settings, verifies_drafts=True)
        matrices = Matrices(arena, on_loaded)
        split = SplitRecorder(arena, self._pools, matrices, host) if host else None
        recorder = split or Recorder(arena, self._pools, matrices)
        self.choices = split.choices if split else lambda: Choices({}, 0)
        self._logits = network.forward(recorder)
        self._hidden, watches = recorder.hidden or self._logits, recorder.watches
        self._selection = Selection(arena, self._logits)
        self._plan = recorder.finish(self._logits, self._selection.launch)
        if drafter:
            logits = drafter.forward(recorder)
            # A drafter's layers must have no say in which pages the model sees.
            drafting = {watch.layer for watch in recorder.watches}
            watches = [watch for watch in watches if watch.layer not in drafting]
            self._draft_selection = Selection(arena, logits)
            self._draft_plan = recorder.finish(logits, self._draft_selection.launch)
        self._watches, self._attention = watches, recorder.attention
        self.layout = self._pools.layout
        matrices.free_scratch()
        self.stores: Stores | None = None
        self.kernel_seconds = 0.0  # spent launching steps and waiting for them

        plain = replace(settings, cache_type_k="f16", cache_type_v="f16")
        self._staged = Pools(arena, plain, verifies_drafts=False)
        self._stages, self._staged_windows = Recorder(arena, self._staged, matrices), 0

    @property
    def spare_bytes(self) -> int:
        """What `allocate` takes beyond the capacity."""
        return self.layout.bytes_of(Capacity(self._pools.spares, self._pools.spares))

    def allocate(self, capacity: Capacity, pages: NDArray[np.uint8] | None = None) -> None:
        assert pages is None
        self.stores = self._pools.allocate(capacity)
        self.device.wait()

    def stage(self, network: Network, window_pages: int = 0) -> Stage:
        """All must be added before any runs."""
        result, pools = network.forward(self._stages), self._staged
        plan = self._stages.finish(result)
        self._stages.release(result)
        self._staged_windows = max(self._staged_windows, window_pages)

        def run(*spans: Span) -> Floats:
            pages = max(len(span.pages) for span in spans)
            if pages > pools.pages.count:  # at the start of an image, so nothing is lost
                pools.pages.allocate(pages)
            if self._staged_windows > pools.windows.count:  # only once, as streams keep theirs
                pools.windows.allocate(self._staged_windows)
            plan.run(spans)
            return plan.read(result, 0, sum(len(span.tokens) for span in spans))

        return run

    def move(self, move: Move) -> None:
        for layer in self._pools.layers:
            self._attention.move(move, layer)
        self.device.wait()

    def run(self, batch: Batch) -> list[Candidates]:
        start = time.perf_counter()
        self._pools.pages.copy(batch.copies)
        self._pools.windows.copy(batch.window_copies)
        if not batch.spans:
            self.device.wait()
            return []
        self._plan.run(batch.spans, batch.candidates)
        rows = self._selection.results(self._plan)
        self.kernel_seconds += time.perf_counter() - start
        return rows

    def accept(self, rows: Sequence[int]) -> None:
        for row in rows:
            self._plan.accept(row)
        self.device.wait()

    def draft(self, spans: Sequence[Span], candidates: int) -> list[Candidates]:
        self._draft_plan.run(spans, candidates)
        return self._draft_selection.results(self._draft_plan)

    def logits(self, row: int) -> Floats:
        return self._plan.read(self._logits, row, 1).ravel()

    def hidden(self, first: int, count: int) -> Floats:
        return self._plan.read(self._hidden, first, count)

    def queries(self, first: int, count: int) -> list[Floats]:
        return [
            self._plan.read(watch.queries, first, count) * np.float32(watch.scale)
            for watch in self._watches
        ]

    def masses(self, layer: int, queries: Floats, pages: Sequence[int], seen: Indices) -> Floats:
        watch = self._watches[layer]
        found = self._attention.masses(watch.layer, queries, pages, seen)
        masses = np.pad(found, [(0, 0), (0, 0), (0, 1)])
        masses[..., -1] = -np.inf if watch.sinks is None else watch.sinks
        return masses

    def numerics(self) -> bytes:
        """Tells its pages from those of another device or version, whose layout may differ."""
        return checksum(self.device.version, self.name.encode())

    def bandwidth_probe(self, size: int) -> Callable[[], float]:
        """Each call reads and writes that much memory in all, and gives the bytes per second."""
        half = min(size, self.device.free_bytes() // 2) // 2
        memory = self.device.allocate(2 * half)

        def probe() -> float:
            self.device.wait()
            start = time.perf_counter()
            self.device.copy(memory.address, memory.address + half, half)
            self.device.wait()
            return 2 * half / (time.perf_counter() - start)

        return probe
