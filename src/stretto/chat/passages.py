"""Finds in a prompt what the lossy modes must know: its question, and what may be left out."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from stretto.chat.conversation import Message
from stretto.chat.outline import token_ranges
from stretto.core.media import Placed
from stretto.core.text import well_formed
from stretto.engine.lossy.chunks import ends_sentence, is_between_characters
from stretto.engine.lossy.view import LONGEST_QUESTION
from stretto.engine.messages import Outline
from stretto.weights.tokenizer import Tokenizer

_SHORTEST_QUESTION, _USUAL_QUESTION = 8, 48
_LONGEST_PARAGRAPH = 512  # that stays whole, at the end of what a user has written
_SHORTEST_PASSAGE = 64
_HEADER_TOKENS = 3
_INSTRUCTING = ("system", "developer")
# In a raw prompt that a client has put through a template itself
_USERS_HEADER = re.compile(r"user|\[INST\]", re.IGNORECASE)


class _Text(NamedTuple):
    role: str
    span: range


class Reader:
    def __init__(self, tokenizer: Tokenizer, tokens: list[int]) -> None:
        self._tokenizer, self._tokens = tokenizer, tokens

    def completed(
        self, outline: Outline, messages: Sequence[Message], media: Placed, opening: int
    ) -> Outline:
        """The first `opening` tokens are a raw system prompt."""
        whole = range(opening, len(self._tokens))
        texts = [*(self._of_messages(messages) if messages else self._of_raw(whole))]
        if not texts:
            return outline._replace(last_paragraph=self._question(whole).start, end=whole.stop)
        asking = next((text for text in reversed(texts) if text.role == "user"), texts[-1])
        question = self._question(asking.span)
        head = self._first_paragraph(asking.span)
        if "?" in self._decoded(head) and "?" not in self._decoded(question):
            question = head
        passages = (self._droppable(text, is_asking=text is asking) for text in texts)
        return outline._replace(
            last_paragraph=self._question(texts[-1].span).start,
            question=question,
            passages=tuple(part for each in passages for part in _around(each, media)),
            # With the token that closes it, or a longer message would pass for a next turn.
            end=min(texts[-1].span.stop + 1, whole.stop),
        )

    def _of_messages(self, messages: Sequence[Message]) -> Iterator[_Text]:
        """A reply's beginning is no message yet."""
        parts = [
            (message.role, well_formed(part))
            for message in messages[: -1 if messages[-1].role == "assistant" else None]
            for part in message.parts or [message.content]
            if isinstance(part, str)
        ]
        spans = token_ranges(self._tokenizer, self._tokens, [text for _, text in parts])
        return (_Text(role, span) for (role, _), span in zip(parts, spans, strict=True) if span)

    def _of_raw(self, whole: range) -> Iterator[_Text]:
        controls = [at for at in whole if self._tokenizer.is_control(self._tokens[at])]
        is_plain = controls in ([], [0])
        for before, after in pairwise([whole.start - 1, *controls, whole.stop]):
            span = range(before + 1, after)
            header = range(max(before - 1, 0), min(span.start + _HEADER_TOKENS, after))
            if len(span) > _HEADER_TOKENS and (
                is_plain or _USERS_HEADER.search(self._decoded(header))
            ):
                yield _Text("user", span)

    def _droppable(self, text: _Text, *, is_asking: bool) -> range:
        span = text.span
        if text.role in _INSTRUCTING or (is_asking and len(span) <= _LONGEST_PARAGRAPH):
            return range(0)
        start, stop = self._first_paragraph(span).stop, span.stop
        if text.role == "user":  # the question comes first or last
            breaks = self._breaks(span[-_LONGEST_PARAGRAPH:-_SHORTEST_QUESTION], "\n\n")
            stop = min(max(breaks, default=stop - LONGEST_QUESTION), self._question(span).start)
        while start < stop and not is_between_characters(self._tokenizer, self._tokens, start):
            start += 1
        while start < stop and not is_between_characters(self._tokenizer, self._tokens, stop):
            stop -= 1
        return range(start, stop)

    def _question(self, text: range) -> range:
        """The last paragraph; or if that is long, the last line or the last sentences."""
        if len(text) <= _USUAL_QUESTION:
            return text
        near = text[-LONGEST_QUESTION:-_SHORTEST_QUESTION]
        if breaks := self._breaks(near, "\n\n"):
            return range(breaks[-1], text.stop)
        if len(text) <= LONGEST_QUESTION:
            return text
        starts = self._breaks(near, "\n") or [
            at for at in near if ends_sentence(self._tokenizer, self._tokens, at)
        ]
        usual = text.stop - _USUAL_QUESTION
        return range(min(starts, key=lambda at: abs(at - usual), default=usual), text.stop)

    def _first_paragraph(self, text: range) -> range:
        """If it is short; or else only the first tokens."""
        breaks = self._breaks(text[_SHORTEST_QUESTION:LONGEST_QUESTION], "\n\n")
        return range(text.start, breaks[0]) if breaks else text[: 2 * _SHORTEST_QUESTION]

    def _breaks(self, positions: range, ending: str) -> list[int]:
        """Those that follow that ending, whatever a system's line breaks are."""
        return [
            at
            for at in positions
            if self._decoded(range(max(at - 4, 0), at)).replace("\r", "").endswith(ending)
        ]

    def _decoded(self, span: range) -> str:
        return self._tokenizer.decode(self._tokens[span.start : span.stop], keep_prefix=True)


def _around(passage: range, media: Placed) -> Iterator[range]:
    """Its parts that no image is in, if they are long enough."""
    start = passage.start
    for at, end in (*((at, at + run.length) for at, run in media), (passage.stop, passage.stop)):
        if len(part := range(start, min(at, passage.stop))) >= _SHORTEST_PASSAGE:
            yield part
        start = max(start, end)
