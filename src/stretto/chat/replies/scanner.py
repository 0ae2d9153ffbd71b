"""Text that arrives in pieces, for readers that are written as if it were all there.

A reader is a generator that yields when it needs more text. It decides nothing on text that more
could change, so its result does not depend on how the text was split.
"""

import functools
import re
from collections.abc import Generator
from typing import TypeVar

import regex

_Result = TypeVar("_Result")
Reading = Generator[None, None, _Result]

# In a pattern, what follows this must be there, but is left to be read.
AHEAD = "(?P<ahead>)"
_compiled = functools.lru_cache(maxsize=512)(regex.compile)


class Scanner:
    def __init__(self) -> None:
        self._text, self._at = "", 0
        self.has_ended = False
        self.was_cut = False  # by a limit, so nothing unfinished may be made to look finished
        self.record: list[str] | None = None  # while it is a list, it collects what is read

    def feed(self, text: str) -> None:
        self._text, self._at = self._text[self._at :] + text, 0

    def peek(self) -> Reading[str]:
        """The next character, or nothing at the end."""
        while self._at == len(self._text) and not self.has_ended:
            yield
        return self._text[self._at : self._at + 1]

    def take(self, pattern: str) -> Reading[regex.Match[str] | None]:
        """A pattern of bounded length, no match of which is the beginning of another."""
        compiled = _compiled(pattern)
        while found := compiled.match(self._text, self._at, partial=not self.has_ended):
            if not found.partial:
                self._advance(found.end("ahead" if "ahead" in compiled.groupindex else 0))
                break
            yield
        return found

    def take_some(self, characters: re.Pattern[str]) -> Reading[str]:
        """As much of a run as has arrived. Nothing means that the run is over."""
        yield from self.peek()
        found = characters.match(self._text, self._at)
        return self._advance(found.end()) if found else ""

    def take_all(self, characters: re.Pattern[str]) -> Reading[str]:
        pieces = []
        while piece := (yield from self.take_some(characters)):
            pieces.append(piece)
        return "".join(pieces)

    def take_one(self) -> str:
        """The character that `peek` gave."""
        return self._advance(min(self._at + 1, len(self._text)))

    def drop_unfinished(self, pattern: str, beginning: str = "") -> None:
        """Skip the end of the text if it breaks off inside the pattern, after its `beginning`."""
        if self.has_ended and self._text.startswith(beginning, self._at):
            found = _compiled(pattern).match(self._text, self._at, partial=True)
            if found and found.partial:
                self._advance(len(self._text))

    def _advance(self, to: int) -> str:
        taken, self._at = self._text[self._at : to], to
        if self.record is not None:
            self.record.append(taken)
        return taken
