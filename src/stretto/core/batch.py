"""What the engine hands to a back end for one step, and what it gets back."""

from collections.abc import Sequence
from typing import NamedTuple

PAGE_TOKENS = 32


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


class Span(NamedTuple):
    """Consecutive tokens of one sequence: a chunk of a prompt, or a token that was just written."""

    tokens: Sequence[int]
    start: int  # position of the first token
    pages: Sequence[int]  # the sequence's pages, from position 0
    outputs: int  # how many of the last tokens need logits


class Draw(NamedTuple):
    """The usual sampler chain, which a back end may run itself to spare Python the work."""

    key: int  # of the noise
    first_position: int  # of the reply
    top_k: int
    top_p: float
    min_p: float
    temperature: float
    banned: Sequence[int]


class Batch(NamedTuple):
    spans: Sequence[Span]
    copies: Sequence[tuple[int, int]] = ()  # (from, to) pages, copied in order before all else
    candidates: int = 1  # how many to return for each output row
    draws: Sequence[Draw | None] = ()  # one for each span, or none at all


class Candidates(NamedTuple):
    """The likeliest tokens of an output row, best first; of equals, the lower id."""

    tokens: list[int]
    logits: list[float]
    log_total: float  # log(sum(exp(logit))) over the whole row
    drawn: int = -1  # by the span's `Draw`, if the back end has run it
