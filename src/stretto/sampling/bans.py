"""Looks for banned text in the tokens that are held back."""

import codecs
from bisect import bisect_right
from functools import lru_cache
from typing import NamedTuple

from stretto.core.constraints import Bans
from stretto.sampling.patterns import Searcher, compiled

MOST_REWINDS = 1000  # in a row, even if the request sets no limit
MOST_HELD = 1024
_CONTEXT = 256  # characters of released text that a regex can look behind at


class Verdict(NamedTuple):
    """Both count tokens from the first that is held."""

    safe: int  # so many can be released
    match: range | None = None  # these must be taken back


class _Held(NamedTuple):
    text: str  # the characters that it completes
    open_bytes: bytes  # of a character that it leaves unfinished


class BanWatch:
    def __init__(self, bans: Bans) -> None:
        self._strings = _shortest_forms(bans.strings)
        self._patterns = [
            (field, pattern)
            for field, texts, caseless in (
                ("banned_regex", bans.patterns, False),
                ("banned_regex_case_insensitive", bans.caseless_patterns, True),
            )
            for pattern in compiled(field, texts, caseless)
        ]
        entries = (*bans.strings, *bans.patterns, *bans.caseless_patterns)
        longest = max((len(entry.encode()) for entry in entries), default=0)
        self._most_held = min(bans.buffer or longest + 1, MOST_HELD)
        usual = max(20, 2 * len(entries) + 1)
        asked = usual if bans.most_rewinds < 0 else bans.most_rewinds or MOST_REWINDS
        self._most_rewinds = min(asked, MOST_REWINDS)
        self._searcher = Searcher()
        self._held: list[_Held] = []
        self._released = _Held("", b"")
        self._rewinds = 0

    def add(self, piece: bytes, *, is_forced: bool = False) -> Verdict:
        """Takes the verdict as carried out. Forced text has no alternative, so it passes."""
        data = (self._held[-1] if self._held else self._released).open_bytes + piece
        text, used = codecs.utf_8_decode(data, "replace", False)
        self._held.append(_Held(text, data[used:]))
        if is_forced:
            return self._release(len(self._held))

        self._searcher.note_token()
        text = "".join(held.text for held in self._held)
        span, earliest_open = self._search(text)
        if span and self._rewinds < self._most_rewinds:
            first = self._token_at(span[0])
            match = range(first, self._token_at(span[1] - 1, is_whole=True) + 1)
            del self._held[first:]
            self._rewinds += 1
            return Verdict(0, match)
        safe = len(self._held) if span else self._token_at(earliest_open)
        return self._release(max(safe, len(self._held) - self._most_held + 1))

    def _search(self, text: str) -> tuple[tuple[int, int] | None, int]:
        """The earliest match, and where the earliest begins that more text could complete."""
        spans, opens = [], [len(text)]
        lowered = _lowered(text)
        for start in range(len(text) if self._strings else 0):
            rest = lowered[start:]
            place = bisect_right(self._strings, rest)
            if place and rest.startswith(found := self._strings[place - 1]):
                spans.append((start, start + len(found)))
            elif place < len(self._strings) and self._strings[place].startswith(rest):
                opens.append(start)
        context = self._released.text
        for field, pattern in self._patterns:
            match = self._searcher.first(field, pattern, context + text, len(context), partial=True)
            if match and match.partial:
                opens.append(match.start() - len(context))
                match = self._searcher.first(field, pattern, context + text, len(context))
            if match:
                spans.append((match.start() - len(context), match.end() - len(context)))
        return min(spans, default=None), min(opens)

    def _token_at(self, character: int, *, is_whole: bool = False) -> int:
        """The token in which that character begins, or in which it becomes whole."""
        end = 0
        for index, held in enumerate(self._held):
            end += len(held.text)
            if end + (bool(held.open_bytes) and not is_whole) > character:
                return index
        return len(self._held)

    def _release(self, count: int) -> Verdict:
        if count:
            text = self._released.text + "".join(held.text for held in self._held[:count])
            self._released = _Held(text[-_CONTEXT:], self._held[count - 1].open_bytes)
            del self._held[:count]
            self._rewinds = 0
        return Verdict(count)


def _lowered(text: str) -> str:
    """Character for character, so that places in it are places in the text."""
    return text.lower() if text.isascii() else "".join(each.lower()[0] for each in text)


@lru_cache(16)
def _shortest_forms(strings: tuple[str, ...]) -> list[str]:
    """Sorted, and none begins with another: a text can then match only its neighbours."""
    kept: list[str] = []
    for string in sorted(map(_lowered, filter(None, strings))):
        if not kept or not string.startswith(kept[-1]):
            kept.append(string)
    return kept
