"""The reference back end."""

from copy import copy
from functools import cache

import numpy as np

from stretto.backends.ops import Floats, Network
from stretto.backends.reference.step import Memory, Step
from stretto.core.batch import Batch, Candidates, Capacity
from stretto.weights.model_file import Tensor


class ReferenceBackend:
    name = "reference"

    def __init__(self, network: Network) -> None:
        self._network, self._weights, self._memory = network, cache(Tensor.to_floats), Memory()
        self._logits = self._hidden = np.zeros((0, 0), np.float32)

    def allocate(self, capacity: Capacity) -> None:
        self._memory = Memory()

    def run(self, batch: Batch) -> list[Candidates]:
        memory = self._memory
        for pages, copies in (memory.pages, batch.copies), (memory.windows, batch.window_copies):
            for source, target in copies:
                pages[target] = copy(pages[source])
        step = Step(self._weights, memory, batch.spans)
        self._logits, self._hidden = self._network.forward(step).values, step.hidden
        return [_candidates(row, batch.candidates) for row in self._logits]

    def logits(self, row: int) -> Floats:
        return np.array(self._logits[row])

    def hidden(self, first: int, count: int) -> Floats:
        return np.array(self._hidden[first : first + count])


def _candidates(logits: Floats, count: int) -> Candidates:
    best = np.argsort(-logits, kind="stable")[:count]
    log_total = np.logaddexp.reduce(logits, dtype=np.float64)
    return Candidates(best.tolist(), logits[best].tolist(), float(log_total))
