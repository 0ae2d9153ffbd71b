"""Tokens, with hash chains that find the latest places where some others came before.

A place is the index of the token that followed. As in zlib, a table holds the latest place for each
hash, and each place links to the one before it. There is such a table for several lengths of
context, so a long match is found however often its last few tokens occur.
"""

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

REACH = 32  # a longer match counts as this long
BREAK = -1  # stands between documents
MOST_MATCHES = 8  # that are looked at along one chain

_PADDING = -2
_ORDERS = (12, 4, 2, 1)
# For each: the longest match that only it finds, and a match that makes it needless
_LEVELS = ((REACH, REACH + 1), (11, REACH), (3, 8), (1, 2))
_FEWEST_BITS, _BLOCK_BITS = 10, 13
_BULK = 96  # from so many tokens on, NumPy is quicker
_FACTOR, _MASK = 0x9E3779B1, 2**32 - 1
_OLDEST_FACTORS = tuple(pow(_FACTOR, order, 2**32) for order in _ORDERS)

Match = tuple[int, int]  # its length, and its place


class Ending(NamedTuple):
    """The last tokens of a text, in the forms in which they are looked for."""

    token: int
    keys: list[int]  # a hash for each order
    bits: int  # REACH of them as one number, so that one XOR compares them all


class Text:
    def __init__(self, tokens: Sequence[int] = ()) -> None:
        self.tokens = array("i", [_PADDING]) * REACH  # so that every place has a whole context
        self._links = [array("i", [0]) * REACH for _ in _ORDERS]
        self._heads = [array("i", [0]) for _ in _ORDERS]
        self._shift = 32
        self._keys = self._keys_at(REACH)
        self.extend(tokens)

    def __len__(self) -> int:
        return len(self.tokens) - REACH

    @property
    def room(self) -> int:
        """How many tokens its tables are made for."""
        return len(self._heads[0])

    def ending(self) -> Ending:
        return Ending(self.tokens[-1], self._keys, int.from_bytes(self.tokens[-REACH:], "little"))

    def extend(self, tokens: Sequence[int]) -> None:
        start = len(self.tokens)
        self.tokens.extend(as_array(tokens))
        if len(self) > self.room:
            bits = max(len(self).bit_length(), _FEWEST_BITS)
            self._shift, start = 32 - bits, REACH
            self._heads = [array("i", [0]) * 2**bits for _ in _ORDERS]
            self._links = [links[:REACH] for links in self._links]
            self._keys = self._keys_at(REACH)
        if len(self.tokens) - start < _BULK:
            self._link_each(start)
        else:
            self._link_all(start)

    def cut(self, length: int) -> None:
        while len(self) > length:
            self.tokens.pop()
            self._keys = self._keys_at(len(self.tokens))
            for key, heads, links in zip(self._keys, self._heads, self._links, strict=True):
                heads[key >> self._shift] = links.pop()

    def match_length(self, place: int, ending: Ending) -> int:
        difference = int.from_bytes(self.tokens[place - REACH : place], "little") ^ ending.bits
        return (32 * REACH - difference.bit_length()) >> 5

    def find(self, ending: Ending, least: int = 1) -> list[Match]:
        """A few of the longest matches, and of those the latest, first."""
        tokens, (last, keys, _), shift = self.tokens, ending, self._shift
        found: dict[int, int] = {}
        best = 0
        for level, (longest, enough) in enumerate(_LEVELS):
            if least > longest or best >= enough or len(found) >= MOST_MATCHES:
                break
            place, links = self._heads[level][keys[level] >> shift], self._links[level]
            for _ in range(MOST_MATCHES):
                if not place:
                    break
                if tokens[place - 1] == last and place not in found and tokens[place] >= 0:
                    length = self.match_length(place, ending)
                    if length >= least:
                        found[place] = length
                        best = length if length > best else best
                place = links[place]
        return sorted(zip(found.values(), found, strict=True), reverse=True) if found else []

    def _keys_at(self, place: int) -> list[int]:
        keys = []
        for order in _ORDERS:
            key = 0
            for token in self.tokens[place - order : place]:
                key = (key + token) * _FACTOR & _MASK
            keys.append(key)
        return keys

    def _link_each(self, start: int) -> None:
        tokens, shift, keys = self.tokens, self._shift, []
        for order, factor, key, heads, links in zip(
            _ORDERS, _OLDEST_FACTORS, self._keys, self._heads, self._links, strict=True
        ):
            for place in range(start, len(tokens)):
                links.append(heads[key >> shift])
                heads[key >> shift] = place
                key = (key - tokens[place - order] * factor + tokens[place]) * _FACTOR & _MASK
            keys.append(key)
        self._keys = keys

    def _link_all(self, start: int) -> None:
        tokens = np.frombuffer(self.tokens, np.uint32)
        # A slot and an offset in a block are sorted as one number. Small ones sort much quicker.
        is_small = self._shift >= _BLOCK_BITS
        offsets = np.arange(2**_BLOCK_BITS, dtype=np.uint32 if is_small else np.uint64)
        for order, heads, links in zip(_ORDERS, self._heads, self._links, strict=True):
            table = np.frombuffer(heads, np.int32)
            for first in range(start, len(tokens), len(offsets)):
                keys = window_keys(tokens[:-1][first - order : first + len(offsets) - 1], order)
                slots = (keys >> self._shift).astype(offsets.dtype, copy=False)
                packed = slots << _BLOCK_BITS | offsets[: len(keys)]
                links.frombytes(_linked(table, packed, first).tobytes())
        self._keys = self._keys_at(len(tokens))


def as_array(tokens: Sequence[int]) -> "array[int]":
    if isinstance(tokens, array):
        return tokens
    try:
        return array("i", array("I", tokens).tobytes())  # three times quicker than signed ones
    except OverflowError:
        return array("i", tokens)


def window_keys(tokens: NDArray[np.uint32], width: int) -> NDArray[np.uint32]:
    """The hash of each run of so many tokens. Its high bits are the good ones."""
    keys = np.zeros(max(len(tokens) - width + 1, 0), np.uint32)
    for offset in range(width):
        keys += tokens[offset : offset + len(keys)]
        keys *= np.uint32(_FACTOR)
    return keys


def _linked(heads: NDArray[np.int32], packed: NDArray[Any], first: int) -> NDArray[np.int32]:
    """Enters a block's places into the table, and returns the link of each."""
    packed.sort()
    slot = (packed >> _BLOCK_BITS).astype(np.intp)
    offset = (packed & 2**_BLOCK_BITS - 1).astype(np.intp)
    place, earlier = offset.astype(np.int32) + first, heads.take(slot)
    earlier[1:] += (place[:-1] - earlier[1:]) * (slot[1:] == slot[:-1])  # without branches
    heads[slot] = place  # of several for one slot, the last stays
    links: NDArray[np.int32] = np.empty_like(place)
    links[offset] = earlier
    return links
