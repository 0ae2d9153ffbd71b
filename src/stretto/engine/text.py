"""A reply's bytes to text that may be shown: whole characters, and nothing of a stop string."""

import codecs
from collections.abc import Sequence


class TextStream:
    def __init__(self, stops: Sequence[str]) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stops = [stop for stop in stops if stop]
        self._held = ""
        self.stopped_by = ""

    def feed(self, piece: bytes, *, last: bool = False) -> str:
        """The text that is now certain. A character that the last piece leaves open is dropped."""
        text = self._held + self._decoder.decode(piece)
        if not self._stops:
            return text
        if matches := [(text.find(stop), len(stop), stop) for stop in self._stops if stop in text]:
            start, _, self.stopped_by = min(matches)
            return text[:start]
        certain = len(text) if last else min(_open_start(text, stop) for stop in self._stops)
        self._held = text[certain:]
        return text[:certain]


def _open_start(text: str, stop: str) -> int:
    """Where the longest end of the text begins that could still become the stop string."""
    start = text.find(stop[0], max(len(text) - len(stop) + 1, 0))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return start if start >= 0 else len(text)
