"""The likeliest token after each n-gram of a file."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np

from stretto.draft.ngrams.counts import ABSENT, FACTOR, WIDTH, Counts
from stretto.draft.tree import Evidence

_LEVELS = 5  # of confidence
_TRUST = 0.8  # it was counted in other text


class Table:
    def __init__(self, name: str, counts: Counts) -> None:
        """`counts` must not be empty."""
        is_first = counts.begins_gram()
        firsts = np.flatnonzero(is_first)
        packed = counts.counts.astype(np.int64) << 32 | counts.tokens
        heads = counts.rows(firsts)
        keys = heads.keys()
        order = np.argsort(keys)
        # Single items of a memoryview are several times quicker to read than an array's.
        self._keys = keys[order].data
        self._best = np.maximum.reduceat(packed, firsts)[order].data
        self._totals = np.add.reduceat(counts.counts, firsts, dtype=np.int64)[order].data
        self._evidence = {
            length: [
                Evidence(f"{name} {length} {level}", _TRUST * (level + 0.5) / _LEVELS)
                for level in range(_LEVELS)
            ]
            for length in np.unique((heads.grams != ABSENT).sum(axis=1)).tolist()[::-1]
        }

    def after(
        self, recent: list[int], least_share: float, least_count: int
    ) -> tuple[int, Evidence] | None:
        """The likeliest next token, by the longest n-gram that is sure enough."""
        for length, evidence in self._evidence.items():
            key = 0
            for token in recent[-length:]:
                key = (key + token + 1) * FACTOR & (2**64 - 1)
            at = bisect_left(self._keys, key)
            if at < len(self._keys) and self._keys[at] == key:
                (count, token), total = divmod(self._best[at], 2**32), self._totals[at]
                if total >= least_count and count >= least_share * total:
                    return token, evidence[_LEVELS * count // (total + 1)]
        return None


def continuation(
    tables: Sequence[Table], tokens: list[int], least_share: float = 0, least_count: int = 1
) -> Iterator[tuple[int, Evidence]]:
    """The likeliest token after the others, again and again. It may never end."""
    recent = tokens[-WIDTH:]
    while True:
        guesses = [
            guess for table in tables if (guess := table.after(recent, least_share, least_count))
        ]
        if not guesses:
            return
        yield (best := max(guesses, key=lambda guess: guess[1].prior))
        recent.append(best[0])
