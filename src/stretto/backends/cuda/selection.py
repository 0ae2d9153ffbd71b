"""Selects candidates on the device, so that a step brings back a few words for each row."""

import numpy as np

from stretto.backends.cuda.device import THREADS, Launch, by_warp
from stretto.backends.cuda.memory import Arena, Buffer
from stretto.backends.cuda.plan import Plan
from stretto.backends.cuda.tables import MOST_CANDIDATES, Step
from stretto.backends.cuda.values import Value
from stretto.backends.reference.backend import best_candidates
from stretto.core.batch import Candidates

_PILES, _PILE_BYTES, _TOO_MANY = THREADS, 16, -2  # as in kernels/candidates.cuh


class Selection:
    def __init__(self, arena: Arena, logits: Value) -> None:
        self._device, self._logits = arena.device, logits
        self._piles, self._results = Buffer(arena), Buffer(arena)

    def launch(self, step: Step) -> None:
        """The last op of a plan."""
        rows, logits = step.count(self._logits.rows), self._logits.as_input(step)
        piles, wanted = self._piles.reserve(rows * _PILES * _PILE_BYTES), self._selected(step)
        results = self._results.reserve(4 * rows * (2 + 2 * wanted))
        self._device.launch(by_warp("Survey", rows * _PILES, logits, piles))
        arguments = step.rows(self._logits.rows), logits, piles, results, wanted
        self._device.launch(Launch("Select", rows, arguments))

    def results(self, plan: Plan) -> list[Candidates]:
        """Waits for the step."""
        step, wanted = plan.step, self._selected(plan.step)
        words = np.empty((step.count(self._logits.rows), 2 + 2 * wanted), np.int32)
        self._device.download(self._results.address, words)
        found: list[Candidates] = []
        for ints, floats in zip(words.tolist(), words.view(np.float32).tolist(), strict=True):
            best = Candidates(ints[2 : 2 + wanted], floats[2 + wanted :], floats[0], ints[1])
            if best.drawn == _TOO_MANY or wanted < min(step.wanted, self._logits.width):
                [logits] = plan.read(self._logits, len(found), 1)
                best = best_candidates(logits, step.wanted)._replace(drawn=max(best.drawn, -1))
            found.append(best)
        return found

    def _selected(self, step: Step) -> int:
        return min(step.wanted, MOST_CANDIDATES, self._logits.width)
