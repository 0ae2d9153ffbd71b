"""Finds where a lazy grammar takes hold."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from stretto.core.code_spans import CodeSpans
from stretto.core.constraints import Trigger
from stretto.sampling.patterns import Searcher, compiled

_FIELD = "grammar_triggers"
_REACH = 512  # bytes: the longest match in prose


class Seen(NamedTuple):
    """The end of a reply, as far back as a trigger may begin."""

    text: bytes = b""
    code: CodeSpans = CodeSpans()  # where that text begins


class Triggers:
    def __init__(self, triggers: Sequence[Trigger]) -> None:
        self._tokens = {value for kind, value in triggers if kind == "token"}
        self._words = [str(value).encode() for kind, value in triggers if kind == "word" and value]
        anywhere = [str(value) for kind, value in triggers if kind == "search"]
        whole = [rf"\A(?:{value})\Z" for kind, value in triggers if kind == "match"]
        self._patterns = compiled(_FIELD, (*anywhere, *whole))
        self._searcher = Searcher()
        self._prose = [re.compile(str(v).encode()) for kind, v in triggers if kind == "prose"]
        self._kept = max([_REACH, *map(len, self._words)]) + 1

    def after(self, seen: Seen, piece: bytes) -> Seen:
        """Only a caller's regex needs the whole reply; for the others a token's cost is fixed."""
        text = seen.text + piece
        if self._patterns or len(text) < 2 * self._kept:
            return Seen(text, seen.code)
        return Seen(text[-self._kept :], seen.code.after(text[: -self._kept].decode("latin-1")))

    def next_in(self, text: bytes, start: int) -> int | None:
        """Where the next match in prose begins, be it in code or not."""
        found = (pattern.search(text, start) for pattern in self._prose)
        return min((match.start() for match in found if match), default=None)

    def find(self, seen: Seen, token: int, piece: bytes) -> int | None:
        """Where in the text and the piece the grammar starts to read, if a trigger is now whole.

        For a regex that is its first group that is not empty, or else the whole match.
        """
        before = seen.text
        starts = [len(before)] if token in self._tokens else []
        for word in self._words:
            tail = max(len(before) - len(word) + 1, 0)
            if (at := (before[tail:] + piece).find(word)) >= 0:
                starts.append(tail + at)
        for prose in self._prose:
            for found in prose.finditer(before + piece, max(len(before) - _REACH, 0)):
                if found.end() > len(before):
                    passed = found.string[: found.start()].decode("latin-1")
                    if not seen.code.after(passed).is_open:
                        starts.append(found.start())
        if self._patterns:
            self._searcher.note_token()
            text = (before + piece).decode(errors="surrogateescape")
            for pattern in self._patterns:
                if match := self._searcher.first(_FIELD, pattern, text):
                    group = next((n for n, part in enumerate(match.groups(), 1) if part), 0)
                    starts.append(len(text[: match.start(group)].encode(errors="surrogateescape")))
        return min(starts, default=None)
