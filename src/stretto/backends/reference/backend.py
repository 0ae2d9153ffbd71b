"""The reference back end."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from stretto.backends.ops import Floats, Indices, Network, PagedLayer, Stage
from stretto.backends.reference import formulas
from stretto.backends.reference.step import Memory, Step, Watched
from stretto.core.batch import PAGE_TOKENS, Batch, Candidates, Capacity, Move, Span
from stretto.weights.model_file import Tensor


class ReferenceBackend:
    name = "reference"
    stores = None
    verifies_drafts = False

    def __init__(self, network: Network, drafter: Network | None = None) -> None:
        self._drafter, self._staged = drafter, Memory()
        self._network, self._weights, self._memory = network, cache(Tensor.to_floats), Memory()
        self._logits = self._hidden = np.zeros((0, 0), np.float32)
        self._watched: list[Watched] = []

    def allocate(self, capacity: Capacity, pages: NDArray[np.uint8] | None = None) -> None:
        self._memory = Memory()

    def stage(self, network: Network, window_pages: int = 0) -> Stage:
        return lambda *spans: network.forward(Step(self._weights, self._staged, spans)).values

    def move(self, move: Move) -> None:
        pages, moved = self._memory.pages, {}
        for source, target, turn in zip(move.sources, move.targets, move.turns, strict=True):
            for (layer, slot), both in pages[source // PAGE_TOKENS].items():
                if slot == source % PAGE_TOKENS:
                    moved[layer, target] = _turned(both, layer, turn, stretched=move.stretched)
        for (layer, target), both in moved.items():
            pages[target // PAGE_TOKENS][layer, target % PAGE_TOKENS] = both

    def run(self, batch: Batch) -> list[Candidates]:
        memory = self._memory
        for pages, copies in (memory.pages, batch.copies), (memory.windows, batch.window_copies):
            for source, target in copies:
                pages[target] = copy(pages[source])
        if not batch.spans:
            return []
        step = Step(self._weights, memory, batch.spans)
        self._logits, self._hidden = self._network.forward(step).values, step.hidden
        self._watched = step.watched
        return [best_candidates(row, batch.candidates) for row in self._logits]

    def accept(self, rows: Sequence[int]) -> None:
        raise NotImplementedError("a draft is defined as its paths, each run alone")

    def draft(self, spans: Sequence[Span], candidates: int) -> list[Candidates]:
        assert self._drafter
        logits = self._drafter.forward(Step(self._weights, self._memory, spans)).values
        return [best_candidates(row, candidates) for row in logits]

    def logits(self, row: int) -> Floats:
        return np.array(self._logits[row])

    def hidden(self, first: int, count: int) -> Floats:
        return np.array(self._hidden[first : first + count])

    def queries(self, first: int, count: int) -> list[Floats]:
        return [each.queries[first : first + count] for each in self._watched]

    def masses(self, layer: int, queries: Floats, pages: Sequence[int], seen: Indices) -> Floats:
        paged, _, sinks = self._watched[layer]
        heads = queries.reshape(len(queries), paged.heads, -1, paged.key_size)
        masses = np.full((*heads.shape[:3], len(pages) + 1), -np.inf, np.float32)
        for (row, index), count in np.ndenumerate(seen):
            for slot in range(count):
                keys = self._memory.pages[pages[index]][paged, slot][:, None, : paged.key_size]
                scores = np.sum(heads[row] * keys, axis=-1)
                masses[row, ..., index] = np.logaddexp(masses[row, ..., index], scores)
        if sinks is not None:
            masses[..., -1] = sinks.reshape(paged.heads, -1)
        return masses.reshape(len(queries), -1, len(pages) + 1)


def _turned(both: Floats, layer: PagedLayer, turn: int, *, stretched: bool) -> Floats:
    assert layer.rope
    if not len(layer.rope.frequencies):
        return both
    rope, both = replace(layer.rope, magnitude=1.0, growth=0.0), both.copy()
    places = np.full(3, turn)
    keys = both[:, layer.key_size - rope.head_size : layer.key_size]
    keys[:] = formulas.rotate(keys, rope, places, stretched=stretched).reshape(keys.shape)
    return both


def best_candidates(logits: Floats, count: int) -> Candidates:
    best = np.argsort(-logits, kind="stable")[:count]
    log_total = np.logaddexp.reduce(logits, dtype=np.float64)
    return Candidates(best.tolist(), logits[best].tolist(), float(log_total))
