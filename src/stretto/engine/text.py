"""A reply's bytes to text that may be shown: whole characters, and nothing of a stop string."""

import codecs
from collections.abc import Sequence


class TextStream:
    def __init__(self, stops: Sequence[str]) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stops = [stop for stop in stops if stop]
        self._held = ""
        self.stopped_by = ""

    def feed(self, piece: bytes, *, last: bool = False, shielded: int = 0) -> str:
        """The text that is now certain. A character that the last piece leaves open is dropped.

        No stop string can reach into the piece's first `shielded` bytes.
        """
        if shielded:
            passed, self._held = self._held + self._decoder.decode(piece[:shielded]), ""
            return passed + self.feed(piece[shielded:], last=last)
        text = self._held + self._decoder.decode(piece)
        if not self._stops:
            return text
        if matches := [(text.find(stop), len(stop), stop) for stop in self._stops if stop in text]:
            start, _, self.stopped_by = min(matches)
            return text[:start]
        certain = len(text) if last else min(_open_start(text, stop) for stop in self._stops)
        self._held = text[certain:]
        return text[:certain]


class Indentation:
    """Finds the first line after a newline that has too few leading blanks."""

    def __init__(self, least: int) -> None:
        self._least = least
        self._blanks: int | None = None  # None once the line has more than blanks

    def cut(self, piece: bytes) -> int | None:
        """How much of the piece comes before that line's text, if it is there."""
        for index, byte in enumerate(piece):
            if self._blanks is not None and byte in b" \t":
                self._blanks += 1
            elif self._blanks is not None and self._blanks < self._least:
                return index
            else:
                self._blanks = 0 if byte == ord("\n") else None
        return None


def _open_start(text: str, stop: str) -> int:
    """Where the longest end of the text begins that could still become the stop string."""
    start = text.find(stop[0], max(len(text) - len(stop) + 1, 0))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return start if start >= 0 else len(text)
