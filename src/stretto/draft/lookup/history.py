"""Each tenant's earlier requests, in bounded memory.

A conversation comes again with every turn, so only what is new is kept. To tell, tokens are cut
into chunks where their own hash says so; an insertion then changes only the chunks around it.
"""

from array import array
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from stretto.draft.lookup.text import BREAK, REACH, Text, as_array, window_keys

_CUT_BITS = 5  # a chunk has 32 tokens on average
_LONGEST_CHUNK = 256


class _Past:
    def __init__(self, tokens: Sequence[int] = ()) -> None:
        self.text = Text(tokens)
        self._known = {digest for _, _, digest in _chunks(as_array(tokens))}

    def news(self, tokens: "array[int]") -> "array[int]":
        """The stretches that it lacks, each with the context by which it will be found."""
        stretches: list[list[int]] = []
        for start, end, digest in _chunks(tokens):
            if digest not in self._known:
                self._known.add(digest)
                if stretches and start - REACH <= stretches[-1][1]:
                    stretches[-1][1] = end
                else:
                    stretches.append([max(start - REACH, 0), end])
        news = array("i")
        for start, end in stretches:
            news += array("i", [BREAK]) + tokens[start:end]
        return news + array("i", [BREAK]) if news else news


class History:
    """A tenant that outgrows its share loses its older half; then those idle for longest go."""

    def __init__(self, most_each: int = 2**19 - 1, most_in_all: int = 2**21) -> None:
        self._most_each, self._most_in_all = most_each, most_in_all
        self._pasts: OrderedDict[str, _Past] = OrderedDict()
        self.room = 0  # tokens for which memory is held

    def of(self, tenant: str | None) -> Text | None:
        past = None if tenant is None else self._pasts.get(tenant)
        return past.text if past else None

    def add(self, tenant: str, tokens: Sequence[int]) -> None:
        if not tokens:
            return
        if past := self._pasts.pop(tenant, None):
            self.room -= past.text.room
        past, half = past or _Past(), self._most_each // 2
        news = past.news(as_array(tokens[-half:]))
        if len(past.text) + len(news) > self._most_each:
            past = _Past((past.text.tokens[REACH:] + news)[-half:])
        else:
            past.text.extend(news)
        self._pasts[tenant] = past
        self.room += past.text.room
        while self.room > self._most_in_all:
            self.room -= self._pasts.popitem(last=False)[1].text.room


def _chunks(tokens: "array[int]") -> Iterator[tuple[int, int, int]]:
    """The start, the end and a hash of each."""
    data = tokens.tobytes()
    is_cut = window_keys(np.frombuffer(data, np.uint32), 4) >> (32 - _CUT_BITS) == 1
    for first, last in pairwise([0, *(np.flatnonzero(is_cut) + 4).tolist(), len(tokens)]):
        for start in range(first, last, _LONGEST_CHUNK):  # a text that repeats may have no cut
            end = min(start + _LONGEST_CHUNK, last)
            yield start, end, hash(data[4 * start : 4 * end])
