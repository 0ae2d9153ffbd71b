"""Markdown's code, in which the marker of a call is only text, to the parser and the grammar alike.

A run of backticks opens it, and one at least as long closes it. So does the end of the line, unless
the run is a fence.
"""

import re
from typing import NamedTuple

_FENCE = 3
_PIECE = re.compile("`+|[^`]+")


class CodeSpans(NamedTuple):
    opener: int = 0  # its length
    run: int = 0  # the backticks at the end of the text, which may go on

    @property
    def is_open(self) -> bool:
        """Whether text that came next would be code."""
        return self.run < self.opener if self.opener else self.run > 0

    def after(self, text: str) -> "CodeSpans":
        state = self
        for piece in _PIECE.findall(text):
            if piece[0] == "`":
                state = CodeSpans(state.opener, state.run + len(piece))
            else:
                opener = (state.opener or state.run) if state.is_open else 0
                state = CodeSpans(0 if opener < _FENCE and "\n" in piece else opener)
        return state
