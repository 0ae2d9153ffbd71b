"""Cuts a stream of timed tokens into segments, for a model that writes no time stamps."""

import codecs
from statistics import fmean

from stretto.hearing.transcript import Delta, Segment, compression_ratio

_PAUSE = 1.0  # seconds without text that end a segment
_LONG, _LONGEST = 20.0, 30.0  # it then ends before the next word; or in any case
_WORD = 0.4  # a word is written once it is over, and has taken about this long
_STOPS, _WIDE_STOPS = tuple(".?!\u2026\u0964\u061f"), tuple("\u3002\uff1f\uff01")


class Phrases:
    def __init__(self, temperature: float) -> None:
        self._temperature, self._has_begun = temperature, False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._text, self._start, self._end = "", 0.0, 0.0
        self._tokens: list[tuple[int, float]] = []

    def add(self, token: int, piece: bytes, logprob: float, time: float) -> list[Delta | Segment]:
        """A token that is no text has no piece. `time` is how far the text has got in the sound."""
        if not piece:
            return self._segment() if time - self._end >= _PAUSE else []
        text = self._decoder.decode(piece)
        events = self._segment() if self._ends_before(text, time) else []
        if not self._tokens:
            self._start = max(self._end, time - _WORD)
        self._tokens.append((token, logprob))
        self._end = time
        return events + self._delta(text)

    def finish(self) -> list[Delta | Segment]:
        return self._delta(self._decoder.decode(b"", final=True)) + self._segment()

    def _ends_before(self, text: str, time: float) -> bool:
        length = time - self._start
        if length >= _LONGEST or self._text.endswith(_WIDE_STOPS):
            return True
        return text[:1].isspace() and (length >= _LONG or self._text.endswith(_STOPS))

    def _delta(self, text: str) -> list[Delta | Segment]:
        if not (text := text if self._has_begun else text.lstrip()):
            return []
        self._text, self._has_begun = self._text + text, True
        return [Delta(text)]

    def _segment(self) -> list[Delta | Segment]:
        text, scored, self._text, self._tokens = self._text, self._tokens, "", []
        if not text:
            return []
        segment = Segment(
            round(self._start, 2),
            round(self._end, 2),
            text,
            tuple(token for token, _ in scored),
            temperature=self._temperature,
            avg_logprob=fmean([logprob for _, logprob in scored] or [0.0]),
            compression_ratio=compression_ratio(text),
        )
        return [segment]
