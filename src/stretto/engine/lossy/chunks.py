"""Cuts a prompt's passages into the chunks that compression keeps or drops, and finds anchors."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from stretto.weights.tokenizer import Tokenizer

_SENTENCE_END = re.compile(r"(?:\n\s*|[.?!\u3002\uff01\uff1f][\"')\]]*)\Z")

_SHORTEST, _LONGEST = 16, 48  # tokens; within them, a chunk ends where a sentence or a line does
_GRAM = 4
# Below so many chunks: how many on each side go with an anchor, and how often it may occur
_ANCHOR_RULES = ((1024, 2, 8), (2048, 4, 16), (np.inf, 8, 32))


def chunks_of(tokenizer: Tokenizer, tokens: list[int], passage: range) -> Iterator[range]:
    """Control tokens are in none, and no character is split."""
    for is_control, run in groupby(passage, lambda at: tokenizer.is_control(tokens[at])):
        if is_control:
            continue
        start, *rest = run
        for at in rest:
            if at - start >= _SHORTEST and _may_cut(tokenizer, tokens, at, at - start):
                yield range(start, at)
                start = at
        yield range(start, (rest or [start])[-1] + 1)


def is_between_characters(tokenizer: Tokenizer, tokens: list[int], at: int) -> bool:
    return at >= len(tokens) or not b"\x80" <= tokenizer.piece(tokens[at])[:1] < b"\xc0"


def ends_sentence(tokenizer: Tokenizer, tokens: list[int], at: int) -> bool:
    """The point in `3.14` or `os.path` does not."""
    before = tokenizer.decode(tokens[max(at - 3, 0) : at], keep_prefix=True)
    is_joined = before[-1:] in ".?!" and tokenizer.piece(tokens[at])[:1].isalnum()
    return bool(_SENTENCE_END.search(before)) and not is_joined


def anchored(tokens: list[int], chunks: Sequence[range], question: list[int]) -> Iterator[int]:
    """The chunks around each run of the question's tokens that is rare in them, rarest first."""
    _, reach, most = next(rule for rule in _ANCHOR_RULES if len(chunks) < rule[0])
    owners = np.repeat(np.arange(len(chunks)), [len(chunk) for chunk in chunks])
    text = np.array([token for chunk in chunks for token in tokens[chunk.start : chunk.stop]])
    found = []
    for gram in dict.fromkeys(zip(*(question[i:] for i in range(_GRAM)), strict=False)):
        places = np.flatnonzero(text[: 1 - _GRAM] == gram[0])
        for offset in range(1, _GRAM):
            places = places[text[places + offset] == gram[offset]]
        if 0 < len(places) <= most:
            found.append(owners[places].tolist())
    for owner in (owner for each in sorted(found, key=len) for owner in each):
        around = range(max(owner - reach, 0), min(owner + reach + 1, len(chunks)))
        yield owner
        yield from around


def _may_cut(tokenizer: Tokenizer, tokens: list[int], at: int, length: int) -> bool:
    if not is_between_characters(tokenizer, tokens, at):
        return False
    starts_word = length >= _LONGEST and tokenizer.piece(tokens[at])[:1].isspace()
    return starts_word or length >= 2 * _LONGEST or ends_sentence(tokenizer, tokens, at)
