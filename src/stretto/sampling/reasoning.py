"""Follows a reply in and out of its reasoning tags, and ends reasoning that is over its budget."""

import codecs
from typing import NamedTuple

from stretto.core.constraints import Reasoning
from stretto.weights.tokenizer import Tokenizer

_LONGEST_CHARACTER = 4


class Thought(NamedTuple):
    """Where a reply stands after some token."""

    inside: bool = False
    spent: int = 0  # tokens since the start tag
    tail: bytes = b""  # the last bytes since the last tag, in which the next may have begun
    forced: tuple[int, ...] = ()  # the tokens that must come next
    is_fresh: bool = False  # only white space has followed the end tag


class Thinking:
    def __init__(self, reasoning: Reasoning, tokenizer: Tokenizer) -> None:
        # Models vary the white space around their tags.
        self.start = _bare(reasoning.start)
        self._ends = [_bare(end) for end in reasoning.ends if end]
        self._kept = max(_LONGEST_CHARACTER, len(self.start), *map(len, self._ends))
        self.closing = tuple(tokenizer.encode(reasoning.ends[0])) if self._ends else ()
        message = tokenizer.encode(reasoning.message, parse_control=False)
        self._interruption = (*message, *self.closing)
        self.budget = reasoning.budget
        self.first = Thought(inside=reasoning.is_open)

    def forced(self, state: Thought) -> tuple[int, ...]:
        if state.forced or not state.inside or not 0 <= self.budget <= state.spent:
            return state.forced
        _, whole = codecs.utf_8_decode(state.tail, "ignore", False)
        return self._interruption if whole == len(state.tail) else ()

    def after(self, state: Thought, piece: bytes, may_open: bool) -> tuple[Thought, bytes]:
        """The next state, and the part of the piece that is outside the reasoning and its tags."""
        text = state.tail + piece
        if state.inside:
            ends = [text.find(end) + len(end) for end in self._ends if end in text]
            if not ends:
                return Thought(True, state.spent + 1, text[-self._kept :]), b""
            piece = text = text[min(ends) :]
        elif may_open and self.start and self.start in text:
            return Thought(True, tail=text.partition(self.start)[2]), b""
        is_fresh = (state.inside or state.is_fresh) and not piece.strip()
        return Thought(tail=text[-self._kept :], is_fresh=is_fresh), piece


def _bare(tag: str) -> bytes:
    return (tag.strip() or tag).encode()
