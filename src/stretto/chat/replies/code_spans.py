"""Markdown's code, in which the marker of a call is only text.

A run of backticks opens it, and one at least as long closes it. So does the end of the line, unless
the run is a fence. The parser follows that with `CodeSpans`, and the grammar with `outside_code`.
"""

import re

_FENCE = 3
_PIECE = re.compile("`+|[^`]+")
_MOST_AFTER_MARKER = 32  # characters, in the token that completes it


class CodeSpans:
    def __init__(self) -> None:
        self._opener = 0  # its length
        self._run = 0  # the backticks at the end of the text, which may go on

    @property
    def is_open(self) -> bool:
        """Whether text that came next would be code."""
        return self._run < self._opener if self._opener else self._run > 0

    def feed(self, text: str) -> None:
        for piece in _PIECE.findall(text):
            if piece[0] == "`":
                self._run += len(piece)
                continue
            self._opener = (self._opener or self._run) if self.is_open else 0
            self._run = 0
            if self._opener < _FENCE and "\n" in piece:
                self._opener = 0


def outside_code(marker: str) -> str:
    """A regex whose first group is the first marker outside code, if the text ends near a marker.

    It is tried at every token, so it reads the whole text only when the end holds a marker.
    """
    literal, first = re.escape(marker), re.escape(marker[0])
    is_near = rf"(?=.*+(?<={literal}.{{0,{_MOST_AFTER_MARKER}}}))"
    fence = rf"(?P<run>`{{{_FENCE},}}+)(?:[^`]++|(?!(?P=run))`++)*+`*+"
    span = r"(?P<run>`++)(?:[^`\n]++|(?!(?P=run))`++)*+`*+"
    passed = rf"(?:[^`{first}]++|{fence}|{span}|(?!{literal}).)*+"
    return rf"(?s)\A(?P<marker>){is_near}(?={passed}(?P<marker>{literal}))."
