"""Calls that a model writes without closing its reasoning first."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from stretto.core.constraints import Grammar
from stretto.sampling.grammar import Parser
from stretto.sampling.lexicon import lexicon_of
from stretto.sampling.triggers import Triggers
from stretto.weights.tokenizer import Tokenizer


class StrayCalls:
    def __init__(self, grammar: Grammar, tokenizer: Tokenizer) -> None:
        self._parser, self._triggers = Parser(grammar, tokenizer), Triggers(grammar.triggers)
        self._tokenizer = tokenizer

    def end(self, tokens: Sequence[int]) -> bool:
        """Whether the tokens end in whole calls.

        Not after a broken one: the reply's parser might read that on into these.
        """
        pieces = [*map(self._tokenizer.piece, tokens)]
        text, ends = b"".join(pieces), [*accumulate(map(len, pieces))]
        at = 0
        while (start := self._triggers.next_in(text, at)) is not None:
            self._parser.go_back(0)
            at, was_whole = start, False
            for index in range(bisect_right(ends, start), len(tokens)):
                piece = text[at : ends[index]]
                if not (piece == pieces[index] and self._read_token(tokens[index])):
                    # A token may hold the end of a call and the text after it.
                    while at < ends[index] and self._read_byte(text[at : at + 1]):
                        at, was_whole = at + 1, was_whole or self._parser.is_whole
                    if at < ends[index]:
                        break
                at, was_whole = ends[index], was_whole or self._parser.is_whole
            if at == len(text):
                return self._parser.is_whole
            # A second head before the break is that of a call which follows, and may be broken.
            if not was_whole or self._triggers.next_in(text[:at], start + 1) is not None:
                return False
        return False

    def _read_token(self, token: int) -> bool:
        return self._read([token]) or self._read(self._parser.respelt(token))

    def _read_byte(self, byte: bytes) -> bool:
        return self._read(lexicon_of(self._tokenizer).spell(byte))

    def _read(self, tokens: list[int] | None) -> bool:
        if not (tokens and self._parser.allows_all(tokens)):
            return False
        self._parser.accept(tokens)
        return True
