"""One block's experts when the host holds them. The GPU has the hot ones, and a few recent ones.

The GPU routes. While it runs the experts that it has, the CPU runs the others; none is left out.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stretto.backends.cuda.groups import Groups
from stretto.backends.cuda.host import Host, OnHost, is_streamed
from stretto.backends.cuda.matrices import Matrices, Matrix
from stretto.backends.cuda.memory import Arena, Buffer
from stretto.backends.cuda.tables import Step
from stretto.backends.cuda.values import Value
from stretto.backends.ops import ExpertNetwork, Floats, Indices, Ops, Routing, Rows
from stretto.core.placement import Shelf
from stretto.weights.model_file import Tensor

_STEPS_BETWEEN_LOADS = 16  # of one block, since loading an expert takes longer than running it


class Rack:
    """The experts that are on the GPU."""

    def __init__(
        self, arena: Arena, matrices: Matrices, weights: Sequence[Tensor], shelf: Shelf
    ) -> None:
        self._device, self._matrices = arena.device, matrices
        self.size = len(shelf.hot) + shelf.spare
        self.slots = np.full(weights[0].shape[0], -1, np.int32)  # of each expert
        self._table = arena.keep(self.slots.nbytes)
        self.held = {
            each: matrices.empty(each, self.size)._replace(slots=self._table) for each in weights
        }
        # The spare slots and their experts, the least recently used first
        self._spare = dict.fromkeys(range(len(shelf.hot), self.size), -1)
        self._last_missed, self._steps = set[int](), _STEPS_BETWEEN_LOADS
        for slot, expert in enumerate(shelf.hot):
            self._load(expert, slot)
        self._device.upload(self._table, self.slots)

    def note(self, chosen: Indices) -> None:
        """An expert that is missed in two steps running may take a spare slot."""
        slots = self.slots[chosen]
        for slot in self._spare.keys() & set(slots.tolist()):
            self._spare[slot] = self._spare.pop(slot)
        missed, self._steps = set(chosen[slots < 0].tolist()), self._steps + 1
        again, self._last_missed = missed & self._last_missed, missed
        if again and self._spare and self._steps >= _STEPS_BETWEEN_LOADS:
            slot, self._steps = next(iter(self._spare)), 0
            self.slots[self.slots == slot] = self._spare[slot] = -1
            try:
                self._load(min(again), slot)
                del self._spare[slot]
                self._spare[slot] = min(again)
            finally:
                self._device.upload(self._table, self.slots)

    def _load(self, expert: int, slot: int) -> None:
        for weight, matrix in self.held.items():
            self._matrices.fill(matrix, slot, weight, weight.data[expert : expert + 1])
        self.slots[expert] = slot


class _Cold(NamedTuple):
    """The choices of a step that are left to the CPU."""

    tokens: Indices
    experts: Indices
    weights: Floats
    inputs: Floats


class SplitExperts:
    def __init__(
        self, arena: Arena, host: Host, rack: Rack, network: ExpertNetwork, x: Value, groups: Groups
    ) -> None:
        self._device, self.rack, self._x, self._groups = arena.device, rack, x, groups
        self.sums, self.counts, self.misses = Buffer(arena), np.zeros(groups.count, np.int64), 0
        self._cold: _Cold | None = None

        def one_expert(ops: Ops[Rows], x: Rows, marks: Rows) -> list[Any]:
            return [ops.mix(x, marks, Routing(1, np.ones(groups.count, np.float32)), network)]

        self._on_host = OnHost(host, one_expert, (x.width, groups.count), x.width)

    def is_streamed(self, step: Step) -> bool:
        return is_streamed(step.count(self._x.rows), self._groups.repeats / self._groups.count)

    def matrix(self, weight: Tensor, step: Step) -> Matrix | None:
        return None if self.is_streamed(step) else self.rack.held[weight]

    def divide(self, step: Step) -> None:
        """After routing. The GPU gives the cold choices no weight."""
        tokens, groups, self._cold = step.count(self._x.rows), self._groups, None
        chosen, weights = (np.empty(tokens * groups.repeats, kind) for kind in ("i4", "f4"))
        self._device.download(groups.chosen.address, chosen)
        self.counts += np.bincount(chosen, minlength=groups.count)
        self.misses += int((self.rack.slots[chosen] < 0).sum())
        if not tokens or self.is_streamed(step):
            return
        self.rack.note(chosen)
        if len(cold := np.flatnonzero(self.rack.slots[chosen] < 0)):
            self._device.download(groups.weights.address, weights)
            inputs, own = self._x.download(self._device, step, 0, tokens), cold // groups.repeats
            self._cold = _Cold(own, chosen[cold], weights[cold], inputs[own])
            weights[cold] = 0
            groups.weights.fill(weights)

    def run_cold(self, step: Step) -> None:
        """Once the GPU's share is queued. Each choice is a row, whose logits mark its expert."""
        sums = np.zeros((step.count(self._x.rows), self._x.width), np.float32)
        if cold := self._cold:
            marks = np.equal.outer(cold.experts, np.arange(self._groups.count)).astype(np.float32)
            tokens = step.tokens_of(self._x.rows)
            rows = self._on_host(step, [tokens[at] for at in cold.tokens], cold.inputs, marks)
            own, starts = np.unique(cold.tokens, return_index=True)
            sums[own] = np.add.reduceat(rows * cold.weights[:, None], starts)
        self.sums.fill(sums)
