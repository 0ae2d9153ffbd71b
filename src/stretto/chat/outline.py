"""Finds the messages in a prompt's tokens, whatever the template."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, compress, count

from stretto.core.media import Placed
from stretto.engine.messages import Outline
from stretto.weights.tokenizer import Tokenizer

_HEADER_TOKENS = 4  # control tokens that are no further apart belong to one header
_LONG_GAP = 32  # tokens between two texts; more hold calls or reasoning, and not just a header
_MEDIUM_GAP = 16  # tokens between two runs of one medium, such as a time stamp
_MOST_MISSES = 64  # each costs a search to the end


def outline(
    tokenizer: Tokenizer, tokens: list[int], texts: Sequence[str] = (), media: Placed = ()
) -> Outline:
    """`texts` are the messages' contents. A raw prompt has none, but may have control tokens.

    Another question about the same picture departs where that ends, so that is a boundary too.
    """
    found = _of_messages(tokenizer, tokens, texts)
    if not media:
        return found
    boundaries = set(found.boundaries)
    for extent in _extents(tokenizer, tokens, media):
        boundaries = boundaries.difference(extent[1:]) | {extent.stop}
    return found._replace(boundaries=tuple(sorted(boundaries - {len(tokens)})))


def _extents(tokenizer: Tokenizer, tokens: list[int], media: Placed) -> list[range]:
    """Runs that are close together, with the control token that closes them."""
    extents: list[range] = []
    for start, run in media:
        stop = start + run.length
        stop += any(
            tokenizer.is_control(token) and token not in tokenizer.end_tokens
            for token in tokens[stop : stop + 1]
        )
        if extents and start - extents[-1].stop <= _MEDIUM_GAP:
            between = tokens[extents[-1].stop : start]
            start = extents.pop().start if tokenizer.end_tokens.isdisjoint(between) else start
        extents.append(range(start, stop))
    return extents


def _of_messages(tokenizer: Tokenizer, tokens: list[int], texts: Sequence[str]) -> Outline:
    boundaries = headers(tokenizer, tokens)
    if not texts:
        return Outline(tuple(boundaries))
    found = token_ranges(tokenizer, tokens, texts)
    # Where a template has no control token between two texts, the first one's end must do.
    spans = [span for span in found if span is not None]
    starts = [*(span.start for span in spans[1:]), len(tokens)]
    plain = []
    for span, following in zip(spans, starts, strict=False):
        if bisect_left(boundaries, span.stop) == bisect_right(boundaries, following):
            plain.append(span.stop)
            if span.stop + _LONG_GAP < following < len(tokens):
                plain.append(following)
    contents = (-1 if span is None else span.start for span in found)
    return Outline(tuple(sorted(boundaries + plain)), tuple(contents))


def token_ranges(
    tokenizer: Tokenizer, tokens: list[int], texts: Sequence[str]
) -> list[range | None]:
    pieces = list(map(tokenizer.piece, tokens))
    ends = list(accumulate(map(len, pieces)))
    return [
        None if span is None else range(*(bisect_right(ends, at) for at in (span.start, span.stop)))
        for span in _located(b"".join(pieces), texts)
    ]


def headers(tokenizer: Tokenizer, tokens: list[int]) -> list[int]:
    """The first control token of each message; or else what follows the end of the one before."""
    controls = set(tokenizer.control_tokens.values())
    found: list[int] = []
    previous, has_ended = -_HEADER_TOKENS, False
    for at in compress(count(), map(controls.__contains__, tokens)):
        is_near, is_end = at - previous <= _HEADER_TOKENS, tokens[at] in tokenizer.end_tokens
        if has_ended and at - previous <= 2 and not is_end:  # with at most a line break between
            found[-1] = at
        elif is_end or has_ended or not is_near:
            found.append(at + is_end)
        previous, has_ended = at, is_end
    return found


def _located(prompt: bytes, texts: Sequence[str]) -> Iterator[range | None]:
    """In order. A template may have dropped or escaped a text."""
    cursor = misses = 0
    for text in texts:
        sought = text.strip().encode()
        start = prompt.find(sought, cursor) if sought and misses < _MOST_MISSES else -1
        misses += bool(sought) and start < 0
        cursor = start + len(sought) if start >= 0 else cursor
        yield range(start, cursor) if start >= 0 else None
