"""How often each token has followed each n-gram."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

WIDTH = 4  # of an n-gram; a shorter one ends in ABSENT
ABSENT = -1
FACTOR = 0x9E3779B97F4A7C15

Integers = NDArray[np.int32]


class Counts(NamedTuple):
    """A row for each pair of an n-gram and a token. Those of one n-gram are adjacent."""

    grams: Integers
    tokens: Integers
    counts: Integers

    @classmethod
    def of(cls, text: Sequence[int], orders: Iterable[int]) -> Self:
        """No n-gram spans a negative token."""
        tokens, parts = np.array(text, np.int32), []
        for order in orders:
            padded = np.append(tokens, np.full(order + 1, ABSENT, np.int32))
            windows = np.lib.stride_tricks.sliding_window_view(padded, order + 1)
            windows = windows[(windows >= 0).all(axis=1)]
            grams = np.full((len(windows), WIDTH), ABSENT, np.int32)
            grams[:, :order] = windows[:, :order]
            parts.append(cls(grams, windows[:, order], np.ones(len(windows), np.int32)))
        return cls.merged(parts)

    @classmethod
    def merged(cls, parts: Sequence["Counts"]) -> Self:
        whole = cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))
        if not len(whole.tokens):
            return whole
        whole = whole.rows(np.lexsort((whole.tokens, whole.keys())))
        is_first = whole.begins_gram()
        is_first[1:] |= whole.tokens[1:] != whole.tokens[:-1]
        sums = np.add.reduceat(whole.counts, np.flatnonzero(is_first), dtype=np.int64)
        return whole.rows(is_first)._replace(counts=sums.clip(max=2**31 - 1).astype(np.int32))

    def rows(self, chosen: NDArray[np.intp] | NDArray[np.bool_]) -> Self:
        return type(self)(self.grams[chosen], self.tokens[chosen], self.counts[chosen])

    def commonest(self, most: int) -> Self:
        if len(self.counts) <= most:
            return self
        return self.rows(np.sort(np.argsort(-self.counts, kind="stable")[:most]))

    def begins_gram(self) -> NDArray[np.bool_]:
        is_first = np.ones(len(self.grams), np.bool_)
        is_first[1:] = (self.grams[1:] != self.grams[:-1]).any(axis=1)
        return is_first

    def keys(self) -> NDArray[np.uint64]:
        """A hash of each row's n-gram."""
        keys = np.zeros(len(self.grams), np.uint64)
        for column in self.grams.T:
            mixed = (keys + column.astype(np.uint64) + np.uint64(1)) * np.uint64(FACTOR)
            keys = np.where(column == ABSENT, keys, mixed)
        return keys
