"""How much some queries want each page of a sequence."""

import math
from collections.abc import Generator, Sequence

import numpy as np

from stretto.backends.ops import Backend, Floats
from stretto.core.batch import PAGE_TOKENS

Scoring = Generator[None, None, Floats]

_SLICE_PAGES = 64
_NEIGHBOUR = math.log(0.64)  # a fact may well lie across the edge of a page
_NEGLIGIBLE = -60  # below that, exp is slow


def relevance(
    backend: Backend,
    queries: Sequence[Floats],
    positions: Sequence[int],
    pages: Sequence[int],
    candidates: range,
) -> Scoring:
    """For each candidate, the logarithm of the most that any query and head gives it.

    That is its share of all attention times its share of the candidates' attention, so a head
    counts when it looks far back and at one place. A fact is often found by a single head, which
    a mean over heads would drown. The first third of the layers go by position, and are left out.
    """
    starts = np.arange(len(pages)) * PAGE_TOKENS
    seen = np.clip(np.array(positions)[:, None] + 1 - starts, 0, PAGE_TOKENS)
    best = np.full(len(candidates) + 2, -np.inf, np.float32)
    for layer in range(len(queries) // 3, len(queries)):
        masses = []
        for first in range(0, len(pages), _SLICE_PAGES):
            part = slice(first, first + _SLICE_PAGES)
            found = backend.masses(layer, queries[layer], pages[part], seen[:, part])
            masses.append(found[..., :-1])
            yield
        whole = np.concatenate([*masses, found[..., -1:]], axis=-1)
        own = whole[..., candidates.start : candidates.stop]
        shares = 2 * own - _log_total(whole) - _log_total(own)
        best[1:-1] = np.fmax(best[1:-1], shares.max(axis=(0, 1)))
    return np.maximum(best[1:-1], np.maximum(best[:-2], best[2:]) + np.float32(_NEIGHBOUR))


def _log_total(masses: Floats) -> Floats:
    peak = masses.max(axis=-1, keepdims=True)
    shares = np.exp(np.maximum(masses - peak, _NEGLIGIBLE))
    total: Floats = peak + np.log(shares.sum(axis=-1, keepdims=True))
    return total
