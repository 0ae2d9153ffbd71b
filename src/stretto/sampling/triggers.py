"""Finds where a lazy grammar takes hold."""

from collections.abc import Sequence

from stretto.core.constraints import Trigger
from stretto.sampling.patterns import Searcher, compiled

_FIELD = "grammar_triggers"


class Triggers:
    def __init__(self, triggers: Sequence[Trigger]) -> None:
        self._tokens = {value for kind, value in triggers if kind == "token"}
        self._words = [str(value).encode() for kind, value in triggers if kind == "word" and value]
        anywhere = [str(value) for kind, value in triggers if kind == "search"]
        whole = [rf"\A(?:{value})\Z" for kind, value in triggers if kind == "match"]
        self._patterns = compiled(_FIELD, (*anywhere, *whole))
        self._searcher = Searcher()

    def find(self, before: bytes, token: int, piece: bytes) -> int | None:
        """Where in `before + piece` the grammar starts to read, if this token completes a trigger.

        For a regex that is its first group that is not empty, or else the whole match.
        """
        starts = [len(before)] if token in self._tokens else []
        for word in self._words:
            tail = max(len(before) - len(word) + 1, 0)
            if (at := (before[tail:] + piece).find(word)) >= 0:
                starts.append(tail + at)
        if self._patterns:
            self._searcher.note_token()
            text = (before + piece).decode(errors="surrogateescape")
            for pattern in self._patterns:
                if match := self._searcher.first(_FIELD, pattern, text):
                    group = next((n for n, part in enumerate(match.groups(), 1) if part), 0)
                    starts.append(len(text[: match.start(group)].encode(errors="surrogateescape")))
        return min(starts, default=None)
