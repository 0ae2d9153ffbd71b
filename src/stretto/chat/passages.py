"""Finds in a prompt what the lossy modes must know: its question, and what may be left out."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from stretto.chat.message import Message
from stretto.chat.outline import token_ranges
from stretto.core.media import Placed
from stretto.core.text import well_formed
from stretto.engine.lossy.chunks import ends_sentence, is_between_characters
from stretto.engine.lossy.view import LONGEST_QUESTION
from stretto.engine.messages import Outline
from stretto.weights.tokenizer import Tokenizer

_SHORTEST_QUESTION, _USUAL_QUESTION = 8, 48
_LONGEST_PARAGRAPH = 512  # the most that stays whole at the end of what a user has written
_SHORTEST_PASSAGE = 64
_HEADER_TOKENS = 3
_QUESTION_MARK = re.compile(r"[?\uff1f\u061f]")
_INSTRUCTING = ("system", "developer")
# In a raw prompt that a client has put through a template itself
_ROLE = re.compile(r"(system|developer|assistant)|user|\[INST\]", re.IGNORECASE)
_SYSTEM_END = "<</SYS>>"  # Llama 2 has its instructions within the first user's message


class _Text(NamedTuple):
    role: str
    span: range
    message: int
    is_certain: bool = True  # or else the span may be a copy of it, as in a call's arguments


class Passages:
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
        last = next((text for text in reversed(texts) if text.role == "user"), texts[-1])
        asking = [text.span for text in texts if text.message == last.message]
        passages = (self._droppable(each, is_asking=each.message == last.message) for each in texts)
        # The next turn may join a last space or mark to its own first token.
        is_open = not any(map(str.isalnum, self._decoded(whole[-1:])))
        return outline._replace(
            last_paragraph=self._question(texts[-1].span).start,
            question=self._question_among(asking),
            passages=tuple(part for each in passages for part in _around(each, media)),
            replies=tuple(text.span for text in texts if text.role == "assistant"),
            # With the token that closes it, or a longer message would pass for a next turn.
            end=min(texts[-1].span.stop + 1, whole.stop - is_open),
        )

    def _of_messages(self, messages: Sequence[Message]) -> Iterator[_Text]:
        """A reply's beginning is no message yet."""
        complete = messages[: -1 if messages[-1].role == "assistant" else None]
        parts = [
            (number, well_formed(part))
            for number, message in enumerate(complete)
            for part in message.texts
        ]
        spans = token_ranges(self._tokenizer, self._tokens, [text for _, text in parts])
        found = [(*part, span) for part, span in zip(parts, spans, strict=True) if span]
        starts = [*(span.start for *_, span in found[1:]), len(self._tokens)]
        for (number, text, span), following in zip(found, starts, strict=False):
            is_certain = text.strip() not in self._decoded(range(span.stop, following))
            yield _Text(messages[number].role, span, number, is_certain)

    def _of_raw(self, whole: range) -> Iterator[_Text]:
        tokenizer, tokens = self._tokenizer, self._tokens
        if closing := token_ranges(tokenizer, tokens, [_SYSTEM_END])[0]:
            whole = range(max(closing.stop, whole.start), whole.stop)
        controls = [at for at in whole if tokenizer.is_control(tokens[at])]
        spans = [
            range(at + 1, end) for at, end in pairwise([whole.start - 1, *controls, whole.stop])
        ]
        roles = [
            _ROLE.search(self._decoded(range(max(span.start - 2, 0), span[:_HEADER_TOKENS].stop)))
            for span in spans
        ]
        is_plain = controls in ([], [0]) or not any(roles[1:])
        for number, (span, role) in enumerate(zip(spans, roles, strict=True)):
            is_users = not role[1] if role else bool(closing) and number == 0
            if len(span) > _HEADER_TOKENS and (is_plain or is_users):
                yield _Text("user", span, number)

    def _question_among(self, parts: list[range]) -> range:
        """It comes last or first; and where it has a part of its own, that part is short."""
        short = (self._question(part) for part in parts[::-1] if len(part) <= _LONGEST_PARAGRAPH)
        likeliest = [*short, self._question(parts[-1]), self._first_paragraph(parts[0])]
        return next(filter(self._asks, likeliest), likeliest[0])

    def _droppable(self, text: _Text, *, is_asking: bool) -> range:
        span = text.span
        is_task = is_asking and len(span) <= _LONGEST_PARAGRAPH
        if is_task or text.role in _INSTRUCTING or not text.is_certain:
            return range(0)
        start, stop = self._first_paragraph(span).stop, span.stop
        if text.role == "user":  # a question may have several paragraphs, such as its choices
            breaks = self._breaks(span[-_LONGEST_PARAGRAPH:-_SHORTEST_QUESTION], "\n\n")
            stop = breaks[0 if is_asking else -1] if breaks else stop - LONGEST_QUESTION
            stop = min(stop, self._question(span).start)
        while start < stop and not is_between_characters(self._tokenizer, self._tokens, start):
            start += 1
        while start < stop and not is_between_characters(self._tokenizer, self._tokens, stop):
            stop -= 1
        return range(start, stop)

    def _question(self, text: range) -> range:
        """From the last paragraph that asks; or if that is long, the last line or sentences."""
        if len(text) <= _USUAL_QUESTION:
            return text
        near = text[-LONGEST_QUESTION:-_SHORTEST_QUESTION]
        if breaks := self._breaks(near, "\n\n"):
            endings = [range(at, text.stop) for at in reversed(breaks)]
            return next(filter(self._asks, endings), endings[0])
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

    def _asks(self, span: range) -> bool:
        return bool(_QUESTION_MARK.search(self._decoded(span)))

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
