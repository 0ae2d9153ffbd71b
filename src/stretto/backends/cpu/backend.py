"""The CPU back end."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stretto.backends.cpu import head_start
from stretto.backends.cpu.kernels import chosen_instruction_set, load_kernels, start_workers
from stretto.backends.cpu.recorder import Recorder
from stretto.backends.cpu.shelves import Shelves
from stretto.backends.cpu.stages import open_stages
from stretto.backends.ops import Floats, Indices, Network, Stage
from stretto.core.batch import PAGE_TOKENS, Batch, Candidates, Capacity, Layout, Move, Span, Stores
from stretto.core.checksum import checksum
from stretto.core.machine import usable_cores
from stretto.core.placement import Choices, Placement
from stretto.core.settings import EngineSettings
from stretto.weights.digests import Stamp


class CpuBackend:
    verifies_drafts = True

    def __init__(
        self,
        network: Network,
        settings: EngineSettings,
        on_loaded: Callable[[int], object] = lambda size: None,
        drafter: Network | None = None,
        placement: Placement | None = None,
        stamps: Collection[Stamp] = (),
    ) -> None:
        self.instruction_set = chosen_instruction_set()
        self.threads = settings.threads or usable_cores()
        self.name = f"{self.instruction_set}, {self.threads} thread{'s' * (self.threads > 1)}"
        self._kernels = kernels = load_kernels(self.instruction_set)
        assert kernels.PAGE_TOKENS == PAGE_TOKENS
        self._workers = start_workers(kernels, self.threads)
        self._shelves, arena = Shelves(kernels, placement or {}, stamps), head_start.take_arena()
        recorder = Recorder(kernels, settings, self._workers, on_loaded, arena, self._shelves)
        self._logits = network.forward(recorder)
        self._hidden = recorder.hidden or self._logits
        self._plan = kernels.Plan(self._workers, recorder.finish(self._logits))
        watches, recorder.watches = recorder.watches, []
        if drafter:
            self._draft_logits = drafter.forward(recorder)
            self._draft_plan = kernels.Plan(self._workers, recorder.finish(self._draft_logits))
        # A drafter's layers must have no say in which pages the model sees.
        drafting = {watch.layer for watch in recorder.watches}
        self._watches = [watch for watch in watches if watch.layer not in drafting]
        self._stores = recorder.pages, recorder.window_pages, recorder.states
        self.layout, self._layers = recorder.layout, recorder.layers
        self.stores: Stores | None = None
        self._stages = open_stages(settings, on_loaded, self._workers)

    def allocate(self, capacity: Capacity, pages: NDArray[np.uint8] | None = None) -> None:
        for store, count, memory in zip(self._stores, capacity, (pages, None, None), strict=True):
            if memory is None:
                store.allocate(count)
            else:
                store.adopt(memory)
        own, windows, states = (partial(_row, store.memory()) for store in self._stores)
        self.stores = Stores(own, windows, states)

    def stage(self, network: Network, window_pages: int = 0) -> Stage:
        return self._stages.add(network, window_pages)

    def move(self, move: Move) -> None:
        for layer, index in self._layers.items():
            rope = layer.rope
            assert rope
            turning = rope.stretched if move.stretched else None
            frequencies = (rope.frequencies if turning is None else turning).tolist()
            shape = rope.head_size, frequencies, rope.adjacent
            self._stores[0].move(self._workers, index, move, *shape)

    def run(self, batch: Batch) -> list[Candidates]:
        (spans, copies, window_copies, wanted), (pages, window_pages, _) = batch, self._stores
        rows = self._plan.run(
            spans, pages, copies, window_pages, window_copies, self._logits.buffer, wanted
        )
        return [Candidates(*row) for row in rows]

    def accept(self, rows: Sequence[int]) -> None:
        self._plan.accept(rows)

    def draft(self, spans: Sequence[Span], candidates: int) -> list[Candidates]:
        (pages, window_pages, _), logits = self._stores, self._draft_logits.buffer
        rows = self._draft_plan.run(spans, pages, (), window_pages, (), logits, candidates)
        return [Candidates(*row) for row in rows]

    def logits(self, row: int) -> Floats:
        return self._logits.read(row, 1).ravel()

    def hidden(self, first: int, count: int) -> Floats:
        return self._hidden.read(first, count)

    def queries(self, first: int, count: int) -> list[Floats]:
        return [watch.queries(first, count) for watch in self._watches]

    def masses(self, layer: int, queries: Floats, pages: Sequence[int], seen: Indices) -> Floats:
        return self._watches[layer].masses(self._stores[0], self._workers, queries, pages, seen)

    def choices(self) -> Choices:
        return self._shelves.choices()

    def numerics(self) -> bytes:
        """Changes with the kernels, and with the last step's result."""
        return checksum(Path(self._kernels.__file__ or "").read_bytes(), self.hidden(0, 1).data)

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


def _row(memory: NDArray[np.uint8], number: int) -> memoryview:
    return memoryview(memory[number])
