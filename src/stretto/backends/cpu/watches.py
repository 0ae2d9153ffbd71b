"""Keeps a layer's queries for watched rows, and holds them against any pages later."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stretto.backends.ops import Floats, Indices, PagedLayer
from stretto.backends.tape import Value


class Watch(NamedTuple):
    layer: PagedLayer
    number: int  # of the layer, in the cache
    kept: Value
    scale: float
    sinks: Floats | None

    def queries(self, first: int, count: int) -> Floats:
        return self.kept.read(first, count) * np.float32(self.scale)

    def masses(
        self, cache: Any, workers: Any, queries: Floats, pages: Sequence[int], seen: Indices
    ) -> Floats:
        heads = queries.reshape(-1, self.layer.key_size)
        found = np.empty((len(heads), len(pages)), np.float32)
        cache.masses(workers, self.number, heads, pages, seen.astype(np.int32), found)
        masses = np.empty((len(queries), len(heads) // len(queries), len(pages) + 1), np.float32)
        masses[..., :-1] = found.reshape(*masses.shape[:2], -1)
        masses[..., -1] = -np.inf if self.sinks is None else self.sinks
        return masses
