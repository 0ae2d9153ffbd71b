"""Self-extend: older tokens share positions, so that more fit than the model was trained on."""

from collections.abc import Sequence
from typing import NamedTuple

from stretto.core.batch import Move, place


class Grouping(NamedTuple):
    """Whenever `width` more tokens are complete, each `factor` of them get one position."""

    factor: int
    width: int

    def lag(self, index: int) -> int:
        """How far the position of that token, while it is recent, is behind its index."""
        return index // self.width * (self.width - self.width // self.factor)

    def room(self, start: int) -> int:
        """How many tokens may follow before the next are grouped."""
        return self.width - start % self.width

    def moves(self, pages: Sequence[int], start: int, *, stretched: bool) -> list[Move]:
        """What is due before the token at `start`."""
        if not start or start % self.width:
            return []
        indices = range(start - self.width, start)
        places = [place(pages, index) for index in indices]
        turns = [index // self.factor - (index - self.lag(index)) for index in indices]
        return [Move(places, places, turns, stretched)]
